import contextlib

import confluent_kafka
import trustme

from tests.listeners.kafka.client import Client
from tests.support import stock
from tests.support.waiting import eventually

# The second has all that SCRAM, JAAS and properties files must escape, and what SASLprep would change.
USERS = {"alice": "alice-s3cret", "b,o=b": 'p "a\\ss=:#é\ufb01'}
ALICE = b"\0alice\0" + USERS["alice"].encode()


def round_trip(settings, topic, values):
    stock.write(confluent_kafka.Producer(settings | {"enable.idempotence": True}), topic, values)
    reading = {"group.id": topic, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 20}
    with contextlib.closing(confluent_kafka.Consumer(settings | reading)) as consumer:
        consumer.subscribe([topic])
        assert stock.take(consumer, len(values)) == values


def first_error(settings):
    errors = []
    producer = confluent_kafka.Producer(settings | {"error_cb": errors.append, "log_level": 0})
    producer.produce("never", b"")
    eventually(lambda: producer.poll(0.02) is None or errors)
    producer.purge()
    return errors[0]


def logged_in(cluster, token=ALICE):
    client = Client(cluster.broker(0).kafka_address)
    if ca_file := cluster.security.ca_file:
        client.start_tls(ca_file)
    assert client.ask("SaslHandshake", mechanism="PLAIN").error_code == 0
    assert client.ask("SaslAuthenticate", auth_bytes=token).error_code == 0
    return client


def strangers_files(directory):
    """Another authority, and a client's certificate from it."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := directory / "other-ca.pem")
    issued = authority.issue_cert("client.invalid").private_key_and_cert_chain_pem
    issued.write_to_path(certificate := directory / "other-client.pem")
    return str(ca), str(certificate)


def logs_of(cluster):
    return "".join(broker.log_file.read_text() for broker in cluster.brokers)
