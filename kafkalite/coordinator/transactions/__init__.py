"""Transactions in the shell: the coordinator, and a leader's part in a transaction that writes to it."""
