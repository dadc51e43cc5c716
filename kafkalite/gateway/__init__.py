"""The gRPC API of plain records, for callers that have only generated stubs. See docs/grpc.md.

It is a client of the cluster, which makes each request as the caller that it serves.
"""
