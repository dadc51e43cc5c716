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


def require(program):
    """Skips the calling test when the program is missing. In CI nothing may skip, so it fails there."""
    if shutil.which(program) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is not installed")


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


def node_script(script, *packages):
    """Each package is `name@version`."""
    require("node")
    require("npm")
    prefix = BUILD / re.sub(r"[^\w@.-]", "_", "+".join(packages))
    with alone_in(prefix):
        if not (prefix / "package.json").exists():
            command = ["npm", "install", "--no-audit", "--no-fund", "--prefix", prefix, *packages]
            subprocess.run(command, check=True)
    return ["env", f"NODE_PATH={prefix / 'node_modules'}", "node", str(script)]
