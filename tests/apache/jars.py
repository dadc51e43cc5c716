"""Jars from Maven Central, and the Kafka tools inside them."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

KAFKA_VERSION = "4.4.0"
# Kafka logs through SLF4J 1.7, and its jars bring no binding.
LOGGING = "org.slf4j:slf4j-simple:1.7.36"
KAFKA = (
    f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}",
    f"org.apache.kafka:kafka-tools:{KAFKA_VERSION}",
    LOGGING,
)
OLDEST = ("org.apache.kafka:kafka_2.13:2.8.2", LOGGING)  # that the Spark source reads
QUIET = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
CACHE = Path(__file__).resolve().parents[2] / "build" / "jars"
NO_MAVEN = "Maven (mvn) is not installed, and Apache Kafka's jars come through it"

POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>kafkalite</groupId><artifactId>jars</artifactId><version>0</version>
<dependencies>{}</dependencies></project>"""
# Delta names a release of Unity Catalog's client that Maven does not find, and a table at a path needs none.
DEPENDENCY = """<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version><exclusions>
<exclusion><groupId>io.unitycatalog</groupId><artifactId>*</artifactId></exclusion>
</exclusions></dependency>"""


def require_maven() -> None:
    """Skip the calling test when Maven is missing. In CI nothing may skip, so fail there."""
    import pytest

    if shutil.which("mvn") is None:
        if os.environ.get("CI") == "true":
            pytest.fail(NO_MAVEN)
        pytest.skip(NO_MAVEN)


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Keeps test processes that run side by side from installing there at once."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def classpath(*coordinates: str) -> str:
    """A class path with each `group:artifact:version` and all that it needs at run time."""
    folder = CACHE / hashlib.sha256(" ".join(coordinates).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    # One lock for all folders, because Maven's local repository is not safe for two writers either.
    with alone_in(CACHE):
        if not (folder / "libs").exists():
            _download(coordinates, folder)
    return str(folder / "libs" / "*")


def _download(coordinates: tuple[str, ...], folder: Path) -> None:
    if shutil.which("mvn") is None:
        raise RuntimeError(NO_MAVEN)
    dependencies = "".join(DEPENDENCY.format(*each.split(":")) for each in coordinates)
    (folder / "pom.xml").write_text(POM.format(dependencies))
    partial = folder / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
    _output_of(["mvn", "--batch-mode", "--quiet", "--file", str(folder / "pom.xml"), *goal], timeout=600)
    partial.rename(folder / "libs")


def java_command(
    main_class: str, *arguments: str | Path, flags: tuple[str, ...] = (), jars: tuple[str, ...] = KAFKA
) -> list[str]:
    """The command that runs one class of Kafka's server or tools."""
    return ["java", QUIET, *flags, "-cp", classpath(*jars), main_class, *map(str, arguments)]


def run_tool(main_class: str, *arguments: str | Path, stdin: str = "", timeout: float = 120) -> str:
    """Run a tool such as `org.apache.kafka.tools.TopicCommand` to its end, and return what it printed."""
    return _output_of(java_command(main_class, *arguments), stdin=stdin, timeout=timeout)


def _output_of(command: list[str], *, stdin: str = "", timeout: float) -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout
