"""The Spark source and the clients beneath it, against the newest Apache Kafka and against 2.8."""

import base64
import json
import subprocess
import time
from types import SimpleNamespace

import confluent_kafka
import pyarrow as pa
import pytest
import trustme
from confluent_kafka import admin as stock
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12
from pyspark.sql.types import StructType

from kafkalite import (
    Admin,
    AuthenticationError,
    AuthorizationError,
    ConfigError,
    Consumer,
    KafkaSecurity,
    Security,
    UnknownTopicError,
)
from pyspark_kafkalite.actions import Actions, Share
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.ranges import DataLossError
from pyspark_kafkalite.sink.options import WriteOptions
from pyspark_kafkalite.sink.task import send_at_once
from tests.apache import ApacheKafka, require_maven
from tests.spark.tasks import Query, offsets_in, read_offsets, reader_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.long

MODULES = "org.apache.kafka.common.security"
SESSION_S = 1
LISTENERS = {"SASL": "SASL_SSL", "MUTUAL": "SSL"}
CONFIG = {
    "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
    "listener.name.sasl.plain.sasl.jaas.config": f"{MODULES}.plain.PlainLoginModule required "
    'user_plain="secret" user_stranger="secret";',
    "listener.name.sasl.scram-sha-256.sasl.jaas.config": f"{MODULES}.scram.ScramLoginModule required;",
    "listener.name.sasl.scram-sha-512.sasl.jaas.config": f"{MODULES}.scram.ScramLoginModule required;",
    "listener.name.sasl.oauthbearer.sasl.jaas.config": f"{MODULES}.oauthbearer.OAuthBearerLoginModule "
    'required unsecuredLoginStringClaim_sub="broker";',
    "listener.name.mutual.ssl.client.auth": "required",
    "ssl.keystore.type": "PEM",
    "ssl.truststore.type": "PEM",
    "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]*).*$/$1/",
    "super.users": "User:ANONYMOUS",
    "connections.max.reauth.ms": str(1000 * SESSION_S),
    "connection.failed.authentication.delay.ms": "0",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "log.cleaner.backoff.ms": "100",
    "log.cleaner.dedupe.buffer.size": str(4 << 20),
    "auto.create.topics.enable": "true",
    "quota.window.num": "2",
}
NEWEST = {"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer"}
OLDEST = {
    "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
    "inter.broker.protocol.version": "2.7",  # so that its topics have no ids
    "zookeeper.session.timeout.ms": "4000",
}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """One authority, and a client's certificate in each form that Java takes."""
    folder, authority = tmp_path_factory.mktemp("stores"), trustme.CA()
    client = authority.issue_cert("client", common_name="client")
    files = SimpleNamespace(
        authority=authority,
        client=client,
        **{name: folder / name for name in ("ca", "pem", "p12", "jks", "ca_jks")},
    )
    authority.cert_pem.write_to_path(files.ca)
    client.private_key_and_cert_chain_pem.write_to_path(files.pem)
    key = serialization.load_pem_private_key(client.private_key_pem.bytes(), None)
    certificate = x509.load_pem_x509_certificate(client.cert_chain_pems[0].bytes())
    sealed = serialization.BestAvailableEncryption(b"of-store")
    files.p12.write_bytes(pkcs12.serialize_key_and_certificates(b"own", key, certificate, None, sealed))
    for arguments in (
        f"-importcert -file {files.ca} -keystore {files.ca_jks} -storetype JKS -storepass of-store",
        f"-importkeystore -srckeystore {files.p12} -srcstorepass of-store -srcalias own "
        f"-destkeystore {files.jks} -deststoretype JKS -deststorepass of-store -destkeypass of-the-key",
    ):
        subprocess.run(["keytool", *arguments.split(), "-noprompt"], check=True, capture_output=True)
    return files


@pytest.fixture(scope="module")
def newest(stores):
    yield from running(stores, is_oldest=False)


@pytest.fixture(scope="module")
def oldest(stores):
    yield from running(stores, is_oldest=True)


@pytest.fixture(scope="module", params=["newest", "oldest"])
def kafka(request):
    return request.getfixturevalue(request.param)


def running(stores, is_oldest):
    require_maven()
    own = stores.authority.issue_cert("127.0.0.1")
    key = serialization.load_pem_private_key(own.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    config = CONFIG | (OLDEST if is_oldest else NEWEST)
    config["ssl.keystore.key"] = key.decode()
    config["ssl.keystore.certificate.chain"] = own.cert_chain_pems[0].bytes().decode()
    config["ssl.truststore.certificates"] = stores.ca.read_text()
    with ApacheKafka(1, config, "256M", listeners=LISTENERS, is_oldest=is_oldest, is_quick=True) as kafka:
        kafka.grpc_servers = kafka.bootstrap_servers  # what the helpers of tests/spark give as `servers`
        yield kafka


def done(futures):
    return [future.result(60) for future in futures.values()]


def create(kafka, topic, partitions=1, config=None):
    done(kafka.admin.create_topics([stock.NewTopic(topic, partitions, config=config or {})]))
    kafka.leader(topic, partitions - 1)
    return topic


def producer_of(kafka, **settings):
    named = {name.replace("_", "."): value for name, value in settings.items()}
    return confluent_kafka.Producer(kafka.client_settings | {"log_level": 0, "retry.backoff.ms": 10} | named)


def write(producer, topic, values, partition=0, **fields):
    for value in values:
        producer.produce(topic, value, partition=partition, **fields)
    assert not producer.flush(60)


def rows_of(kafka, **options):
    reader = reader_of(kafka, **options)
    return [row for task in reader.partitions() for batch in reader.read(task) for row in batch.to_pylist()]


def values_of(kafka, **options):
    return [row["value"] for row in rows_of(kafka, **options)]


def test_every_codec_is_read_whole_through_fetches_that_end_inside_a_batch(kafka, fresh_name):
    topic, written = create(kafka, fresh_name, partitions=2), []
    for codec in "none", "gzip", "snappy", "lz4", "zstd":
        values = [b"%s %d " % (codec.encode(), number) * 9 for number in range(400)]
        producer = producer_of(kafka, compression_type=codec, batch_num_messages=30)
        write(producer, topic, values, key=b"k", headers={"h": b"v"}, timestamp=len(written) + 1)
        written += values
    rows = rows_of(
        kafka, subscribe=topic, includeHeaders=True, minPartitions=3, **{"kafka.fetch.max.bytes": 5000}
    )
    assert [(row["offset"], row["value"]) for row in rows] == list(enumerate(written))
    assert (rows[-1]["key"], rows[-1]["headers"]) == (b"k", [{"key": "h", "value": b"v"}])
    assert values_of(kafka, assign={topic: [0]}, startingTimestamp=2, endingTimestamp=402) == written[400:800]
    assert (
        values_of(kafka, subscribePattern=f"^{topic}$", startingOffsets={topic: {0: 1999, 1: 0}})
        == written[-1:]
    )


@pytest.mark.parametrize("fetch_bytes", [1, 1 << 20])
def test_only_committed_records_are_read_up_to_the_oldest_open_transaction(kafka, fresh_name, fetch_bytes):
    topic = create(kafka, fresh_name)
    first, second = (producer_of(kafka, transactional_id=f"{topic}-{number}") for number in range(2))
    for producer in first, second:
        producer.init_transactions(60)
    for turn, (aborting, committing) in enumerate([(first, second), (second, first), (first, second)]):
        for producer in aborting, committing:
            producer.begin_transaction()
        for _ in range(2):
            write(aborting, topic, [b"aborted"])
            write(committing, topic, [b"%d" % turn])
        aborting.abort_transaction(60)
        committing.commit_transaction(60)
    first.begin_transaction()
    write(first, topic, [b"open"])
    options = {"subscribe": topic, "kafka.fetch.max.bytes": fetch_bytes}
    everything = options | {"kafka.isolation.level": "read_uncommitted"}
    eventually(lambda: len(values_of(kafka, **options)) >= 6)  # markers follow the commit's answer
    assert values_of(kafka, **options) == [b"0", b"0", b"1", b"1", b"2", b"2"]
    assert values_of(kafka, **options, maxRecordsPerPartition=1) == [b"0", b"0", b"1", b"1", b"2", b"2"]
    assert len(values_of(kafka, **everything)) == 13
    first.abort_transaction(60)


def test_a_read_passes_the_gaps_that_compaction_leaves(kafka, fresh_name):
    config = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    topic, producer = create(kafka, fresh_name, config=config), producer_of(kafka)
    for turn, key in enumerate([b"a", b"b", b"a", b"c"]):
        write(producer, topic, [b"%d" % number for number in range(5)], key=key, timestamp=1000 * (turn + 1))
    eventually(lambda: read_offsets(kafka, subscribe=topic)[0][:3] == [9, 14, 15], timeout=60)
    assert read_offsets(kafka, subscribe=topic, maxRecordsPerPartition=3, endingOffsets={topic: {0: 13}}) == {
        0: [9]
    }


@pytest.mark.parametrize("version", ["0.9.0", "0.10.2"])
def test_messages_in_the_formats_before_0_11_are_read(oldest, fresh_name, version):
    kafka = oldest  # 4.0 writes them no more
    topic, written = create(kafka, fresh_name, config={"message.format.version": version}), []
    for codec in "none", "gzip", "snappy", "lz4", "none":
        written += (values := [None, *(b"%s %d" % (codec.encode(), number) * 5 for number in range(40))])
        write(producer_of(kafka, compression_type=codec, linger_ms=50), topic, values, key=b"k", timestamp=7)
    assert values_of(kafka, subscribe=topic, minPartitions=7) == written
    stream = Query(kafka, subscribe=topic, startingOffsets="earliest")
    assert stream.run() == {(topic, 0): list(range(len(written)))}

    resource = stock.ConfigResource("topic", topic, {"message.format.version": "2.7"})
    done(kafka.admin.alter_configs([resource]))
    write(producer_of(kafka), topic, [b"new"], key=b"k", timestamp=7)
    rows = rows_of(kafka, subscribe=topic, **{"kafka.fetch.max.bytes": 700})
    assert [row["value"] for row in rows] == [*written, b"new"]
    assert {(row["key"], row["timestamp"].timestamp()) for row in rows[:-1]} == {
        (b"k", -0.001 if version == "0.9.0" else 0.007)
    }
    assert stream.run() == {(topic, 0): [len(written)]}


def test_a_stream_resumes_publishes_its_progress_and_notices_deleted_records(kafka, fresh_name):
    topic, producer = create(kafka, fresh_name), producer_of(kafka)
    options = {"subscribe": topic, "startingOffsets": "earliest", "progressGroup": topic}
    write(producer, topic, [b"v"] * 3)
    stream = Query(kafka, **options)
    assert stream.run() == {(topic, 0): [0, 1, 2]}
    write(producer, topic, [b"v"] * 2)
    stream = Query(kafka, stream.checkpoint, **options)
    assert stream.run() == {(topic, 0): [3, 4]}
    with Admin(kafka.bootstrap_servers) as admin:
        assert admin.group_offsets(topic) == {(topic, 0): 3}
    write(producer, topic, [b"v"] * 2)
    done(kafka.admin.delete_records([confluent_kafka.TopicPartition(topic, 0, 6)]))
    with pytest.raises(DataLossError, match="Offsets 5 to 5"):
        stream.run()


def test_executors_share_an_actions_offsets_through_a_group(kafka, fresh_name):
    topic, producer = create(kafka, fresh_name), producer_of(kafka)
    actions = Actions(ReadOptions.parse({"servers": kafka.bootstrap_servers, "subscribe": topic}))

    def end_in(action):
        task = SimpleNamespace(getLocalProperty=lambda _: action)
        return [each.end for each in actions.ranges_of(Share((topic, 0)), task)]

    write(producer, topic, [b"v"] * 3)
    assert end_in("1") == [3]
    write(producer, topic, [b"v"])
    assert (end_in("1"), end_in("2")) == ([3], [4])


def test_a_missing_topic_is_not_made_by_asking_for_it(kafka):
    with pytest.raises(UnknownTopicError, match="no topic 'misspelt'"):
        read_offsets(kafka, subscribe="misspelt")
    assert "misspelt" not in kafka.admin.list_topics(timeout=30).topics


def test_a_write_is_refused_with_a_pointer_to_sparks_connector(kafka, fresh_name):
    given = {"servers": kafka.bootstrap_servers, "topic": create(kafka, fresh_name), "transactional": "false"}
    options = WriteOptions.parse(given, StructType().add("value", "string"))
    with pytest.raises(ConfigError, match=r'Spark.s own connector: format\("kafka"\)'):
        send_at_once(options, iter([pa.record_batch({"value": ["v"]})]))
    with (
        Consumer(kafka.bootstrap_servers, group_id="g") as consumer,
        pytest.raises(ConfigError, match="JoinGroup"),
    ):
        consumer.subscribe(fresh_name)
        consumer.poll(30)


@pytest.fixture(scope="module")
def guarded(kafka, stores):
    """A topic that each user may read, who may do nothing else. The stranger may not even do that."""
    topic = create(kafka, "guarded")
    write(producer_of(kafka), topic, [b"for users"])
    scram = stock.ScramCredentialInfo(stock.ScramMechanism.SCRAM_SHA_256, 4096)
    done(
        kafka.admin.alter_user_scram_credentials(
            [stock.UserScramCredentialUpsertion("scram", scram, "s²".encode())]
        )
    )
    users = "plain", "scram", "bearer", "client"
    done(kafka.admin.create_acls([may_read(topic, user) for user in users]))
    eventually(lambda: len(kafka.admin.describe_acls(ANY_ACL).result(60)) == len(users))
    return topic


def may_read(topic, user):
    return stock.AclBinding("topic", topic, "literal", f"User:{user}", "*", "read", "allow")


ANY_ACL = stock.AclBindingFilter("any", None, "any", None, None, "any", "any")


def unsigned_token(user):
    parts = {"alg": "none"}, {"sub": user, "iat": int(time.time()), "exp": int(time.time()) + 600}
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
    )


def login(kafka, stores, mechanism, module, user, password):
    return {
        "servers": kafka.servers("SASL"),
        "kafka.security.protocol": "SASL_SSL",
        "kafka.sasl.mechanism": mechanism,
        "kafka.sasl.jaas.config": f'{MODULES}.{module} required username="{user}" password="{password}";',
        "kafka.ssl.truststore.location": str(stores.ca_jks),
        "kafka.ssl.truststore.password": "of-store",
    }


def test_a_jobs_own_options_log_in_with_each_mechanism(kafka, stores, guarded, tmp_path):
    plain = login(kafka, stores, "PLAIN", "plain.PlainLoginModule", "plain", "secret")
    scram = login(kafka, stores, "SCRAM-SHA-256", "scram.ScramLoginModule", "scram", "s²")
    (tmp_path / "token").write_text(unsigned_token("bearer"))
    bearer = plain | {
        "kafka.sasl.mechanism": "OAUTHBEARER",
        "kafka.sasl.jaas.config": f"{MODULES}.oauthbearer.OAuthBearerLoginModule required;",
        "kafka.sasl.oauthbearer.token.endpoint.url": (tmp_path / "token").as_uri(),
    }
    for options in plain, scram, bearer:
        assert values_of(kafka, subscribe=guarded, **options) == [b"for users"]


@pytest.mark.parametrize("form", ["pem", "p12", "jks", "text"])
def test_a_client_certificate_is_taken_from_each_kind_of_store(kafka, stores, guarded, form):
    options = {
        "security.protocol": "SSL",
        "ssl.truststore.certificates": stores.ca.read_text().replace("\n", " "),
    }
    if form == "text":
        options["ssl.keystore.key"] = stores.client.private_key_pem.bytes().decode()
        options["ssl.keystore.certificate.chain"] = stores.client.cert_chain_pems[0].bytes().decode()
    else:
        options |= {"ssl.keystore.location": str(getattr(stores, form)), "ssl.keystore.password": "of-store"}
        options |= {"ssl.key.password": "of-the-key"}
    named = {f"kafka.{name}": text for name, text in options.items()}
    assert values_of(kafka, servers=kafka.servers("MUTUAL"), subscribe=guarded, **named) == [b"for users"]


def test_a_password_finds_its_mechanism_and_a_reader_outlives_its_session(kafka, stores, guarded):
    for user, password in ("scram", "s²"), ("plain", "secret"):
        security = Security(username=user, password=password, ca_file=stores.ca)
        with Consumer(kafka.servers("SASL"), security=security, retry_timeout_ms=10_000) as consumer:
            consumer.assign([(guarded, 0)])
            assert [record.value for record in consumer.poll(30)] == [b"for users"]
            assert consumer.poll(1.2 * SESSION_S * (user == "scram")) == []
            consumer.seek((guarded, 0), 0)
            assert len(consumer.poll(30)) == 1


def test_each_refusal_names_its_cause(kafka, stores, guarded):
    def refusal(listener, kind=AuthenticationError, **fields):
        with Admin(kafka.servers(listener), security=KafkaSecurity(**fields), timeout=20) as admin:
            with pytest.raises(kind) as raised:
                admin.describe_topic(guarded)
            return str(raised.value)

    trust, plain = {"ca_file": stores.ca}, {"username": "plain", "password": "secret"}
    assert "refused the login" in refusal("SASL", **trust, username="plain", password="wrong")
    assert "refused the token" in refusal("SASL", **trust, token="not.a.token")
    assert "demands a SASL login" in refusal("SASL", **trust)
    assert "speaks TLS" in refusal("SASL", **plain)
    assert "is not trusted" in refusal("SASL", tls=True, **plain)
    assert "does not speak TLS" in refusal("CLIENT", **trust)
    assert "does not use SASL" in refusal("CLIENT", **plain)
    assert "client certificate" in refusal("MUTUAL", **trust)
    assert "ACL for Read" in refusal(
        "SASL", AuthorizationError, **trust, username="stranger", password="secret"
    )
    with pytest.raises(ConfigError, match="key's password is wrong"):
        Admin(
            "localhost:1", security=KafkaSecurity(certificate_file=stores.jks, keystore_password="of-store")
        )


def test_a_stream_goes_on_when_an_upgrade_gives_its_topic_an_id_and_then_knows_it_by_that(kafka, fresh_name):
    """The last to use `kafka`, whose broker it restarts."""
    topic = create(kafka, fresh_name)
    write(producer_of(kafka), topic, [b"old"] * 2)
    stream = Query(kafka, subscribe=topic, startingOffsets="earliest")
    first_end = stream.plan()
    if kafka.is_oldest:
        assert first_end["topics"][topic]["id"] == ""
        kafka.stop(0)
        kafka.config["inter.broker.protocol.version"] = "2.8"
        kafka.start(0)
    assert stream.run(first_end) == {(topic, 0): [0, 1]}
    write(producer_of(kafka), topic, [b"old"])
    assert stream.run() == {(topic, 0): [2]}

    reader = reader_of(kafka, subscribe=topic)
    [task] = reader.partitions()
    with Consumer(kafka.bootstrap_servers, metadata_max_age_ms=600_000) as consumer:
        consumer.assign([(topic, 0)])
        consumer.seek((topic, 0), 0, end_offset=3)
        eventually(consumer.poll)
        done(kafka.admin.delete_topics([topic]))
        eventually(lambda: topic not in kafka.admin.list_topics(timeout=30).topics)
        eventually(lambda: kafka.admin.create_topics([stock.NewTopic(topic, 1)])[topic].exception(60) is None)
        write(producer_of(kafka), topic, [b"new"] * 5)
        consumer.seek((topic, 0), 0)
        with pytest.raises(UnknownTopicError, match="made again"):
            consumer.poll(30)
    with pytest.raises(DataLossError, match="deleted"):
        offsets_in(reader.read(task))
    with pytest.raises(DataLossError, match="made again"):
        stream.run()
