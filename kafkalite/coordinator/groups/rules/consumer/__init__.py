"""Groups on the consumer protocol (KIP-848), and their moves to and from the classic one."""
