"""The gRPC transport: model values in, model values out."""
