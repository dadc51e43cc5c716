"""The suites in examples/suites, which start a cluster of their own and work its controls."""

import os
import subprocess
from pathlib import Path

from tests.apache import classpath, require_maven
from tests.apache.jars import KAFKA_VERSION
from tests.cli.commands import PATH
from tests.system.interop.clients import GSON, LOGGING
from tests.system.interop.toolchains import QUICK_JVM, go_environment, require

EXAMPLES = Path(__file__).resolve().parents[3] / "examples" / "suites"
JUNIT = "org.junit.jupiter:junit-jupiter:5.11.4", "org.junit.platform:junit-platform-console:1.11.4"


def output_of(command, folder, environment):
    ran = subprocess.run(
        command, cwd=folder, env=environment | {"PATH": PATH}, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def test_go():
    printed = output_of(["go", "test", "-v", "-count=1", "-vet=off"], EXAMPLES / "go", go_environment())
    assert "--- PASS: TestAnOrderOutlivesItsLeader" in printed


def test_junit(tmp_path):
    require("javac")
    require_maven()
    jars = classpath(f"org.apache.kafka:kafka-clients:{KAFKA_VERSION}", LOGGING, GSON, *JUNIT)
    output_of(["javac", "-cp", jars, "-d", ".", EXAMPLES / "junit" / "OrdersTest.java"], tmp_path, os.environ)
    launcher = ["java", *QUICK_JVM, "-cp", f"{jars}:.", "org.junit.platform.console.ConsoleLauncher"]

    assert " 1 tests successful" in output_of(
        [*launcher, "execute", "-c", "OrdersTest"], tmp_path, os.environ
    )
