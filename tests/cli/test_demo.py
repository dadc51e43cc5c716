import contextlib
import os
import re
import signal
import subprocess

import psutil
import pyarrow as pa
import pytest
from pyarrow import parquet

from kafkalite import KafkaliteError
from kafkalite.cli import app
from kafkalite.cli.demo.audit import audit
from kafkalite.cli.demo.landing import Landing
from kafkalite.cli.demo.orders import Event
from tests.cli.commands import have_ended
from tests.waiting import eventually

SENT = [Event(b"a", b"created"), Event(b"b", b"created"), Event(b"a", b"paid")]


@pytest.fixture
def start_demo(kafkalite, tmp_path):
    """Whatever it leaves in its working or temporary directory shows in `scratch`."""
    (scratch := tmp_path / "scratch dir").mkdir()
    return lambda: (kafkalite("demo", cwd=scratch, env=os.environ | {"TMPDIR": str(scratch)}), scratch)


def write_parquet(directory, rows):
    columns = dict(zip(["key", "value", "partition", "offset"], zip(*rows, strict=True), strict=True))
    parquet.write_table(pa.table(columns), directory / "part-0.parquet")
    return directory


@pytest.mark.timeout(360)
def test_the_demo_passes_quietly_on_loopback_and_leaves_nothing(start_demo):
    demo, scratch = start_demo()
    processes, hosts = set(), set()
    while demo.process.poll() is None:
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(demo.process.pid)
            processes.update(children := parent.children(recursive=True))
            hosts.update(c.laddr.ip for p in children for c in p.net_connections() if c.status == "LISTEN")
        with contextlib.suppress(subprocess.TimeoutExpired):
            demo.process.wait(0.5)

    assert (demo.wait(), demo.err) == (0, "")
    *story, _, verdict = demo.out.splitlines()
    assert all(re.match(r" *\d+\.\d s  \w", line) for line in story)
    assert re.search(r"Failover took [\d,]+ ms", demo.out)
    assert verdict.startswith("PASSED")
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
    assert eventually(lambda: have_ended(processes))
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_demo_leaves_nothing(start_demo, number, code):
    demo, scratch = start_demo()
    demo.await_text("Spark reads")
    processes = psutil.Process(demo.process.pid).children(recursive=True)

    assert demo.end_with(number) == code
    assert eventually(lambda: have_ended(processes))
    assert not list(scratch.iterdir())
    assert demo.err == ""


def test_the_demo_fails_if_the_parquet_lacks_events(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(Landing, "run", lambda _: tmp_path)

    with pytest.raises(SystemExit, match="1"):
        app(["demo"])
    assert "FAILED: 20,000 missing" in capsys.readouterr().out


def test_a_spark_that_cannot_start_is_reported_with_its_reason(monkeypatch, tmp_path, free_port):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))

    with (
        Landing(f"127.0.0.1:{free_port()}", tmp_path / "spark") as landing,
        pytest.raises(KafkaliteError, match=r"Spark failed:\n.*bin/java: No such file"),
    ):
        landing.run()


def test_the_audit_goes_by_offsets_and_not_by_the_order_of_rows(tmp_path):
    rows = [(*SENT[2], 0, 5), (*SENT[1], 1, 0), (*SENT[0], 0, 4)]

    assert audit(SENT, write_parquet(tmp_path, rows)).passed


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ([(*SENT[0], 0, 0), (*SENT[1], 0, 1)], "1 missing"),
        ([(*event, 0, offset) for offset, event in enumerate([*SENT, SENT[1]])], "1 repeated"),
        ([(*event, 0, offset) for offset, event in enumerate([*SENT, (b"c", b"paid")])], "1 never sent"),
        ([(*event, 0, offset) for offset, event in enumerate(reversed(SENT))], "1 keys out of order"),
        ([(*event, offset, offset) for offset, event in enumerate(SENT)], "1 keys out of order"),
    ],
)
def test_the_audit_finds_each_kind_of_fault(tmp_path, rows, fault):
    findings = audit(SENT, write_parquet(tmp_path, rows))

    assert not findings.passed
    assert findings.verdict.startswith("FAILED")
    assert fault in findings.verdict
