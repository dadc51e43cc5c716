"""A local cluster on an ensemble, with the faults that its brokers play on themselves."""

import sys
from concurrent.futures import ThreadPoolExecutor

from kafkalite import Cluster
from tests.system.chaos.faults import BROKERS, CLUSTER_FAULTS, CONFIG, EVERYWHERE
from tests.system.chaos.mishaps import CLOCK_MISHAPS, DISK_MISHAPS, SKEWED_CLOCK
from tests.system.chaos.processes import Ensemble


class Loopback:
    faults = EVERYWHERE | CLUSTER_FAULTS | DISK_MISHAPS | CLOCK_MISHAPS

    def __init__(self, resources, directory):
        self.ensemble = Ensemble(resources, directory, "127.0.0.1")
        self.clocks = directory / "clocks"
        self.clocks.mkdir()
        (self.clocks / "sitecustomize.py").write_text(SKEWED_CLOCK)
        sys.path.append(str(self.clocks))  # a cluster hands it to its brokers
        self.cluster = Cluster(
            len(BROKERS), data_dir=directory, zookeeper=self.ensemble.connect, config=CONFIG
        )
        resources.enter_context(self.cluster)
        self.brokers = self.cluster.brokers
        self.grpc_servers, self.bootstrap_servers = self.cluster.grpc_servers, self.cluster.bootstrap_servers
        for broker in self.brokers:
            resources.callback(broker.kill)  # an orderly stop would change what a failure left on disk

    def cut(self, links=(), from_zookeeper=()):
        """Returns a function that mends the cut, and says whether it stopped anything."""
        cuts = [self.cluster.cut_link(*link) for link in links]
        cuts += [self.cluster.cut_zookeeper(id) for id in from_zookeeper]

        def mend():
            for cut in cuts:
                cut.lift()
            return any(cut.fired for cut in cuts)

        return mend

    def cut_power(self, brokers):
        with ThreadPoolExecutor(len(brokers)) as threads:
            list(threads.map(lambda broker: broker.cut_power(), brokers))
