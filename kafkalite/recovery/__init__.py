"""Notices a ZooKeeper that is lost or behind, and rebuilds it from the brokers' directories."""
