"""Kafka's v2 record batches: the one format on the wire, between replicas and on disk."""
