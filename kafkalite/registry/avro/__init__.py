"""Avro, through Apache's library."""
