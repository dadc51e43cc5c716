"""The controller's decisions: elections and topic changes, with no clock or I/O."""
