"""The Java client and kcat on a cluster that demands both a certificate and a password."""

import subprocess

import javaproperties
import pytest

from kafkalite import Cluster
from kafkalite.cluster.security import Access
from tests.apache import KAFKA_VERSION, LOGGING
from tests.listeners.auth.parts import USERS, strangers_files
from tests.system.interop.clients import DRIVERS
from tests.system.interop.toolchains import java_source, require


@pytest.fixture(scope="module")
def access():
    with Cluster(1, security="SASL_SSL", users=USERS, config={"ssl.client.auth": "required"}) as cluster:
        yield cluster.access("b,o=b")


def test_java_gets_in_by_each_mechanism_and_is_told_why_when_it_cannot(access, tmp_path):
    def by(mechanism):
        return Access(access.bootstrap_servers, "", access.protocol, mechanism, access.security).java

    wrong = access.java["sasl.jaas.config"].replace('password="', 'password="x')
    cases = [
        (access.java, "500000"),
        (by("PLAIN") | {"ssl.protocol": "TLSv1.2"}, "500000"),
        (by("SCRAM-SHA-256"), "500000"),
        (access.java | {"sasl.jaas.config": wrong}, "SaslAuthenticationException"),
        (
            access.java | {"ssl.truststore.location": strangers_files(tmp_path)[0]},
            "SslAuthenticationException",
        ),
        ({k: v for k, v in access.java.items() if "keystore" not in k}, "SslAuthenticationException"),
    ]
    files = [tmp_path / f"{number}.properties" for number in range(len(cases))]
    for file, (settings, _) in zip(files, cases, strict=True):
        file.write_text(javaproperties.dumps(settings))
    java = java_source(DRIVERS / "Secured.java", f"org.apache.kafka:kafka-clients:{KAFKA_VERSION}", LOGGING)
    ran = subprocess.run([*java, *files], capture_output=True, text=True)
    assert ran.stdout.split() == [outcome for _, outcome in cases], ran.stderr


def test_kcat_gets_in(access, tmp_path):
    require("kcat")
    (settings := tmp_path / "kcat.conf").write_text(
        "".join(f"{k}={v}\n" for k, v in access.confluent.items())
    )
    kcat = ["kcat", "-F", settings, "-t", "notes"]
    subprocess.run([*kcat, "-P"], input=b"one\n", check=True, timeout=60)
    assert subprocess.check_output([*kcat, "-C", "-c", "1"], timeout=60) == b"one\n"
