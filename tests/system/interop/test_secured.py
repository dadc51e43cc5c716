"""The Java client and kcat on a cluster that demands both a certificate and a password."""

import contextlib
import subprocess
from dataclasses import replace

import javaproperties
import pytest

from kafkalite import Admin, AuthenticationError, Cluster
from tests.apache import KAFKA_VERSION, LOGGING
from tests.apache.jars import KAFKA
from tests.listeners.auth.parts import USERS, strangers_files
from tests.system.interop.clients import DRIVERS, GSON
from tests.system.interop.drivers.process import DriverProcess
from tests.system.interop.toolchains import java_source, require

JACKSON = "com.fasterxml.jackson.core:jackson-databind:2.21.7"  # Java reads its tokens with it


@pytest.fixture(scope="module")
def secured():
    mechanisms = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER"
    config = {
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": mechanisms,
        "sasl.users.admin": "b,o=b",
    }
    with Cluster(1, security="SASL_SSL", users=USERS, config=config) as cluster:
        yield cluster


@pytest.fixture
def access(secured):
    return secured.access("b,o=b")


def test_java_gets_in_by_each_mechanism_and_is_told_why_when_it_cannot(secured, access, tmp_path):
    def by(mechanism):
        return secured.access("b,o=b", mechanism=mechanism).java

    wrong = access.java["sasl.jaas.config"].replace('password="', 'password="x')
    bearer = secured.access("b,o=b", mechanism="OAUTHBEARER", token_lifetime_s=5)
    cases = [
        (access.java, "500000"),
        (by("PLAIN") | {"ssl.protocol": "TLSv1.2"}, "500000"),
        (by("SCRAM-SHA-256"), "500000"),
        (bearer.java | {"reauthentications": "2"}, "500000"),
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
    java = java_source(
        DRIVERS / "Secured.java", f"org.apache.kafka:kafka-clients:{KAFKA_VERSION}", JACKSON, LOGGING
    )
    ran = subprocess.run([java[0], *bearer.java_options, *java[1:], *files], capture_output=True, text=True)
    assert ran.stdout.split() == [outcome for _, outcome in cases], ran.stderr


def test_kafka_configs_adds_describes_and_deletes_a_user(secured, access, tmp_path):
    (settings := tmp_path / "admin.properties").write_text(javaproperties.dumps(access.java))
    common = ["--bootstrap-server", access.bootstrap_servers, "--command-config", str(settings)]

    def log_in():
        security = replace(access.security, username="carol", password="s3cret", password_file=None)
        with Admin(access.grpc_servers, security=security) as admin:
            return admin.principal()

    with contextlib.closing(DriverProcess(java_source(DRIVERS / "Tools.java", *KAFKA, GSON))) as tools:

        def configs(line):
            arguments = [*common, "--entity-type", "users", *line.split()]
            status, printed = tools.run(tool="ConfigCommand", arguments=arguments, stdin="")
            assert status == 0, printed
            return printed

        configs("--entity-name carol --alter --add-config SCRAM-SHA-512=[iterations=8192,password=s3cret]")
        assert log_in() == "User:carol"
        for which in ("--entity-name carol", ""):
            described = configs(f"--describe {which}")
            assert "SCRAM-SHA-512=iterations=8192" in described
            assert "salt" not in described
        configs("--entity-name carol --alter --delete-config SCRAM-SHA-512")
    with pytest.raises(AuthenticationError):
        log_in()


def test_kcat_gets_in(access, tmp_path):
    require("kcat")
    (settings := tmp_path / "kcat.conf").write_text(
        "".join(f"{k}={v}\n" for k, v in access.confluent.items())
    )
    kcat = ["kcat", "-F", settings, "-t", "notes"]
    subprocess.run([*kcat, "-P"], input=b"one\n", check=True, timeout=60)
    assert subprocess.check_output([*kcat, "-C", "-c", "1"], timeout=60) == b"one\n"
