"""State machines that take an event and the time, and return effects. They perform nothing."""
