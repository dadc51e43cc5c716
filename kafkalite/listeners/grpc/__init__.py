"""The gRPC listener, for native clients and for other brokers."""
