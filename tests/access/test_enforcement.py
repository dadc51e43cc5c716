"""ACLs on a real cluster, as each kind of client meets them."""

import confluent_kafka
import pytest
from confluent_kafka import KafkaError
from kazoo.client import KazooClient

from kafkalite import (
    Acl,
    AclFilter,
    Admin,
    AuthorizationError,
    Consumer,
    ErrorCode,
    InvalidRequestError,
    Producer,
    TopicPartition,
)
from tests.support.guarded import AUTHORIZER, shop_may


def denied(words):
    return pytest.raises(AuthorizationError, match=f"User:shop is not allowed {words}")


def test_acls_are_listed_and_deleted_as_they_were_made(root):
    made = [shop_may("READ", "TOPIC", f"t{n:04}") for n in range(1500)]
    root.create_acls([*made, shop_may("read", "topic", "t0000")])
    assert root.list_acls() == made
    assert root.delete_acls([made[0], AclFilter(name="t0001"), AclFilter(name="none")]) == made[:2]
    assert root.list_acls(AclFilter("User:shop")) == made[2:]


def test_a_cluster_with_more_acls_than_a_socket_holds_is_emptied(guarded_cluster, root):
    root.create_acls(shop_may("READ", "GROUP", f"{n:01000}") for n in range(1000))
    guarded_cluster.empty()
    assert root.list_acls() == []


def test_only_those_who_may_alter_the_cluster_change_acls(root, client_of):
    shop, everything = client_of("shop"), shop_may("ALL", "TOPIC", "*")
    with denied("ALTER on the cluster"):
        shop.create_acls([everything])
    with denied("ALTER on the cluster"):
        shop.delete_acls([AclFilter()])
    with denied("DESCRIBE on the cluster"):
        shop.list_acls()
    root.create_acls([shop_may("ALTER", "CLUSTER", "kafka-cluster")])
    shop.create_acls([everything])
    assert everything in shop.list_acls()


def test_a_client_may_ask_about_itself_and_only_with_the_right_about_others(root, client_of):
    root.create_acls([shop_may("WRITE", "TOPIC", "a"), shop_may("WRITE", "TOPIC", "b", host="10.0.0.1")])
    shop = client_of("shop")
    assert shop.authorized("DESCRIBE", "TOPIC", ["a", "b"]) == ["a"]
    assert root.authorized("WRITE", "TOPIC", ["a", "b"], principal="User:shop", host="10.0.0.1") == ["a", "b"]
    with denied("DESCRIBE on the cluster"):
        shop.authorized("READ", "TOPIC", ["a"], principal="User:audit")


def test_a_producer_writes_where_it_may_until_that_is_taken_away(root, client_of):
    root.create_topic("orders", 3)
    root.create_topic("wages")
    root.create_acls([shop_may("WRITE", "TOPIC", "orders"), shop_may("DESCRIBE", "TOPIC", "*")])
    producer = client_of("shop", Producer)
    with denied("WRITE on TOPIC 'wages'"):
        producer.send("wages", b"no").result(20)
    with denied("CREATE on TOPIC 'new'"):
        producer.send("new", b"no").result(20)
    assert [producer.send("orders", b"yes", partition=n).result(20).offset for n in range(3)] == [0, 0, 0]
    root.delete_acls([AclFilter(operation="WRITE")])
    for partition in range(3):  # each broker leads one
        with denied("(IDEMPOTENT_)?WRITE"):
            producer.send("orders", b"no", partition=partition).result(20)
    with pytest.raises(AuthorizationError):
        producer.close()
    assert root.list_topics() == ["orders", "wages"]


def test_a_consumer_is_told_which_right_it_lacks_until_it_has_them_all(root, client_of):
    client_of("admin", Producer).send("orders", b"one").result(20)

    def first_value():
        with client_of("shop", Consumer, group_id="billing") as consumer:
            consumer.subscribe(["orders"])
            return consumer.poll(20)[0].value

    root.create_acls([shop_may("DESCRIBE", "TOPIC", "orders")])
    with denied("DESCRIBE on GROUP 'billing'"):
        first_value()
    root.delete_acls([AclFilter()])
    root.create_acls([shop_may("READ", "GROUP", "billing")])
    for operation in ("DESCRIBE", "READ"):
        with denied(f"{operation} on TOPIC 'orders'"):
            first_value()
        root.create_acls([shop_may(operation, "TOPIC", "orders")])
    assert first_value() == b"one"


def test_a_transaction_needs_its_id(root, client_of):
    root.create_topic("orders")
    root.create_acls([shop_may("WRITE", "TOPIC", "orders"), shop_may("WRITE", "TRANSACTIONAL_ID", "mine")])

    def commit(name):
        with client_of("shop", Producer, transactional_id=name) as producer, producer.transaction():
            producer.send("orders", b"one")

    with denied("DESCRIBE on TRANSACTIONAL_ID 'theirs'"):
        commit("theirs")
    commit("mine")
    assert [each.partitions for each in client_of("audit").list_transactions()] == []
    assert "mine" in [each.transactional_id for each in client_of("shop").list_transactions()]


def test_a_listing_hides_what_its_caller_may_not_describe(root, client_of):
    for name in ("seen", "unseen"):
        root.create_topic(name)
    for group in ("seen", "unseen"):
        for topic in ("seen", "unseen"):
            root.reset_offsets(group, topic, "earliest")
    root.create_acls([shop_may("READ", "TOPIC", "seen"), shop_may("READ", "GROUP", "seen")])
    shop = client_of("shop")
    assert shop.list_topics(include_internal=True) == shop.list_groups() == ["seen"]
    assert shop.group_offsets("seen") == {TopicPartition("seen", 0): 0}
    for name in ("unseen", "missing"):  # the answer does not tell which exists
        with denied(f"DESCRIBE on TOPIC '{name}'"):
            shop.describe_topic(name)


def test_a_stock_client_gets_kafkas_error_and_the_log_names_the_denial(guarded_cluster, root):
    root.create_topic("payroll")
    root.create_acls([shop_may("WRITE", "TOPIC", "other"), shop_may("DESCRIBE", "TOPIC", "payroll")])
    producer, errors = confluent_kafka.Producer(guarded_cluster.access("shop").confluent), []
    producer.produce("payroll", b"no", on_delivery=lambda error, _: errors.append(error.code()))
    producer.flush(20)
    assert errors == [KafkaError.TOPIC_AUTHORIZATION_FAILED]
    log = guarded_cluster.broker(guarded_cluster.leader("payroll", 0)).log_file.read_text()
    assert "Denied: User:shop is not allowed WRITE on TOPIC 'payroll', for Produce from 127.0.0.1" in log


def test_with_no_authorizer_all_is_allowed_and_an_acl_is_refused(shared_cluster):
    with Admin(shared_cluster.grpc_servers) as admin:
        assert admin.authorized("READ", "TOPIC", ["a"], principal="User:anyone") == ["a"]
        with pytest.raises(InvalidRequestError, match=r"authorizer\.class\.name") as refusal:
            admin.create_acls([shop_may("READ", "TOPIC", "a")])
        assert refusal.value.code == ErrorCode.SECURITY_DISABLED


def test_acls_outlast_a_restart_even_if_the_authorizer_is_forgotten(start_cluster, tmp_path):
    def readable(config):
        with (
            start_cluster(1, data_dir=tmp_path, config=config) as cluster,
            Admin(cluster.grpc_servers) as admin,
        ):
            if "super.users" in config:
                admin.create_acls([Acl("User:ANONYMOUS", "READ", "TOPIC", "a")])
            return admin.authorized("READ", "TOPIC", ["a", "b"])

    assert readable(AUTHORIZER | {"super.users": "User:ANONYMOUS"}) == ["a", "b"]
    assert readable({}) == ["a"]
    assert readable({"authorizer.class.name": ""}) == ["a", "b"]


@pytest.mark.parametrize("data", [b'{"version":1,"config":{"[\\"User:', b""], ids=["torn", "wiped"])
def test_a_node_of_acls_that_cannot_be_read_closes_the_cluster_to_all_but_super_users(start_cluster, data):
    cluster = start_cluster(1, config=AUTHORIZER | {"allow.everyone.if.no.acl.found": True})
    zookeeper = KazooClient(cluster.zookeeper)
    zookeeper.start()
    zookeeper.create("/config/acls/7", data, makepath=True)
    zookeeper.stop()
    zookeeper.close()
    cluster.broker(0).kill()
    cluster.broker(0).start()
    with Admin(cluster.grpc_servers) as admin:
        assert admin.authorized("READ", "TOPIC", ["a"]) == []
    assert (
        "/config/acls/7 in ZooKeeper holds something that is no ACL" in cluster.broker(0).log_file.read_text()
    )
