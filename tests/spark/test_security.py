import pickle

import pytest

from kafkalite import Cluster, ConfigError, KafkaSecurity
from pyspark_kafkalite.ingest import ingest
from pyspark_kafkalite.options import ReadOptions
from pyspark_kafkalite.tables import table_schema

READ = {"servers": "host:1", "subscribe": "orders"}


@pytest.mark.long
def test_spark_writes_reads_and_ingests_with_a_password_that_no_plan_shows(spark, tmp_path):
    users, config = {"etl": "hunter2-hunter2"}, {"ssl.client.auth": "required"}
    with Cluster(1, security="SASL_SSL", users=users, config=config) as cluster:
        options = cluster.access().spark
        rows = spark.range(5, numPartitions=1).selectExpr("string(id) as value")
        rows.write.format("kafkalite").options(**options, topic="orders").mode("append").save()
        read = spark.read.format("kafkalite").options(**options, subscribe="orders").load()
        assert [bytes(row.value) for row in read.collect()] == [b"%d" % number for number in range(5)]
        assert "hunter2" not in read._jdf.queryExecution().toString()
        assert b"hunter2" not in pickle.dumps(ReadOptions.parse(options | {"subscribe": "orders"}))
        ingest(
            "orders", tmp_path / "out", servers=cluster.grpc_servers, security=cluster.security, spark=spark
        )
    assert spark.read.parquet(str(tmp_path / "out")).count() == 5


def test_a_jaas_password_gets_in_at_either_kind_of_address_and_no_plan_shows_it(spark):
    with Cluster(1, security="SASL_SSL", users={"etl": 'hunter2 "\\;'}) as cluster:
        cluster.produce("orders", ["paid"])
        options = {f"kafka.{name}": text for name, text in cluster.access().java.items()}
        for servers in cluster.bootstrap_servers, cluster.grpc_servers:
            options["kafka.bootstrap.servers"] = servers
            read = spark.read.format("kafkalite").options(**options, subscribe="orders").load()
            assert [bytes(row.value) for row in read.collect()] == [b"paid"]
            assert "hunter2" not in read._jdf.queryExecution().toString()


@pytest.mark.parametrize("name", ["kafka.sasl.jaas.config", "kafka.ssl.key.password", "password"])
def test_a_table_refuses_an_option_that_holds_a_secret_unquoted(name):
    with pytest.raises(ConfigError, match="passwordFile") as raised:
        table_schema({f"option.{each}": text for each, text in (READ | {name: "hunter2"}).items()})
    assert "hunter2" not in str(raised.value)


def test_jaas_is_read_as_java_reads_it():
    jaas = """kafkashaded.org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule REQUIRED
        clientId='shop' clientSecret = "a \\"b\\";c" scope=orders extension_logicalCluster="lkc-1" ;"""
    options = {
        "kafka.sasl.jaas.config": jaas,
        "kafka.sasl.oauthbearer.token.endpoint.url": "https://id/token",
    }
    assert ReadOptions.parse(READ | options).consumer_settings["security"] == KafkaSecurity(
        token_url="https://id/token",
        oauth_client_id="shop",
        oauth_client_secret='a "b";c',
        oauth_scope="orders",
        extensions=(("logicalCluster", "lkc-1"),),
    )


def test_the_protocol_must_agree_with_the_other_options():
    def settings(protocol, **more):
        return ReadOptions.parse(READ | {"kafka.security.protocol": protocol} | more).consumer_settings

    assert settings("PLAINTEXT") == {}
    assert settings("SSL") == {"security": KafkaSecurity(tls=True)}
    with pytest.raises(ConfigError, match="username and passwordFile"):
        settings("SASL_SSL")
    with pytest.raises(ConfigError, match="no certificates"):
        settings("PLAINTEXT", **{"kafka.ssl.truststore.location": "ca.pem"})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kafka.sasl.jaas.config": "com.sun.Krb5LoginModule required;"}, "no Java runs here"),
        ({"kafka.sasl.jaas.config": 'PlainLoginModule required password="a'}, "must be like"),
        ({"kafka.sasl.jaas.config": "ScramLoginModule required tokenauth=true;"}, "sets tokenauth"),
        ({"kafka.sasl.login.callback.handler.class": "com.example.Tokens"}, "give tokenFile"),
        ({"kafka.sasl.mechanism": "PLAIN", "tokenFile": "token"}, "A token goes with"),
        ({"kafka.ssl.cipher.suites": "TLS_AES_256_GCM_SHA384"}, "would not be enforced"),
        ({"kafka.sasl.kerberos.service.name": "kafka"}, "would not be enforced"),
        ({"kafka.ssl.enabled.protocols": "TLSv1.3"}, "must be tlsv1.2,tlsv1.3"),
        ({"kafka.sasl.mechanism": "GSSAPI"}, "must be plain"),
        ({"kafka.security_protocol": "SSL"}, "the nearest is 'kafka.security.protocol'"),
    ],
)
def test_an_option_that_guards_access_is_not_ignored(options, cause):
    with pytest.raises(ConfigError, match=cause):
        ReadOptions.parse(READ | options)


def test_options_that_ask_for_what_the_client_does_anyway_are_taken():
    options = {
        "kafka.security.protocol": "SASL_SSL",
        "kafka.sasl.mechanism": "SCRAM-SHA-512",
        "kafka.ssl.endpoint.identification.algorithm": "HTTPS",
        "username": "a",
        "passwordFile": "b",
    }
    assert ReadOptions.parse(READ | options).consumer_settings["security"].uses_tls
