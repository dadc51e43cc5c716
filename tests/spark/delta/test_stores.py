"""What is particular to an object store: its URL, its secrets, and its conditional puts."""

import http.server
import shutil
import threading
import traceback
from pathlib import Path

import pytest

from kafkalite import ConfigError
from pyspark_kafkalite.ingest import IngestError
from pyspark_kafkalite.ingest.target import Target
from tests.spark.delta.s3 import CREDENTIALS, KEY, SECRET
from tests.spark.landed import replace_spark, run_in_turn

on_s3 = pytest.mark.parametrize("lake", ["s3"], indirect=True)


@pytest.mark.parametrize(
    ("to", "options", "cause"),
    [
        ("s3://lake/t", {"format": "parquet"}, "Plain Parquet needs .* --format delta"),
        ("ftp://lake/t", {}, "one of the schemes s3"),
        (f"s3://{KEY}:{SECRET}@lake/t", {}, "Credentials go in the environment"),
        (f"az://lake/t?sig={SECRET}", {}, "Credentials go in the environment"),
        ("s3://", {}, "must be like s3://bucket/path"),
        ("s3://lake/t", {"endpoint": f"http://{KEY}:{SECRET}@127.0.0.1"}, "no credentials in it"),
        ("s3://lake/t", {"endpoint": "127.0.0.1:9000"}, "must be like https://"),
        ("t", {"endpoint": "http://127.0.0.1"}, "not for a directory"),
        ("t", {"format": "iceberg"}, "parquet or delta"),
        ("t", {"format": "parquet", "upsert": True}, "An upsert .* --format delta"),
        ("t", {"format": "parquet", "compact": True}, "Compaction .* --format delta"),
        ("t", {"envelope": "debezium"}, "needs --upsert"),
        ("t", {"partition_by": "month(at)"}, r"date\(FIELD\) or hour\(FIELD\)"),
        ("t", {"partition_by": "date(at)", "partition_by_date": True}, "either"),
    ],
)
def test_options_that_cannot_work_are_refused_with_no_secret_shown(to, options, cause):
    with pytest.raises(ConfigError, match=cause) as error:
        Target.parse(to, **{"format": "delta"} | options)
    assert SECRET not in str(error.value)


def test_a_url_is_the_same_however_it_is_spelt():
    for to in ("s3://lake/a/b", "S3://lake/a/b/", Path("s3://lake/a/b")):
        assert Target.parse(to, format="Delta").location == "s3://lake/a/b"
    assert Target.parse(url := "abfss://lake@account.example/t", format="delta").location == url


@on_s3
def test_tasks_need_no_folder_of_the_drivers_and_show_no_secret(run, lake, monkeypatch):
    def elsewhere(tasks):
        assert SECRET not in repr(tasks)
        shutil.rmtree(folder := tasks[0].staging.folder)
        results = run_in_turn(tasks)
        folder.mkdir()
        return results

    replace_spark(monkeypatch, elsewhere)

    assert run(storage_options=CREDENTIALS | {"max_retries": "2"}).records == len(lake.places()) == 20


@on_s3
def test_credentials_and_the_endpoint_may_come_from_the_environment(run, lake, monkeypatch):
    for name, value in (CREDENTIALS | {"aws_endpoint_url": lake.endpoint, "aws_allow_http": "true"}).items():
        monkeypatch.setenv(name.upper(), value)

    assert run(endpoint=None, storage_options=None).records == len(lake.places()) == 20

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-dummy")
    with pytest.raises(IngestError, match=f"^Cannot ingest to {lake.url}: .*403"):
        run(endpoint=None, storage_options=None)


@pytest.fixture
def open_on(monkeypatch):
    """Opens a table on a server that gives each request this status, and quotes the request."""

    def open_it(status):
        class Handler(http.server.BaseHTTPRequestHandler):
            def answer(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                body = (
                    "<DeleteResult><Deleted><Key>t</Key></Deleted></DeleteResult>"
                    if status == 200
                    else f"Denied: {self.headers}"
                )
                self.send_response(status)
                self.send_header("ETag", '"1"')
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body.encode())

            do_GET = do_PUT = do_POST = do_DELETE = answer

            def log_message(self, *_):
                pass

        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            options = CREDENTIALS | {"aws_session_token": "dummy-token"}
            endpoint = f"http://127.0.0.1:{server.server_port}"
            try:
                with Target.parse(
                    "s3://lake/t", format="delta", endpoint=endpoint, storage_options=options
                ).open():
                    pass
            finally:
                server.shutdown()

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return open_it


def test_a_server_that_ignores_conditional_puts_is_refused(open_on):
    with pytest.raises(ConfigError, match="does not honour conditional puts"):
        open_on(200)


def test_a_servers_error_is_shown_without_the_secrets_that_it_quotes(open_on, capfd):
    with pytest.raises(IngestError, match=r"Denied.*\[hidden\]") as error:
        open_on(403)

    shown = "".join([*traceback.format_exception(error.value), *capfd.readouterr()])
    assert not [secret for secret in (KEY, SECRET, "dummy-token") if secret in shown]
