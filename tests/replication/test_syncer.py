from kafkalite import Admin, Producer
from kafkalite.api.ids import TopicPartition
from kafkalite.faults.kinds import Fault
from tests.support.waiting import eventually


def test_a_write_is_acknowledged_when_retention_has_synced_it_first(start_cluster, tmp_path):
    cluster = start_cluster(brokers=1, data_dir=tmp_path)
    cluster.create_topic("t", config={"segment.bytes": 1000})
    with Producer(cluster.grpc_servers) as producer, Admin(cluster.grpc_servers) as admin:

        def log():
            return admin.describe_logs(0)[TopicPartition("t", 0)]

        for _ in range(2):
            producer.send("t", b"x" * 600).result()
        with cluster.broker(0).inject(Fault("Sync")):
            waiting = producer.send("t", b"waiting")
            eventually(lambda: log().end_offset == 3)
            admin.alter_topic_config("t", {"retention.bytes": 1})
            cluster.run_retention("t")
            assert log().start_offset == 1

        assert waiting.result(timeout=20).offset == 2
