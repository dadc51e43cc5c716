"""Brings back a cluster whose ZooKeeper is lost or behind, while its brokers are stopped."""
