"""What works, and what is said, without the extras. Here they are hidden; `make test-install` has none."""

import os
import subprocess
import sys

import pytest
import zstandard

HIDDEN = ["numpy", "pandas", "pyarrow", "testcontainers"]
# They are imported only after a check for their extra.
NEED_AN_EXTRA = (
    "kafkalite.cli.demo.spark_job",
    "kafkalite.cli.ingest",
    "kafkalite.cli.produce.csv_file",
    "kafkalite.cli.produce.json_text",
    "kafkalite.cli.produce.rows",
    "kafkalite.client.producer.tables",
    "kafkalite.records.arrow",
    "kafkalite.testing.container",
)


@pytest.fixture
def plain(tmp_path):
    """Every Python that it starts lacks the extras. Of pyspark it has only the jars."""
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({HIDDEN}))")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    def run(*arguments, **options):
        environment = os.environ | {"PYTHONPATH": path}
        return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, **options)

    return run


def test_every_other_module_loads(plain):
    program = f"""
import importlib, pkgutil, sys, kafkalite
sys.modules["pyspark"] = None
for module in pkgutil.walk_packages(kafkalite.__path__, "kafkalite."):
    if not module.name.startswith({NEED_AN_EXTRA}) and not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""
    run = plain("-c", program, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    ("arguments", "given", "extra"),
    [
        (["produce", "--format=csv"], b"id\n1\n", "arrow"),
        (["produce", "--format=parquet"], b"", "arrow"),
        (["produce"], zstandard.compress(b"paid\n"), "arrow"),
        (["ingest", "--to=lake"], b"", "spark"),
    ],
    ids=["csv", "parquet", "zstd", "ingest"],
)
def test_a_command_names_its_extra_in_one_line(plain, shared_cluster, fresh_name, arguments, given, extra):
    run = plain(
        "-m", "kafkalite", *arguments, fresh_name, "--servers", shared_cluster.grpc_servers, input=given
    )

    [line] = run.stderr.decode().splitlines()
    assert run.returncode == 1
    assert line.endswith(f'pip install ".[{extra}]"')


def test_a_client_names_the_extra_and_goes_on(plain, shared_cluster, fresh_name):
    program = """
import sys
from kafkalite import Consumer, Producer
servers, topic = sys.argv[1:]
with Producer(servers) as producer, Consumer(servers) as consumer:
    producer.send(topic, b"paid", partition=0).result()
    consumer.assign([(topic, 0)])
    for call in (lambda: producer.send_arrow(topic, None), consumer.poll_arrow):
        try:
            call()
        except ImportError as error:
            print(error)
    print(consumer.poll(30)[0].value)
"""
    *refusals, value = plain("-c", program, shared_cluster.grpc_servers, fresh_name).stdout.splitlines()

    assert [b"[arrow]" in line for line in refusals] == [True, True]
    assert value == b"b'paid'"


def test_the_demo_audits_with_the_native_consumer_and_says_how_to_get_spark(plain):
    run = plain("-m", "kafkalite", "demo", text=True)

    assert run.returncode == 0, run.stderr
    assert "[spark]" in run.stdout
    assert "PASSED" in run.stdout
