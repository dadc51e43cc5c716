"""Whole brokers in one thread, on simulated time. A seed chooses a cluster and its faults, and replays them.

Real: `Broker` and all under it (membership, the controller, replicas, both coordinators, the rules), the
election in `kafkalite_zk`, `Connection`, the log directory on real files, and the batch codec.
Modelled: each broker's clocks, TCP, ZooKeeper, syncing, and the clients.
"""
