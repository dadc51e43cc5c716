"""The cluster's metadata: as ZooKeeper stores it, and as a broker knows and remembers it."""
