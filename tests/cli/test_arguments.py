import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest

from kafkalite.cli import app
from kafkalite.records import COMPILED
from tests.cli.commands import PATH, run_here


def test_the_version_says_how_the_codec_runs(kafkalite):
    command = kafkalite("--version")

    assert command.wait() == 0
    codec = "compiled" if COMPILED else "interpreted"
    assert command.out.startswith(f"kafkalite {version('kafkalite')} ({codec} codec")


def test_help_lists_the_commands_and_loads_none_of_them():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "kafkalite", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )

    assert {"up", "serve", "ingest", "demo"} <= set(run.stdout.split())
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert not loaded & {"grpc", "kazoo", "pyarrow", "pyspark", "rich", "uvloop", "kafkalite.cluster"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["srve"], "srve"),
        (["serve"], "PROPERTIES"),
        (["ingest", "orders"], "--to"),
        (["up", "--brokers", "many"], "--brokers"),
        (["up", "--set", "num.partitions"], "NAME=VALUE"),
        (["consume", "orders", "--from", "yesterday"], "not a position"),
        (["consume", "orders", "--json", "--raw"], "--json and --raw cannot"),
        (["consume", "orders", "--group", "g", "--from", "0"], "--group and --from cannot"),
        (["produce", "orders", "no-such-file"], "No such file"),
        (["produce", "orders", "-K", ""], "cannot be empty"),
        (["groups", "reset", "g", "orders"], "--to"),
        (["topics", "\x1b[2J"], "\\x1b[2J"),
    ],
)
def test_misuse_is_one_line_and_exit_code_2(capfdbinary, arguments, cause):
    assert cause in run_here(arguments, capfdbinary).refusal(2)


def commands_under(command, path=()):
    yield path
    for name, child in getattr(command, "commands", {}).items():
        yield from commands_under(child, (*path, name))


@pytest.mark.parametrize("path", list(commands_under(app)), ids=" ".join)
def test_every_command_has_examples_that_parse(capfdbinary, tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    examples = run_here([*path, "--help"], capfdbinary).out.partition("Examples:")[2]
    assert "kafkalite " in examples

    for words in re.findall(r"kafkalite ([^|>;#)\n]+)", re.sub(r"\$\(kafkalite broker .*\)", "0", examples)):
        command, arguments = app, shlex.split(words)
        while arguments and arguments[0] in getattr(command, "commands", {}):
            command = command.commands[arguments.pop(0)]
        if command.name in ("produce", "dump", "register", "check"):  # they look for their files
            for name in arguments[:2]:
                if "." in name or "/" in name:
                    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                    (tmp_path / name).touch() if "." in name else (tmp_path / name).mkdir()
        command.make_context(command.name, arguments).close()


def test_bash_completes_commands_options_and_topics(shared_cluster, shared_admin, fresh_name, environment):
    shared_admin.create_topic(f"complete-{fresh_name}")
    script = """
        eval "$(kafkalite completion bash)"
        offer() { COMP_WORDS=(kafkalite "$@"); COMP_CWORD=$#; COMPREPLY=(); _kafkalite_completion kafkalite
                  echo "${COMPREPLY[@]}"; }
        offer broker st; offer consume --fo; offer consume complete-"""
    environment |= {"KAFKALITE_SERVERS": shared_cluster.grpc_servers, "PATH": PATH}

    offered = subprocess.check_output(["bash", "-c", script], env=environment, text=True).splitlines()

    assert offered == ["stop start", "--follow", f"complete-{fresh_name}"]


@pytest.mark.parametrize("command", [["topics", "delete", "x"], ["broker", "kill", "0"], ["ui"]])
def test_empty_servers_do_not_mean_the_running_cluster(capfdbinary, monkeypatch, tmp_path, command):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # where there is none to find
    assert "--servers is empty" in run_here([*command, "--servers", ""], capfdbinary).refusal(2)
    monkeypatch.setenv("KAFKALITE_SERVERS", "")
    assert "KAFKALITE_SERVERS is empty" in run_here(command, capfdbinary).refusal(2)


def test_a_pipe_is_not_dumped(capfdbinary, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert "not a regular file" in run_here(["dump", pipe], capfdbinary).refusal()


@pytest.mark.parametrize(("command", "descriptor", "code"), [("produce", 0, 2), ("consume", 1, 1)])
def test_a_closed_stream_is_refused_in_one_line(kafkalite, environment, command, descriptor, code):
    started = kafkalite(command, "orders", env=environment, preexec_fn=lambda: os.close(descriptor))
    assert "is closed" in started.refusal(code)
