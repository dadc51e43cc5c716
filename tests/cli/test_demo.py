import contextlib
import os
import re
import select
import signal
import subprocess
import sys
import termios

import psutil
import pyarrow as pa
import pytest
from pyarrow import parquet

from kafkalite import KafkaliteError
from kafkalite.cli import app
from kafkalite.cli.demo import SCENARIOS, acks_1
from kafkalite.cli.demo.audit import audit, nothing_lost, parquet_rows
from kafkalite.cli.demo.landing import Landing
from kafkalite.cli.demo.orders import OrderEvent
from kafkalite.cli.demo.screen import Screen
from tests.cli.commands import KAFKALITE, have_ended
from tests.support.waiting import eventually

SENT = [OrderEvent(b"a", b"created"), OrderEvent(b"b", b"created"), OrderEvent(b"a", b"paid")]


@pytest.fixture
def start_demo(kafkalite, tmp_path):
    """Whatever it leaves in its working or temporary directory shows in `scratch`."""
    (scratch := tmp_path / "scratch dir").mkdir()
    return lambda *arguments: (
        kafkalite("demo", *arguments, cwd=scratch, env=os.environ | {"TMPDIR": str(scratch)}),
        scratch,
    )


def through_parquet(directory, rows):
    columns = dict(zip(["key", "value", "partition", "offset"], zip(*rows, strict=True), strict=True))
    parquet.write_table(pa.table(columns), directory / "part-0.parquet")
    return parquet_rows(directory)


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
    _, *steps, verdict = demo.out.split("\n\n")
    titles = [step.splitlines()[0].removeprefix("The ") for step in steps]
    assert titles == ["cluster", "orders", "kill", "election", "catch-up", "audit"]
    assert all(re.match(r" *\d+\.\d s  \w", line) for step in steps for line in step.splitlines()[1:])
    assert "20,000 acknowledged, 20,000 read, 0 missing" in demo.out
    assert re.search(r"Failover took [\d,]+ ms", demo.out)
    assert verdict.startswith("PASSED")
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
    assert eventually(lambda: have_ended(processes))
    assert not list(scratch.iterdir())


OUTCOMES = {
    "controller": [r"epoch went from 1 to 2", "orders: 2,000 acknowledged, 2,000 read, 0 missing"],
    "cut-off": [
        r"log ends at 200, .* only 100 are acknowledged",
        r"Ask broker (\d) who leads, and it says \1, in epoch 0\. Broker (\d) says \2, in epoch 1",
        "orders: 300 acknowledged, 300 read, 0 missing",
    ],
    "min-isr": [
        r"min\.insync\.replicas is 2\. The record was not stored",
        "a consumer gets 200 events",
        "orders: 300 acknowledged, 300 read, 0 missing",
    ],
    "rebalance": [
        r"ann has 0\+1, bob has 2 and cat has 3",
        r"(?s)bob's last ([1-9]\d*) events.* 0 missing, \1 repeated",
    ],
    "acks-1": ["acks-all: 200 acknowledged, 200 read, 0 missing", "acks-one: 200 acknowledged, 100 read"],
    "unclean": ["default: 200 acknowledged, 200 read, 0 missing", "unclean: 200 acknowledged, 100 read"],
}


@pytest.mark.timeout(240)
@pytest.mark.parametrize("scenario", [name for name in SCENARIOS if name != "failover"])
def test_a_scenario_always_has_the_same_outcome(start_demo, scenario):
    demo, scratch = start_demo(scenario)

    assert (demo.wait(), demo.err) == (0, "")
    assert [outcome for outcome in OUTCOMES[scenario] if not re.search(outcome, demo.out)] == []
    assert demo.out.splitlines()[-1].startswith("PASSED")
    assert demo.out.replace("\n", "").isprintable()
    assert not list(scratch.iterdir())


@pytest.mark.timeout(240)
def test_a_terminal_is_stepped_with_enter_and_restored_by_ctrl_c_amid_a_held_write(tmp_path):
    keyboard, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    modes, shown = termios.tcgetattr(terminal), bytearray()
    log_in = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    demo = subprocess.Popen(
        [sys.executable, "-c", log_in, *KAFKALITE, "demo", "acks-1", "--step"],
        stdin=terminal,
        env={"TMPDIR": str(tmp_path), "TERM": "xterm", "LANG": "C.UTF-8"}
        | {name: os.environ[name] for name in ("PATH", "JAVA_HOME") if name in os.environ},
    )

    def text():
        while select.select([keyboard], [], [], 0)[0]:
            shown.extend(os.read(keyboard, 65536))
        return re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode(errors="replace"))

    try:
        eventually(lambda: "next step: The followers fall behind" in text(), 120)
        os.write(keyboard, b"\n")
        eventually(lambda: "next step: The kill" in text(), 60)
        assert re.search(r"acks-one-0 .*leader 200 █+░+", text())
        assert "3. The kill" not in text()
        processes = psutil.Process(demo.pid).children(recursive=True)
        os.write(keyboard, modes[6][termios.VINTR])
        eventually(lambda: text() and demo.poll() is not None, 60)

        assert demo.returncode == 130
        assert "Traceback" not in text()
        assert termios.tcgetattr(terminal) == modes
        assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l") > 0  # the cursor is back
        assert eventually(lambda: have_ended(processes))
        assert not list(tmp_path.iterdir())
    finally:
        demo.kill()
        demo.wait()
        os.close(keyboard)
        os.close(terminal)


def test_a_story_that_is_cut_short_amid_a_held_write_ends_with_its_own_error_alone():
    class ClosedPipe(Screen):
        def step(self, title):
            if title == "The kill":
                raise BrokenPipeError

    with pytest.raises(BrokenPipeError) as raised:
        acks_1.play(ClosedPipe())
    assert not hasattr(raised.value, "__notes__"), "closing the producer waited until its writes failed"


def test_an_unknown_scenario_is_refused_with_the_choices(kafkalite):
    line = kafkalite("demo", "split-brain").refusal(2)

    assert all(name in line for name in SCENARIOS)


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

    assert audit(SENT, through_parquet(tmp_path, rows)).are()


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
    verdict = nothing_lost("orders", audit(SENT, through_parquet(tmp_path, rows)), "all is well")

    assert not verdict.passed
    assert str(verdict).startswith("FAILED")
    assert fault in str(verdict)
