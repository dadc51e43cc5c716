"""What clients and listeners share: the gRPC transport, and Kafka's codec and messages."""
