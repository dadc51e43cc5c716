"""Which of pyspark's jars ZooKeeper's server needs. The build copies them into this package."""

import importlib.util
import re
from pathlib import Path

FOLDER = "lib"
_ARTIFACTS = (
    "commons-io",
    "log4j-api",  # it has a small logger of its own, so log4j-core is not needed
    "log4j-slf4j2-impl",
    "metrics-core",
    "netty-buffer",
    "netty-common",
    "netty-handler",
    "netty-transport",
    "slf4j-api",
    "snappy-java",
    "zookeeper",
    "zookeeper-jute",
)


def pyspark_folder() -> Path | None:
    """Found without importing it."""
    spec = importlib.util.find_spec("pyspark")
    return Path(spec.origin).parent if spec and spec.origin else None


def jars_in(folder: Path) -> list[Path]:
    """Empty unless all are there."""
    found = {re.split(r"-\d", jar.name)[0]: jar for jar in folder.glob("*.jar")}
    return [found[name] for name in _ARTIFACTS] if found.keys() >= set(_ARTIFACTS) else []


def find_jars() -> list[Path]:
    """This package's own, or pyspark's in a checkout that has not been built."""
    if own := jars_in(Path(__file__).with_name(FOLDER)):
        return own
    pyspark = pyspark_folder()
    return jars_in(pyspark / "jars") if pyspark else []
