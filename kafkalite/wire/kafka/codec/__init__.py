"""Bytes to frames to messages and back, with no socket. The messages are declared in `messages`."""
