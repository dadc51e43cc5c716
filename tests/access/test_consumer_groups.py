"""The consumer protocol under ACLs, where the coordinator and not the request names the topics."""

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from kafkalite import Acl
from tests.support import stock
from tests.support.guarded import shop_may
from tests.support.waiting import eventually


def test_a_pattern_leaves_out_topics_until_the_member_may_describe_them(guarded_cluster, root):
    def as_user(name):
        return guarded_cluster.access(name).confluent

    def reads():
        member.poll(0.05)
        return sorted(each.topic for each in member.assignment())

    for name in ("sales-open", "sales-secret"):
        root.create_topic(name)
    root.create_acls([shop_may("READ", "GROUP", "g"), shop_may("READ", "TOPIC", "sales-open")])
    shop, admin = (AdminClient(stock.settings(guarded_cluster) | as_user(name)) for name in ("shop", "admin"))
    quick = ConfigEntry("consumer.heartbeat.interval.ms", "100", incremental_operation=AlterConfigOpType.SET)
    change = [ConfigResource(ConfigResource.Type.GROUP, "g", incremental_configs=[quick])]
    with pytest.raises(KafkaException, match="GROUP_AUTHORIZATION_FAILED"):
        shop.incremental_alter_configs(change)[change[0]].result()
    admin.incremental_alter_configs(change)[change[0]].result()

    with stock.consumer(guarded_cluster, group_protocol="consumer", **as_user("shop")) as member:
        member.subscribe(["^sales-.*"])
        assert eventually(reads) == ["sales-open"]
        [described] = shop.describe_consumer_groups(["g"])["g"].result().members
        assert [each.topic for each in described.target_assignment.topic_partitions] == ["sales-open"]
        root.create_acls([shop_may("READ", "TOPIC", "sales-secret")])
        eventually(lambda: reads() == ["sales-open", "sales-secret"])

        root.create_acls([Acl("User:audit", "DESCRIBE", "GROUP", "g")])
        audit = AdminClient(stock.settings(guarded_cluster) | as_user("audit"))
        error = audit.describe_consumer_groups(["g"])["g"].exception()
        assert error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
