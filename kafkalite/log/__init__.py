"""The disk: each partition's segments, and the directory that holds them."""
