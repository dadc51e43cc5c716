"""Writes a DataFrame to topics as one joint transaction, which tasks fill and the driver commits."""
