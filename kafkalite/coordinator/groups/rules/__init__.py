"""The classic group protocol and committed offsets, as state machines."""
