"""Coordinators: state machines whose state lives in the partitions of an internal topic."""
