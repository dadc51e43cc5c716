"""Faults at random, chosen by a seed."""
