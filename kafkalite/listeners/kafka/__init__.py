"""Kafka's own protocol, for stock clients."""
