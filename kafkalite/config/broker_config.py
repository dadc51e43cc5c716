"""A broker's settings, under Kafka's property names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from kafkalite.api.errors import ConfigError
from kafkalite.api.ids import OFFSETS_TOPIC, TRANSACTIONS_TOPIC
from kafkalite.api.metadata import Endpoint
from kafkalite.config.listener_config import (
    OAUTHBEARER,
    PASSWORD_MECHANISMS,
    check_metrics_listener,
    parse_key_set_url,
    parse_listener,
    parse_listener_protocol,
    parse_metrics_address,
    parse_metrics_endpoint,
    with_listeners_resolved,
)
from kafkalite.config.settings import (
    boolean,
    declared,
    integer,
    limit,
    list_of,
    noting,
    one_of,
    parse_settings,
    parse_value,
    raise_together,
    setting,
    unknown_setting,
)
from kafkalite.config.topic_config import DAY_MS, TopicConfig
from kafkalite.config.topic_defaults import TOPIC_DEFAULTS, parse_topic_defaults
from kafkalite.config.unsupported_settings import UNSUPPORTED, WITHOUT_EFFECT, ignored_settings

AUTHORIZERS = (
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
)
MAX_PARTITIONS = 10_000  # of one topic: its assignment must fit a ZooKeeper node
RACK_AWARE_SELECTOR = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
INT32 = 2**31 - 1

# Kafka's other spellings, finest unit first, with how many of the main setting's units each is.
_SYNONYMS = {
    "log.retention.minutes": ("log.retention.ms", 60_000),
    "log.retention.hours": ("log.retention.ms", 3_600_000),
    "log.roll.hours": ("log.roll.ms", 3_600_000),
    "log.dir": ("log.dirs", None),
    "node.id": ("broker.id", None),
}

_REQUIRED = {"broker.id": "0", "log.dirs": ".", "zookeeper.connect": "localhost"}  # each with a sound value
_OF_LISTENERS = ("advertised.listeners", "allow.unauth", "inter.broker.", "listener", "sasl.", "ssl.")


def ensemble(text: str) -> str:
    host = r"(?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?"
    match = re.fullmatch(rf"{host}(?:\s*,\s*{host})*(?:/[^/\s]+)*/?", text)
    if not match or any(not 0 < int(port) < 65536 for port in re.findall(r":(\d+)(?=[,/\s]|$)", text)):
        raise ValueError("host:port,... with an optional /chroot")
    return re.sub(r"\s", "", text)


def _directory(text: str) -> str:
    if not text or "," in text:
        raise ValueError("one directory")
    return text


def _rack(text: str) -> str:
    if len(text) > 255 or not text.isprintable():
        raise ValueError("at most 255 printable characters")
    return text


def _authorizer(text: str) -> str:
    if text and text not in AUTHORIZERS:
        raise ValueError(f"{' or '.join(AUTHORIZERS)}, since no Java class can run in the broker")
    return text


def _principals(text: str) -> str:
    """Semicolons part them, because a certificate's subject has commas."""
    principals = tuple(each.strip() for each in text.split(";") if each.strip())
    if not all(re.fullmatch(r"\w+:.+", each) and not re.search(r",\s*User:", each) for each in principals):
        raise ValueError("a list such as User:alice;User:bob")
    return ";".join(principals)


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerConfig:
    """A broker's settings, checked. Each field is named after its property, with underscores for dots."""

    broker_id: int = setting(0, integer(0, INT32), "This broker's id. Required.")
    log_dirs: str = setting("", _directory, "The one directory that holds this broker's logs. Required.")
    zookeeper_connect: str = setting("", ensemble, "`host:port,...`, optionally with a `/chroot`. Required.")
    broker_rack: str = setting("", _rack, "Its rack or zone. A partition's replicas are spread over racks.")
    replica_selector_class: str = setting(
        "",
        lambda text: text and one_of(RACK_AWARE_SELECTOR)(text),
        "Set it to let consumers [read from a follower](kafka-clients.md#racks) in their `client.rack`.",
    )
    zookeeper_session_timeout_ms: int = setting(
        6000, integer(500, INT32), "How long a paused or cut-off broker keeps its roles."
    )
    zookeeper_connection_timeout_ms: int = setting(
        30_000, integer(1, INT32), "How long a starting broker waits for ZooKeeper."
    )
    listeners: tuple[Endpoint, ...] = setting(
        list_of(parse_listener)("PLAINTEXT://127.0.0.1:9092,GRPC://127.0.0.1:50051"),
        list_of(parse_listener),
        "Where to listen. A name that starts with `GRPC` speaks gRPC; at least one must.",
    )
    advertised_listeners: tuple[Endpoint, ...] = setting(
        (), list_of(parse_listener), "The address that a listener's clients are given, if it is not its own."
    )
    listener_security_protocol_map: tuple[tuple[str, str], ...] = setting(
        (),
        list_of(parse_listener_protocol),
        "`NAME:PROTOCOL`, for a listener that is not named after its [protocol](security.md#listeners).",
    )
    inter_broker_listener_name: str = setting(
        "", str.upper, "The gRPC listener that other brokers use. Unset, the first."
    )
    allow_unauthenticated_network: bool = setting(
        False,
        boolean,
        "Allow a listener that does not authenticate beyond loopback. Anyone who reaches it has all data.",
    )
    metrics_address: str = setting(
        "127.0.0.1:0",
        parse_metrics_address,
        "`host:port` of the [metrics](deployment.md#monitoring). Port 0 takes a free one; empty serves none.",
    )
    metrics_token_file: str = setting(
        "", str, "A file with a bearer token. A scrape needs it to see the names of topics and groups."
    )
    # A setting never holds a secret, only the name of its file. So settings may be listed and logged.
    ssl_keystore_location: str = setting("", str, "A file with this broker's key and certificate chain.")
    ssl_keystore_type: str = setting("PEM", one_of("PEM"), "The only type.")
    ssl_truststore_location: str = setting(
        "", str, "A file with the authorities of brokers' and clients' certificates."
    )
    ssl_truststore_type: str = setting("PEM", one_of("PEM"), "The only type.")
    ssl_client_auth: str = setting(
        "none", one_of("none", "required"), "With `required`, every TLS listener demands a certificate."
    )
    sasl_enabled_mechanisms: tuple[str, ...] = setting(
        PASSWORD_MECHANISMS,
        list_of(one_of(*PASSWORD_MECHANISMS, OAUTHBEARER)),
        "Those that the Kafka listeners offer. `OAUTHBEARER` turns [tokens](security.md#tokens) on.",
    )
    sasl_users_file: str = setting("", str, "A file with a line `name=password` for each user.")
    sasl_users_admin: str = setting(
        "admin", str, "With no authorizer, the user who may [change others' passwords](security.md#users)."
    )
    sasl_oauthbearer_jwks_endpoint_url: str = setting(
        "", parse_key_set_url, "The `https:` or `file:` URL of the public keys that sign tokens."
    )
    sasl_oauthbearer_jwks_endpoint_refresh_ms: int = setting(
        3_600_000, integer(1000), "How often those are read again."
    )
    sasl_oauthbearer_expected_issuer: str = setting("", str, "What a token's `iss` must be.")
    sasl_oauthbearer_expected_audience: tuple[str, ...] = setting(
        (), list_of(str), "A token's `aud` must name one of these."
    )
    sasl_oauthbearer_sub_claim_name: str = setting("sub", str, "The claim that names a token's user.")
    sasl_oauthbearer_clock_skew_seconds: int = setting(
        30, integer(0, INT32), "How far the issuer's clock may differ from the broker's."
    )
    connections_max_reauth_ms: int = setting(
        0, integer(0), "How long a [login](security.md#sessions) lasts at most. 0 sets no limit."
    )
    inter_broker_secret_file: str = setting(
        "", str, "A file with the secret by which brokers know each other. Needed with authentication."
    )
    zookeeper_credentials_file: str = setting(
        "",
        str,
        "A file with the `name:password` that alone can touch our nodes. Unset, a broker that authenticates "
        "[derives one](security.md#zookeeper).",
    )
    connection_authentication_timeout_ms: int = setting(
        10_000,
        integer(1, INT32),
        "How long a connection may take over its handshakes, or a gRPC one have no call.",
    )
    authorizer_class_name: str = setting(
        "",
        _authorizer,
        "Kafka's `StandardAuthorizer` or `AclAuthorizer`, in full, turns [ACLs](security.md#acls) on.",
    )
    super_users: str = setting("", _principals, "Principals that may do anything: `User:a;User:b`.")
    allow_everyone_if_no_acl_found: bool = setting(
        False, boolean, "Open a resource to which no ACL applies to every client."
    )
    log_flush_before_ack: bool = setting(
        True, boolean, "A replica counts a record only once it is synced. `false` is Kafka's behaviour."
    )
    cluster_size: int | None = setting(
        None,
        integer(1, INT32),
        "How many brokers the cluster starts with. Internal topics wait for them all.",
    )
    default_replication_factor: int | None = setting(
        None, integer(1, 32767), "For a topic that names none. Unset, 3 or `cluster.size` if that is less."
    )
    num_partitions: int = setting(1, integer(1, MAX_PARTITIONS), "For a topic that names no count.")
    auto_create_topics_enable: bool = setting(True, boolean, "Create a topic that a client asks to use.")
    strict_answers_enable: bool = setting(
        False, boolean, "Act as Kafka does [where kafkalite is kinder](testing.md#kafkas-own-defaults)."
    )
    delete_topic_enable: bool = setting(True, boolean, "Allow topics to be deleted.")
    replica_lag_time_max_ms: int = setting(
        30_000, integer(1), "How long a follower may trail before it leaves the ISR."
    )
    auto_leader_rebalance_enable: bool = setting(True, boolean, "Hand partitions back to preferred leaders.")
    leader_imbalance_check_interval_seconds: int = setting(300, integer(1), "How often that is done.")
    controlled_shutdown_enable: bool = setting(True, boolean, "Hand over leaderships before stopping.")
    log_retention_check_interval_ms: int = setting(30_000, integer(1), "How often retention runs.")
    log_cleaner_backoff_ms: int = setting(15_000, integer(1), "How often the cleaner looks for work.")
    log_set_aside_ms: int = setting(
        7 * DAY_MS,
        integer(0, 36_500 * DAY_MS),
        "How long records that were [set aside](guarantees.md#set-aside-records) stay.",
    )
    log_set_aside_min_free_bytes: int = setting(
        1 << 30, integer(0), "They go early when less than this, and than a tenth of the disk, is free."
    )
    clock_jump_wait_ms: int = setting(
        600_000, integer(0), "How long a jump of the wall clock must last before anything expires by it."
    )
    log_scrub_bytes_per_second: int = setting(
        4 << 20, integer(0), "How fast the [scrub](guarantees.md#scrub) reads the disk. 0 turns it off."
    )
    log_scrub_interval_ms: int = setting(6 * 3_600_000, integer(1), "How long it rests between passes.")
    producer_id_expiration_ms: int = setting(DAY_MS, integer(1), "How long an idle producer is remembered.")
    socket_request_max_bytes: int = setting(100 << 20, integer(1, INT32), "The largest Kafka request.")
    queued_max_request_bytes: int | None = setting(
        256 << 20, limit, "The [memory](deployment.md#memory) for all clients' requests and replies together."
    )
    connections_max_idle_ms: int | None = setting(
        600_000, limit, "How long a connection may be idle, or leave its replies unread."
    )
    connections_max_stall_ms: int = setting(
        30_000, integer(1), "How long a Kafka request may take to arrive."
    )
    max_connections: int = setting(
        10_000,
        integer(1, INT32),
        "The most clients on each listener, if [open files](deployment.md#limits) allow.",
    )
    max_partitions: int = setting(50_000, integer(1, INT32), "The most in all of users' topics together.")
    max_groups: int = setting(100_000, integer(1, INT32), "The most groups that one broker coordinates.")
    offsets_topic_num_partitions: int = setting(
        50, integer(1, MAX_PARTITIONS), "Of `__consumer_offsets`, when it is created."
    )
    offsets_topic_replication_factor: int | None = setting(
        None, integer(1, 32767), "Likewise. Unset, 3 or `cluster.size` if that is less."
    )
    offsets_topic_segment_bytes: int = setting(1 << 20, integer(14, INT32), "Likewise.")
    offsets_commit_timeout_ms: int = setting(5000, integer(1), "How long a commit waits for replicas.")
    offsets_retention_minutes: int = setting(10_080, integer(1), "How long an empty group keeps its offsets.")
    offsets_retention_check_interval_ms: int = setting(600_000, integer(1), "How often that is checked.")
    offset_metadata_max_bytes: int = setting(4096, integer(0, 32767), "The longest metadata of a commit.")
    group_initial_rebalance_delay_ms: int = setting(0, integer(0), "How long a new group waits for members.")
    group_min_session_timeout_ms: int = setting(500, integer(1), "The shortest session a member may ask for.")
    group_max_session_timeout_ms: int = setting(1_800_000, integer(1), "The longest.")
    group_max_size: int = setting(10_000, integer(1, INT32), "The most members in a classic group.")
    group_consumer_max_size: int = setting(10_000, integer(1, INT32), "And in one on the consumer protocol.")
    group_consumer_session_timeout_ms: int = setting(
        45_000, integer(1, INT32), "How long a member of the consumer protocol may be silent."
    )
    group_consumer_min_session_timeout_ms: int = setting(
        500, integer(1, INT32), "The shortest that a group may be set to."
    )
    group_consumer_max_session_timeout_ms: int = setting(1_800_000, integer(1, INT32), "The longest.")
    group_consumer_heartbeat_interval_ms: int = setting(
        5000, integer(1, INT32), "How often such a member reports, and learns of changes."
    )
    group_consumer_min_heartbeat_interval_ms: int = setting(
        50, integer(1, INT32), "The shortest that a group may be set to."
    )
    group_consumer_max_heartbeat_interval_ms: int = setting(15_000, integer(1, INT32), "The longest.")
    group_consumer_assignment_interval_ms: int = setting(
        1000, integer(0, INT32), "The least time between two assignments of such a group."
    )
    group_consumer_min_assignment_interval_ms: int = setting(
        0, integer(0, INT32), "The shortest that a group may be set to."
    )
    group_consumer_max_assignment_interval_ms: int = setting(15_000, integer(0, INT32), "The longest.")
    group_consumer_assignors: tuple[str, ...] = setting(
        ("uniform", "range"),
        list_of(one_of("uniform", "range")),
        "Those that members may ask for. The first is the default.",
    )
    group_consumer_migration_policy: str = setting(
        "bidirectional",
        one_of("bidirectional", "upgrade", "downgrade", "disabled"),
        "How a live group may change protocol: `bidirectional`, `upgrade`, `downgrade` or `disabled`.",
    )
    transaction_state_log_replication_factor: int | None = setting(
        None, integer(1, 32767), "Of `__transaction_state`, when it is created. Unset, that of the offsets."
    )
    transaction_state_log_min_isr: int | None = setting(
        None, integer(1, 32767), "Its `min.insync.replicas`, when it is created. Unset, that of any topic."
    )
    transaction_max_timeout_ms: int = setting(
        900_000, integer(1, INT32), "The longest that a transaction may ask to last."
    )
    transactional_id_expiration_ms: int = setting(
        7 * DAY_MS, integer(1), "How long an idle transactional id is remembered."
    )

    topic_defaults: TopicConfig = field(default_factory=TopicConfig)
    properties: dict[str, str] = field(default_factory=dict)  # those that were set, by their main names
    # Those that were set on the running cluster: for every broker, and for this one.
    dynamic_defaults: dict[str, str] = field(default_factory=dict)
    dynamic_properties: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, given: Mapping[str, str]) -> Self:
        """Whatever is wrong is raised in one error."""
        try:
            return cls._parse(given)
        except ConfigError as error:
            first = error
        raise_together(cls._problems(given))
        raise first

    @classmethod
    def _problems(cls, given: Mapping[str, str]) -> list[str]:
        """Those of each setting by itself, and then those between the settings that are sound."""
        given = {name: text for name, text in given.items() if name not in _REQUIRED or text.strip()}
        problems, sound = list[str](), dict[str, str]()
        for name, text in given.items():
            with noting(problems):
                alone = _by_main_names({name: text})
                parse_settings(cls, {each: alone[each] for each in alone.keys() - TOPIC_DEFAULTS.keys()})
                parse_topic_defaults(alone, TopicConfig())
                sound[name] = text
        named = {_SYNONYMS.get(name, (name,))[0] for name in given}
        problems += [f"{name} must be set" for name in _REQUIRED if name not in named]
        # Without one of these, the checks of the listeners would find faults that are not there.
        if not any(name.startswith(_OF_LISTENERS) for name in given.keys() - sound.keys()):
            with noting(problems):
                cls._parse(_REQUIRED | sound)
        return problems

    @classmethod
    def _parse(cls, given: Mapping[str, str]) -> Self:
        properties = _by_main_names(given)
        for name in _REQUIRED:
            if not properties.get(name):
                raise ConfigError(f"{name} must be set")
        own = {name: text for name, text in properties.items() if name not in TOPIC_DEFAULTS}
        config = cls(
            **parse_settings(cls, own),
            topic_defaults=parse_topic_defaults(properties, TopicConfig()),
            properties=properties,
        )
        check_metrics_listener(config)
        config._check_acls_are_enforced()
        if not config.group_consumer_assignors:
            raise ConfigError("group.consumer.assignors must name uniform, range or both")
        if config.group_consumer_heartbeat_interval_ms >= config.group_consumer_session_timeout_ms:
            raise ConfigError(
                f"group.consumer.heartbeat.interval.ms ({config.group_consumer_heartbeat_interval_ms}) "
                "must be less than group.consumer.session.timeout.ms"
            )
        return with_listeners_resolved(config)

    @property
    def metrics_endpoint(self) -> Endpoint | None:
        return parse_metrics_endpoint(self.metrics_address)

    @property
    def inter_broker_listener(self) -> Endpoint:
        """The advertised endpoint at which other brokers reach this one."""
        name = self.inter_broker_listener_name
        return next(each for each in self.advertised_listeners if each.listener == name)

    @property
    def is_secured(self) -> bool:
        return any(map(self.authenticates, self.listeners))

    @property
    def closes_zookeeper(self) -> bool:
        return bool(self.zookeeper_credentials_file) or self.is_secured

    @property
    def takes_passwords(self) -> bool:
        return set(self.sasl_enabled_mechanisms) != {OAUTHBEARER}

    def authenticates(self, listener: Endpoint) -> bool:
        return listener.uses_sasl or (listener.uses_tls and self.ssl_client_auth == "required")

    def replication_factor(self, configured: int | None) -> int:
        return configured or min(3, self.cluster_size or 3)

    def internal_replication_factors(self) -> dict[str, int]:
        offsets = self.replication_factor(self.offsets_topic_replication_factor)
        return {
            OFFSETS_TOPIC: offsets,
            TRANSACTIONS_TOPIC: self.transaction_state_log_replication_factor or offsets,
        }

    def _check_acls_are_enforced(self) -> None:
        if self.authorizer_class_name and not self.inter_broker_secret_file:
            raise ConfigError(
                "authorizer.class.name needs inter.broker.secret.file, or any client could pass for a broker"
            )
        is_closed = self.properties.get("allow.everyone.if.no.acl.found", "").lower() == "false"
        if (self.super_users or is_closed) and "authorizer.class.name" not in self.properties:
            name = "super.users" if self.super_users else "allow.everyone.if.no.acl.found"
            raise ConfigError(f"{name} would protect nothing, since authorizer.class.name is not set")


def _by_main_names(given: Mapping[str, str]) -> dict[str, str]:
    ignored = ignored_settings(given)
    known = [*declared(BrokerConfig), *TOPIC_DEFAULTS, *_SYNONYMS, *WITHOUT_EFFECT, *UNSUPPORTED]
    for name in given.keys() - set(known):
        if name.endswith((".jaas.config", ".password", ".keystore.key")):
            raise ConfigError(
                f"{name} is not supported, since no setting holds a secret: "
                "put users in sasl.users.file, and an unencrypted key in ssl.keystore.location"
            )
        raise unknown_setting(name, known)
    properties = {name: text.strip() for name, text in given.items() if name not in (*_SYNONYMS, *ignored)}
    for synonym, (name, unit) in _SYNONYMS.items():
        if (text := given.get(synonym)) is not None:
            if unit is not None:
                text = str(max(-1, parse_value(synonym, integer(-1), text) * unit))
            properties.setdefault(name, text.strip())
    return properties
