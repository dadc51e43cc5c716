"""What a recovery should write, decided with no clock or I/O."""
