import subprocess
import sys
from pathlib import Path

import kafkalite.records
import kafkalite.wire.grpc.codec

FROM_SOURCE = """
import sys
from importlib.machinery import FileFinder, SourceFileLoader
import pytest
packages, arguments = sys.argv[1:3], sys.argv[3:]
for package in packages:
    sys.path_importer_cache[package] = FileFinder(package, (SourceFileLoader, [".py"]))
import kafkalite.records
assert not kafkalite.records.COMPILED
sys.exit(pytest.main(arguments))
"""


def test_the_codec_passes_its_tests_without_a_compiler():
    this = Path(__file__)
    arguments = [
        kafkalite.records.__path__[0],
        kafkalite.wire.grpc.codec.__path__[0],
        this.parent,
        this.parents[1] / "wire/grpc/test_frames.py",
        f"--ignore={this}",
        "-q",
        "-p",
        "no:cacheprovider",
    ]
    run = subprocess.run([sys.executable, "-c", FROM_SOURCE, *arguments], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
