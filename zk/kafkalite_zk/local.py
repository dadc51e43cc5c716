"""How to run Apache ZooKeeper's own server on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from kafkalite_zk.class_archive import ClassArchive
from kafkalite_zk.jars import find_jars

_SMALL_AND_QUICK = (
    "-Xms8m",
    "-Xmx256m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:CompileThresholdScaling=10",  # or a fifth of the start goes on compiling code that never runs again
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
)
_LOGGER = "-Dorg.apache.logging.log4j.simplelog"
# These warn at every start, or with a stack trace for each client that connects early or is killed.
_NOISY = ("NIOServerCnxn", "ServerCnxnFactory", "WorkerService", "quorum.QuorumPeerMain")
_LOGGING = (
    "-Dlog4j.provider=org.apache.logging.log4j.simple.internal.SimpleProvider",
    f"{_LOGGER}.level=WARN",
    f"{_LOGGER}.showdatetime=true",
    *(f"{_LOGGER}.org.apache.zookeeper.server.{name}.level=ERROR" for name in _NOISY),
)
_MACOS_STUB = "/usr/bin/java"  # every Mac has it, with or without a JDK
_MACOS_JAVA_HOME = "/usr/libexec/java_home"
_HOMEBREW_FOLDERS = ("/opt/homebrew/opt", "/usr/local/opt")  # its JDKs are on no PATH


class NotInstalled(Exception):
    """Java, or ZooKeeper's jars, are missing."""


def find_java() -> str:
    home, is_macos = os.environ.get("JAVA_HOME"), sys.platform == "darwin"
    java = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    if is_macos and not home and java in (None, _MACOS_STUB):
        java = _macos_java()
    if java:
        return os.path.abspath(java)
    where = f"in JAVA_HOME ({home})" if home else "on PATH"
    install = "brew install openjdk@21" if is_macos else "apt-get install default-jre-headless"
    raise NotInstalled(
        f"ZooKeeper needs Java 17 or later, and there is no java {where}. "
        f"Install it with, for example: {install}"
    )


def _macos_java() -> str | None:
    registered = subprocess.run([_MACOS_JAVA_HOME, "--failfast"], capture_output=True, text=True)
    homes = [] if registered.returncode else [Path(registered.stdout.strip())]
    homes += [home for folder in _HOMEBREW_FOLDERS for home in sorted(Path(folder).glob("openjdk*"))]
    return shutil.which("java", path=os.pathsep.join(str(home / "bin") for home in homes))


def _jvm() -> tuple[str, list[Path]]:
    java = find_java()
    if not (jars := find_jars()):
        raise NotInstalled("ZooKeeper's jars are missing from this installation: install kafkalite again")
    return java, jars


def class_archive() -> ClassArchive:
    return ClassArchive(*_jvm(), _SMALL_AND_QUICK)


def server_command(directory: Path, port: int, *, sync: bool, host: str = "127.0.0.1") -> list[str]:
    """Writes the server's settings into `directory`, which also takes its data. Run the command there."""
    java, jars = _jvm()
    settings = {
        "dataDir": "./data",  # relative, so that the directory's name needs no escaping
        "clientPortAddress": host,
        "clientPort": port,
        "tickTime": 250,
        "maxSessionTimeout": 600_000,
        "maxClientCnxns": 0,
        "forceSync": "yes" if sync else "no",
        "preAllocSize": 1024,
        "autopurge.purgeInterval": 1,  # in hours, and also at each start
        "autopurge.snapRetainCount": 3,
        "admin.enableServer": "false",
        "metricsProvider.className": "org.apache.zookeeper.metrics.impl.NullMetricsProvider",
    }
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    (directory / "zoo.cfg").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return [
        java,
        *_SMALL_AND_QUICK,
        *_LOGGING,
        *class_archive().server_options(),
        "-Dzookeeper.jmx.log4j.disable=true",
        "-Dzookeeper.digest.enabled=false",  # a hash of the whole tree, for comparing servers
        "-Dzookeeper.nio.numWorkerThreads=0",  # a few clients need no pool
        "-cp",
        os.pathsep.join(map(str, jars)),
        # It runs alone when given no peers, and unlike ZooKeeperServerMain it purges old files.
        "org.apache.zookeeper.server.quorum.QuorumPeerMain",
        "./zoo.cfg",
    ]
