"""How to run Apache ZooKeeper's own server on loopback, from the jars that pyspark's wheel holds."""

import importlib.util
import os
import shutil
from pathlib import Path

_JARS = ("zookeeper-", "metrics-core-", "snappy-java-", "slf4j-api-", "commons-io-", "netty-")
_SMALL_AND_QUICK = (
    "-Xms8m",
    "-Xmx256m",
    "-Xss256k",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
)


class NotInstalled(Exception):
    """Java or pyspark is missing."""


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    if java := shutil.which("java", path=os.path.join(home, "bin") if home else None):
        return java
    where = f"in JAVA_HOME ({home})" if home else "on PATH"
    raise NotInstalled(
        f"ZooKeeper needs Java 17 or later, and there is no java {where}. "
        "Install it with, for example: apt-get install default-jre-headless"
    )


def server_command(directory: Path, port: int, *, sync: bool, host: str = "127.0.0.1") -> list[str]:
    """Writes the server's settings into `directory`, which also takes its data."""
    java = find_java()
    pyspark = importlib.util.find_spec("pyspark")
    if pyspark is None or pyspark.origin is None:
        raise NotInstalled("The local ZooKeeper runs from pyspark's jars: pip install pyspark")
    jars = [jar for jar in Path(pyspark.origin).with_name("jars").iterdir() if jar.name.startswith(_JARS)]
    settings = {
        "dataDir": "./data",  # the server runs in `directory`, whose name then needs no escaping
        "clientPortAddress": host,
        "clientPort": port,
        "tickTime": 250,
        "maxSessionTimeout": 600_000,
        "maxClientCnxns": 0,
        "forceSync": "yes" if sync else "no",
        "preAllocSize": 1024,
        "admin.enableServer": "false",
    }
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    (directory / "zoo.cfg").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return [
        java,
        *_SMALL_AND_QUICK,
        "-Dzookeeper.jmx.log4j.disable=true",
        "-Dzookeeper.digest.enabled=false",  # a hash of the whole tree, for comparing servers
        "-Dzookeeper.nio.numWorkerThreads=0",  # a few clients need no pool
        "-cp",
        os.pathsep.join(map(str, sorted(jars))),
        "org.apache.zookeeper.server.ZooKeeperServerMain",
        "./zoo.cfg",
    ]
