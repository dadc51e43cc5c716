"""Commands that run a Java, Go or Node program of ours. What each depends on is installed under build/."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.apache import classpath, require_maven
from tests.apache.jars import QUIET, alone_in

BUILD = Path(__file__).resolve().parents[3] / "build" / "interop"
# These programs are short, so a JVM that starts quickly beats one that warms up.
QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


def give_up(cause):
    """Skips the calling test. In CI nothing may skip, so it fails there."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(cause)


def require(program):
    if shutil.which(program) is None:
        give_up(f"{program} is not installed")


def java_source(source, *coordinates):
    """Runs one .java file with each `group:artifact:version`, and all that those need."""
    require("javac")
    require_maven()
    return ["java", QUIET, *QUICK_JVM, "-cp", classpath(*coordinates), str(source)]


def go_environment():
    require("go")
    return os.environ | {"GOMODCACHE": str(BUILD / "go-modules"), "GOFLAGS": "-modcacherw"}


def go_module(folder):
    program = BUILD / folder.name
    with alone_in(BUILD):
        subprocess.run(["go", "build", "-o", program], cwd=folder, env=go_environment(), check=True)
    return [str(program)]


def node_script(script, *packages, since=(0, 0)):
    """Each package is `name@version`. `since` is the oldest Node that they run on."""
    require("node")
    require("npm")
    version = subprocess.check_output(["node", "--version"], text=True).strip()
    if tuple(map(int, re.findall(r"\d+", version))) < since:
        give_up(f"Node is {version}, and {packages[0]} needs v{since[0]}.{since[1]}")
    prefix = BUILD / re.sub(r"[^\w@.-]", "_", "+".join(packages))
    with alone_in(prefix):
        if not (prefix / "package.json").exists():
            command = ["npm", "install", "--no-audit", "--no-fund", "--prefix", prefix, *packages]
            subprocess.run(command, check=True)
    return ["env", f"NODE_PATH={prefix / 'node_modules'}", "node", str(script)]
