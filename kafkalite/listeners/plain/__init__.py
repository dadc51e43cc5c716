"""The gRPC API of plain records, for callers that have only generated stubs. See docs/grpc.md."""
