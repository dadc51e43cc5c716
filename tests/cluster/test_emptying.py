from kafkalite import Admin, Cluster
from kafkalite.api.groups import CommittedOffset
from kafkalite.api.ids import TopicPartition


def test_emptying_removes_more_than_is_asked_for_at_once():
    with Cluster(brokers=1) as cluster, Admin(cluster.grpc_servers) as admin:
        for name in (f"n{number}" for number in range(55)):
            admin.create_topic(name)
            admin.commit_offsets(name, [CommittedOffset(TopicPartition(name, 0), 0)])
            admin.alter_quota({"producer_byte_rate": 1e6}, user=name)
        cluster.empty()
        assert (admin.list_topics(), admin.list_groups(), admin.list_quotas()) == ([], [], [])
        assert not list(cluster.broker(0).log_dir.glob("n*-0"))
