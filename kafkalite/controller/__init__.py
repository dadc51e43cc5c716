"""The controller: the one writer of the cluster's state in ZooKeeper, which then tells the brokers."""
