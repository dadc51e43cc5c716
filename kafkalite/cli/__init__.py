"""The kafkalite command."""
