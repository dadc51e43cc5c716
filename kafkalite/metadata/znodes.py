"""ZooKeeper's nodes: classic Kafka's paths and JSON, with a few fields and paths added."""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from kafkalite.api.control import PartitionState, Registration, Term, Topic
from kafkalite.api.errors import KafkaliteError
from kafkalite.api.ids import TopicPartition, check_topic_name
from kafkalite.api.metadata import Endpoint
from kafkalite.config.broker_config import INT32, BrokerConfig
from kafkalite_zk.session import ForeignData, Node

BROKER_IDS = "/brokers/ids"
GUARDS = "/brokers/guards"  # each is bumped by its broker's every registration, and never deleted
DIRECTORIES = "/brokers/directories"  # each is rewritten when its broker may have lost data
TOPICS = "/brokers/topics"
CONFIGS = "/config"
NOT_ENTITY_TYPES = ("topics", "changes")  # of its children; classic Kafka's tools announce in the second
TOPIC_CONFIGS = "/config/topics"
DELETE_TOPICS = "/admin/delete_topics"
DELETED_TOPIC_IDS = "/admin/deleted_topic_ids"  # each stays until every broker has deleted its logs
REASSIGN_PARTITIONS = "/admin/reassign_partitions"
CLUSTER_ID = "/cluster/id"
HISTORY = "/cluster/history"  # the controllers' latest terms
RECOVERED = "/cluster/recovered"  # what `kafkalite recover` has left for each broker to do as it starts
PRODUCER_ID_BLOCK = "/latest_producer_id_block"

ROOTS = (
    "/brokers",
    "/cluster",
    "/config",
    "/admin",
    "/controller",
    "/controller_epoch",
    "/latest_producer_id_block",
)
FOLDERS = (
    BROKER_IDS,
    GUARDS,
    DIRECTORIES,
    TOPICS,
    TOPIC_CONFIGS,
    DELETE_TOPICS,
    DELETED_TOPIC_IDS,
    "/cluster",
)

# What taking apart a node's JSON may raise, if a tool wrote it.
UNREADABLE = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)


def encode(**fields: object) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()


def broker_ids(names: Iterable[str]) -> list[int]:
    """Of a folder's children, those whose names are ids."""
    return [int(name) for name in names if re.fullmatch(r"0|[1-9][0-9]{0,9}", name) and int(name) <= INT32]


def _expect(kind: type, *values: object) -> None:
    for value in values:
        if type(value) is not kind or (isinstance(value, int) and not -1 <= value < 2**63):
            raise ValueError(f"{value!r:.100} is not a valid {kind.__name__}")


def partition_path(topic: str, index: int) -> str:
    return f"{TOPICS}/{topic}/partitions/{index}"


def state_path(topic: str, index: int) -> str:
    return f"{partition_path(topic, index)}/state"


def decode_cluster_id(node: Node) -> str:
    with contextlib.suppress(*UNREADABLE):
        if isinstance(id := json.loads(node.data)["id"], str) and id and id.isprintable():
            return id
    raise ForeignData(CLUSTER_ID, node.data, 'JSON with the cluster\'s "id"')


def encode_guard(life: int) -> bytes:
    return encode(version=1, life=life)


def decode_life(guard: Node | None) -> int:
    """0 if the guard has none, as one of version 0.1 does not."""
    with contextlib.suppress(*UNREADABLE):
        if guard and 0 <= (life := int(json.loads(guard.data)["life"])) < 2**62:
            return life
    return 0


def encode_history(terms: Iterable[Term]) -> bytes:
    """The last term's count of writes is not kept up here."""
    return encode(version=1, terms=[[term.epoch, term.id, term.writes] for term in terms])


def decode_history(node: Node) -> list[Term]:
    with contextlib.suppress(*UNREADABLE):
        terms = [Term(int(epoch), id, int(writes)) for epoch, id, writes in json.loads(node.data)["terms"]]
        if terms and re.fullmatch(r"[\w-]+", terms[-1].id):
            return terms
    raise ForeignData(HISTORY, node.data, "the controllers' terms, which kafkalite recover can rebuild")


def encode_order(life: int, set_aside: Iterable[TopicPartition]) -> bytes:
    return encode(version=1, life=life, set_aside=[[*partition] for partition in set_aside])


def decode_order(broker_id: int, node: Node) -> tuple[int, list[TopicPartition]]:
    """The life of the directory that it is for, and the logs to set aside."""
    with contextlib.suppress(KafkaliteError, *UNREADABLE):
        fields = json.loads(node.data)
        for topic, _ in fields["set_aside"]:
            check_topic_name(topic)  # it names a folder
        return int(fields["life"]), [
            TopicPartition(topic, int(index)) for topic, index in fields["set_aside"]
        ]
    raise ForeignData(f"{RECOVERED}/{broker_id}", node.data, "what kafkalite recover wrote there")


def encode_block(broker_id: int, block: range) -> bytes:
    return encode(version=1, broker=broker_id, block_start=str(block[0]), block_end=str(block[-1]))


def decode_last_producer_id(node: Node) -> int:
    with contextlib.suppress(*UNREADABLE):
        if 0 <= (id := int(json.loads(node.data)["block_end"])) < 2**62:
            return id
    raise ForeignData(PRODUCER_ID_BLOCK, node.data, 'JSON with the last reserved id as "block_end"')


def encode_registration(
    config: BrokerConfig, *, incarnation: str, guard_version: int, intact_since: int | None, now_ms: int
) -> bytes:
    kafka = [endpoint for endpoint in config.advertised_listeners if not endpoint.speaks_grpc]
    return encode(
        version=4,
        host=kafka[0].host if kafka else None,
        port=kafka[0].port if kafka else -1,
        endpoints=[f"{endpoint.listener}://{endpoint.address}" for endpoint in kafka],
        listener_security_protocol_map={endpoint.listener: endpoint.protocol for endpoint in kafka},
        jmx_port=-1,
        rack=config.broker_rack or None,
        timestamp=str(now_ms),
        grpc_endpoints=[f"{e.listener}://{e.address}" for e in config.advertised_listeners if e not in kafka],
        inter_broker_listener=config.inter_broker_listener_name,
        incarnation=incarnation,
        guard_version=guard_version,
        intact_since=intact_since,  # null for "this registration"
    )


def decode_registration(broker_id: int, node: Node) -> Registration:
    fields = json.loads(node.data)

    def endpoint(text: str) -> Endpoint:
        listener, _, address = text.partition("://")
        parts = urlsplit(f"//{address}")
        protocol = fields["listener_security_protocol_map"].get(listener, "GRPC")
        return Endpoint(listener, protocol, parts.hostname or "", parts.port or 0)

    _expect(str, fields["incarnation"], fields["inter_broker_listener"], fields.get("rack") or "")
    _expect(str, *fields["listener_security_protocol_map"].values())
    _expect(int, broker_id, fields["guard_version"], fields["intact_since"] or 0)
    if not any(each.startswith(f"{fields['inter_broker_listener']}://") for each in fields["grpc_endpoints"]):
        raise ValueError("it has no address for other brokers")
    return Registration(
        id=broker_id,
        epoch=node.created,
        intact_since=fields["intact_since"] or node.created,
        incarnation=fields["incarnation"],
        endpoints=tuple(map(endpoint, fields["endpoints"] + fields["grpc_endpoints"])),
        peer_listener=fields["inter_broker_listener"],
        rack=fields.get("rack") or None,
    )


def encode_assignment(topic: Topic) -> bytes:
    return encode(
        version=3,
        topic_id=topic.id,
        partitions={state.index: state.replicas for state in topic.partitions},
        adding_replicas={state.index: state.adding for state in topic.partitions if state.adding},
        removing_replicas={state.index: state.removing for state in topic.partitions if state.removing},
    )


def encode_config(config: Mapping[str, str]) -> bytes:
    return encode(version=1, config=config)


def entity_node(path: str) -> str:
    return f"{CONFIGS}/{path}"


def decode_entity_config(node: Node) -> dict[str, str]:
    """A node that only leads to others holds nothing."""
    config: dict[str, str] = json.loads(node.data)["config"] if node.data else {}
    for text in (*config.keys(), *config.values()):
        text.encode()  # a lone surrogate could not be sent to the brokers
    return config


def encode_state(state: PartitionState, controller_epoch: int) -> bytes:
    return encode(
        version=1,
        leader=-1 if state.leader is None else state.leader,
        leader_epoch=state.leader_epoch,
        controller_epoch=controller_epoch,
        isr=[replica for replica in state.replicas if replica in state.isr],
        isr_epochs=state.isr,
        eligible_epochs=state.eligible,
        unclean=state.unclean,
        unclean_epoch=state.unclean_epoch,
        offline_epoch=state.offline_epoch,
    )


def decode_state(index: int, assignment: dict[str, Any], node: Node) -> PartitionState:
    fields, key = json.loads(node.data), str(index)
    _expect(int, fields["leader"], fields["leader_epoch"])
    _expect(int, *fields["isr_epochs"].values(), *fields["eligible_epochs"].values())
    _expect(bool, fields["unclean"])
    # Version 0.1 stored neither.
    unclean_epoch = fields.get("unclean_epoch", fields["leader_epoch"] if fields["unclean"] else None)
    offline_epoch = fields.get("offline_epoch")
    _expect(int, unclean_epoch or 0, offline_epoch or 0)
    if not 0 <= fields["leader_epoch"] < INT32:
        raise ValueError("its leader epoch is out of range")
    if fields["leader"] != -1 and str(fields["leader"]) not in fields["isr_epochs"]:
        raise ValueError("its leader is not in its ISR")
    if not set(map(int, fields["isr_epochs"])) <= set(assignment["partitions"][key]):
        raise ValueError("its ISR has a broker that is not a replica")
    return PartitionState(
        index=index,
        replicas=tuple(assignment["partitions"][key]),
        adding=tuple(assignment["adding_replicas"].get(key, ())),
        removing=tuple(assignment["removing_replicas"].get(key, ())),
        leader=None if fields["leader"] == -1 else fields["leader"],
        leader_epoch=fields["leader_epoch"],
        isr={int(id): epoch for id, epoch in fields["isr_epochs"].items()},
        eligible={int(id): epoch for id, epoch in fields["eligible_epochs"].items()},
        unclean=fields["unclean"],
        unclean_epoch=unclean_epoch,
        offline_epoch=offline_epoch,
        version=node.version,
    )
