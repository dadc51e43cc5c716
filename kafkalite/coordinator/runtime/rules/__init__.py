"""What a coordinator's state machine is written in: effects, and the fields of its records."""
