"""Kafka's protocol as bytes: the codec, and a declaration of each message."""
