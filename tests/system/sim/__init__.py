"""Whole brokers in one thread, on simulated time. A seed chooses a cluster and its faults, and replays them.

Real: `Broker` and all under it (membership, the controller, replicas, both coordinators, the rules), the
election in `kafkalite_zk`, `Connection`, `Log` with its epochs and producers, and the batch codec.
Modelled: time, TCP, ZooKeeper, a log's files and their recovery, and the clients. `seams` has each stand-in.
"""
