"""What a local cluster's brokers can be told to suffer, and how each fault acts. See docs/testing.md."""
