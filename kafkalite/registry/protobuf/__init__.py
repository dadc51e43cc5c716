"""Protobuf, through protoc and Google's library."""
