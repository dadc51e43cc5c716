"""Every call goes to Kafka's StandardAuthorizer and to kafkalite, under each operation granted and withheld.

Requests are made from the calls' declarations, so a call or version is taken in once it is served. They name
resources whose names begin with "mine", which the ACLs are about, and "theirs", which nobody may touch.
"""

import contextlib
import dataclasses
import re

import pytest

from kafkalite import Cluster, ErrorCode
from kafkalite.api.request_spec import CLUSTER_NAME, AclOperation, ResourceType
from kafkalite.wire.kafka.codec.schema import layout
from tests.apache import ApacheKafka, require_maven
from tests.listeners.kafka.client import CALLS, Client, batch, committing, creating, plain
from tests.listeners.kafka.transacting import Holder
from tests.support.guarded import AUTHORIZER
from tests.support.waiting import eventually
from tests.system.interop.differential.access import ANY_ACL, READ_ACL
from tests.system.interop.differential.users import upserting
from tests.system.interop.test_differential import CONFIG, KAFKA_CONFIG, shared_versions

pytestmark = pytest.mark.timeout(900)

PLAIN_LOGIN = "org.apache.kafka.common.security.plain.PlainLoginModule"
DENY, ALLOW = 2, 3
LITERAL, PREFIXED = 3, 4
OPERATIONS = {
    "TOPIC": "READ WRITE CREATE DELETE ALTER DESCRIBE DESCRIBE_CONFIGS ALTER_CONFIGS",
    "GROUP": "READ DELETE DESCRIBE DESCRIBE_CONFIGS ALTER_CONFIGS",
    "TRANSACTIONAL_ID": "WRITE DESCRIBE",
    "CLUSTER": "CREATE DELETE ALTER DESCRIBE CLUSTER_ACTION DESCRIBE_CONFIGS ALTER_CONFIGS IDEMPOTENT_WRITE",
}
NAMES = ("mine", "theirs")
REFUSALS = {code for code in ErrorCode if code.name.endswith("AUTHORIZATION_FAILED")}
OPEN_TO_ALL = {"ApiVersions", "SaslHandshake", "SaslAuthenticate"}


def rights():
    """Each user's, as (permission, resource type, operation)."""
    everything = {(ALLOW, kind, "ALL") for kind in OPERATIONS}
    users = {"nothing": set(), "everything": everything}
    for kind, operations in OPERATIONS.items():
        users[f"no-{kind}"] = others = everything - {(ALLOW, kind, "ALL")}
        if kind != "CLUSTER":  # or a right on the cluster could stand in for the one under test
            others = others - {(ALLOW, "CLUSTER", "ALL")}
        for operation in operations.split():
            users[f"granted-{kind}-{operation}"] = others | {(ALLOW, kind, operation)}
            users[f"withheld-{kind}-{operation}"] = others | {(ALLOW, kind, "ALL"), (DENY, kind, operation)}
            if kind == "CLUSTER":
                users[f"only-{kind}-{operation}"] = {(ALLOW, kind, operation)}
    return users


RIGHTS = rights()
AT_EVERY_VERSION = ["nothing", "everything", *(f"no-{kind}" for kind in OPERATIONS)]


def configs(kind, name):
    return {"resources": [{"resource_type": kind, "resource_name": name}]}


# Fields that a call needs, or that keep it from changing what later calls see. {user} makes a name fresh.
VARIANTS = {
    "Produce": [
        {"acks": 1, "records": batch(b"a")},
        {"acks": 1, "records": batch(b"a", producer=(7, 0, 0, True)), "transactional_id": "mine"},
    ],
    "Metadata": [
        {"allow_auto_topic_creation": False},
        {"topics": [{"name": "mine-auto-{user}"}]},
        {"since": 12, "name": None},
    ],
    "FindCoordinator": [{"key_type": type, "key": "mine", "coordinator_keys": NAMES} for type in (0, 1)],
    "JoinGroup": [{"member_id": "nobody", "session_timeout_ms": 30_000, "protocol_type": "consumer"}],
    "SyncGroup": [{"protocol_type": "consumer", "protocol_name": "range"}],
    "DeleteGroups": [{"groups_names": ["mine-absent", "theirs"]}],
    "OffsetDelete": [{"group_id": "mine-committed", "partition_index": 1}],
    "ConsumerGroupHeartbeat": [{"group_id": "mine-joined", "member_id": "nobody", "member_epoch": 1}],
    "ConsumerGroupDescribe": [{"group_ids": ["mine-joined", "mine-mixed", "theirs"]}],
    "CreateTopics": [{"topics": [{"name": "mine-new", "num_partitions": 1, "replication_factor": 1}]}],
    "DeleteTopics": [
        {"topic_names": [name], "topics": [{"name": name, "topic_id": bytes(16)}]}
        for name in ("mine-doomed-{user}", "mine-absent")
    ]
    + [{"since": 6, "topics": [{"name": None, "topic_id": "mine-by-id-{user}"}]}],
    "CreatePartitions": [{"count": 3, "assignments": None}],
    "InitProducerId": [{}, {"transactional_id": "mine", "transaction_timeout_ms": 60_000}],
    "DescribeTransactions": [{"transactional_ids": ["mine-open", "theirs"]}],
    "DescribeConfigs": [configs(2, "mine"), configs(4, "0"), configs(4, ""), configs(32, "mine")],
    "AlterConfigs": [configs(2, "mine"), configs(4, "")],
    "IncrementalAlterConfigs": [configs(2, "mine"), configs(4, ""), configs(32, "mine")],
    "DescribeAcls": [ANY_ACL | {"principal_filter": "User:everything"}],
    "CreateAcls": [{"creations": [READ_ACL]}],
    "DeleteAcls": [{"filters": [ANY_ACL | {"principal_filter": "User:nobody"}]}],
    "DescribeUserScramCredentials": [{"users": [{"name": "absent"}]}],
    "AlterUserScramCredentials": [upserting("nobody")],
    "DescribeClientQuotas": [{"components": []}],
    "AlterClientQuotas": [
        {"entity_type": "user", "entity_name": "nobody", "key": "producer_byte_rate", "value": 1.0}
    ],
}


class Maker:
    """Fills in a request: with what is given, with names where it asks for them, and else with defaults."""

    def __init__(self, version, user, topic_ids, topics):
        """With `topics` None, it asks about all topics, where the call can."""
        self._version, self._user, self._ids, self._topics = version, user, topic_ids, topics

    def struct(self, kind, given, topic=None):
        fields = layout(kind, self._version)
        absent = {f.name: None for f in fields.absent if f.default is dataclasses.MISSING}
        values = {f.name: self._field(f, given, topic) for f in fields.inline}
        if values.get("name") and "topic_id" in values:  # where both can be given, only one may be
            values["topic_id"] = bytes(16)
        return kind(**absent, **values)

    def _field(self, field, given, topic):
        name, type = field.name, field.type
        if name in given:
            return self._given(type, given[name], given)
        if name == "validate_only" or name.endswith("authorized_operations"):
            return True
        if type.kind == "array":
            return self._array(field, given, topic)
        if topic and name in ("name", "topic", "topic_name"):
            return topic
        if topic and name == "topic_id":
            return self._ids[topic]
        if name == "group_id" or (name.endswith("transactional_id") and not type.nullable):
            return "mine"
        if name in ("replica_id", "timeout_ms"):
            return -1 if name == "replica_id" else 20_000
        if field.default is not dataclasses.MISSING:
            return field.default
        return None if type.nullable else {"string": "a", "bytes": b"", "16s": bytes(16)}.get(type.kind, 0)

    def _array(self, field, given, topic):
        name, element = field.name, field.type.of
        if re.fullmatch(r"(\w+_)?topic(s|_data|_names|_partitions)", name) and "forgotten" not in name:
            if self._topics is None and field.type.nullable:
                return None
            topics = self._topics or ["mine"]
            return (
                [*topics] if element.kind == "string" else [self.struct(element.of, given, t) for t in topics]
            )
        if element.kind == "string":
            return [*NAMES] if re.match("group|transactional_ids", name) else []
        if (
            field.type.nullable
            or name in ("configs", "assignments")
            or "forgotten" in name
            or "filter" in name
        ):
            return None if field.type.nullable else []
        return [self.struct(element.of, given, topic)] if element.kind == "struct" else [0]

    def _given(self, type, value, given):
        if isinstance(value, list | tuple):
            return [self._given(type.of, each, given) for each in value]
        if isinstance(value, dict):
            return self.struct(type.of, value)
        if isinstance(value, str):
            value = value.format(user=self._user)
            return self._ids[value] if type.kind == "16s" else value
        return value


def verdicts(value, path=""):
    """What an answer shows of authorization: its refusals, the operations that it lists, and names."""
    if isinstance(value, list):
        for item in value:
            yield from verdicts(item, path)
    elif isinstance(value, dict) and not path and value.get("error_code") in REFUSALS:
        yield ErrorCode(value["error_code"]).name  # clients read no further
    elif isinstance(value, dict) and value.get("partition_result") != []:  # Kafka lists idle topics too
        where = path + "".join(f"[{each}]" for each in value.values() if each in NAMES)
        for name, item in value.items():
            if name.endswith("error_code") and item in REFUSALS:
                yield f"{where}.{name}={ErrorCode(item).name}"
            elif name.endswith("authorized_operations"):
                yield f"{where}.{name}={item:b}"
            else:
                yield from verdicts(item, f"{where}.{name}")
    elif value in NAMES:
        yield f"{path}={value}"


def log_in(address, user):
    client = Client(address)
    client.ask("SaslHandshake", mechanism="PLAIN")
    assert not client.ask("SaslAuthenticate", auth_bytes=f"\0{user}\0secret".encode()).error_code
    return client


def prepare(admin):
    """Gives the topics' ids."""
    doomed = [f"mine-{how}-{user}" for how in ("doomed", "by-id") for user in RIGHTS]
    topics = [creating(name, 2 if name in NAMES else 1)["topics"][0] for name in (*NAMES, *doomed)]
    ids = {each.name: each.topic_id for each in admin.ask("CreateTopics", topics=topics).topics}
    for type in (0, 1):
        eventually(lambda type=type: not admin.ask("FindCoordinator", 3, key="a", key_type=type).error_code)
    for group in (*NAMES, "mine-committed"):
        for topic in NAMES:
            asked = committing(group, topic, 0)
            eventually(
                lambda asked=asked: (
                    not admin.ask("OffsetCommit", 8, **asked).topics[0].partitions[0].error_code
                )
            )
    starting = {"transactional_id": "a", "transaction_timeout_ms": 1000}
    eventually(lambda: not admin.ask("InitProducerId", **starting).error_code)
    for name in (*NAMES, "mine-open"):
        holder = Holder.start(admin, name, 900_000)
    admin.ask("AddPartitionsToTxn", 3, **holder.adding(*NAMES, partition=1))
    join_consumer_groups(admin)
    acls = [
        {
            "resource_type": ResourceType[kind],
            "resource_name": CLUSTER_NAME if kind == "CLUSTER" else "mine",
            "resource_pattern_type": LITERAL if kind == "CLUSTER" else PREFIXED,
            "principal": f"User:{user}",
            "host": "*",
            "operation": AclOperation[operation],
            "permission_type": permission,
        }
        for user, its_rights in RIGHTS.items()
        for permission, kind, operation in its_rights
    ]
    assert not any(each.error_code for each in admin.ask("CreateAcls", creations=acls).results)
    eventually(lambda: sum(len(r.acls) for r in admin.ask("DescribeAcls", **ANY_ACL).resources) == len(acls))
    return ids


def join_consumer_groups(admin):
    for group, topics in {"mine-joined": ["mine"], "mine-mixed": [*NAMES]}.items():
        member = {"group_id": group, "member_id": "member"}
        joining = {"rebalance_timeout_ms": 60_000, "subscribed_topic_names": topics, "topic_partitions": []}
        joined = admin.ask("ConsumerGroupHeartbeat", **member, member_epoch=0, **joining)

        def is_assigned(member=member):
            nonlocal joined
            if not (joined.assignment and joined.assignment.topic_partitions):
                joined = admin.ask("ConsumerGroupHeartbeat", **member, member_epoch=joined.member_epoch)
                return False
            return True

        eventually(is_assigned)


def answers_of(address, versions):
    answers = {}
    with contextlib.ExitStack() as stack:
        ids = prepare(stack.enter_context(log_in(address, "admin")))
        clients = {user: stack.enter_context(log_in(address, user)) for user in RIGHTS}
        for call in sorted(CALLS.keys() - OPEN_TO_ALL):
            for version in reversed(versions[call]):
                for user in RIGHTS if version == versions[call][-1] else AT_EVERY_VERSION:
                    for label, request in requests(call, version, user, ids):
                        answer = clients[user].ask(call, version, **vars(request))
                        if answer is None:
                            clients[user] = stack.enter_context(log_in(address, user))
                        answers[call, f"v{version} {label} as {user}"] = (
                            sorted(set(verdicts(plain(answer)))) if answer else ["closed"]
                        )
    return answers


def requests(call, version, user, ids):
    made = []
    for number, given in enumerate(VARIANTS.get(call, [{}])):
        for topics in (["mine"], NAMES, None) if version >= given.get("since", 0) else ():
            request = Maker(version, user, ids, topics).struct(CALLS[call].request, given)
            if request not in made:
                made.append(request)
                yield f"variant {number} of {topics or 'all topics'}", request


@pytest.fixture(scope="module")
def answers():
    """Kafka's and ours."""
    require_maven()
    users = dict.fromkeys(["admin", *RIGHTS], "secret")
    passwords = " ".join(f'user_{user}="secret"' for user in users)
    config = CONFIG | AUTHORIZER | {"super.users": "User:admin;User:ANONYMOUS"}
    config |= {
        "group.consumer.session.timeout.ms": "600000",
        "group.consumer.max.session.timeout.ms": "600000",
    }
    sasl = {
        "listener.security.protocol.map": "CLIENT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "listener.name.client.plain.sasl.jaas.config": f"{PLAIN_LOGIN} "
        f'required username="admin" password="secret" {passwords};',
    }
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
    login |= {"sasl.username": "admin", "sasl.password": "secret"}
    with ApacheKafka(1, config | KAFKA_CONFIG | sasl, "256M", login) as kafka:
        versions = shared_versions(kafka.bootstrap_servers)
        expected = answers_of(kafka.bootstrap_servers, versions)
    with Cluster(1, security="SASL_PLAINTEXT", users=users, config=config) as cluster:
        return expected, answers_of(cluster.bootstrap_servers, versions)


@pytest.mark.parametrize("call", sorted(CALLS.keys() - OPEN_TO_ALL))
def test_a_call_is_allowed_refused_and_filtered_as_kafkas_authorizer_does(answers, call):
    kafkas, ours = ({case: found for (its, case), found in side.items() if its == call} for side in answers)
    assert len(set(map(tuple, kafkas.values()))) > 1, "no right made a difference, so the request is at fault"
    differences = [
        f"{case}: only Kafka {set(found) - set(ours[case])}, only ours {set(ours[case]) - set(found)}"
        for case, found in kafkas.items()
        if found != ours[case]
    ]
    assert not differences, "\n".join([f"{len(differences)} of {len(kafkas)} differ", *differences[:8]])
