"""Who is in sync, what is committed and where logs diverge, with no clock or I/O."""
