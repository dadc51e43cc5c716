"""ACLs against a client that has a topic's id and a fetch session from when it was allowed."""

from kafkalite import ErrorCode, Producer
from tests.listeners.kafka.client import batch
from tests.listeners.kafka.fetching import Reader
from tests.support.guarded import shop_may


def test_once_its_acl_is_deleted_a_client_gets_no_records_and_no_name(guarded_cluster, root, client_of):
    root.create_topic("secret", assignment=[[0, 1, 2]])
    root.create_acls([acl := shop_may("READ", "TOPIC", "secret")])
    with Reader(guarded_cluster.broker(0), "secret", in_session=True, plain_login=b"\0shop\0s") as shop:
        assert not shop.read({0: 0})[0].error_code
        shop.start({}, max_wait_ms=600_000)
        root.delete_acls([acl])
        client_of("admin", Producer).send("secret", b"a").result()
        fetched = shop.finish()[0]
        assert (fetched.error_code, fetched.records) == (ErrorCode.TOPIC_AUTHORIZATION_FAILED, b"")

        data = [{"topic_id": shop.id, "partition_data": [{"index": 0, "records": batch(b"a")}]}]
        [produced] = shop.ask("Produce", 13, acks=1, timeout_ms=1000, topic_data=data).responses
        [deleted] = shop.ask("DeleteTopics", 6, topics=[{"topic_id": shop.id}], timeout_ms=1000).responses
    for answer in (produced.partition_responses[0], deleted):
        assert answer.error_code == ErrorCode.TOPIC_AUTHORIZATION_FAILED
        assert "secret" not in repr(answer)
