import configparser
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from kafkalite_zk.jars import find_jars

ROOT = Path(__file__).parents[2]
PACKAGES = ["kafkalite", "zk/kafkalite_zk", "spark_connector/pyspark_kafkalite"]


def build(kind, source, output, **environment):
    program = f"import sys, setuptools.build_meta as backend; backend.build_{kind}(sys.argv[1])"
    run = subprocess.run(
        [sys.executable, "-c", program, output],
        cwd=source,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert run.returncode == 0, run.stdout
    [built] = output.iterdir()
    return built, run.stdout


@pytest.mark.long
def test_a_wheel_built_from_the_sdist_with_no_compiler_is_whole_and_says_it_is_interpreted(tmp_path):
    """Cython still translates every compiled module, so a .pxd that the sdist lacks would show."""
    source, installed = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "*.so", "__pycache__", "lib")
    )
    expected = {
        str(path.relative_to((source / package).parent))
        for package in PACKAGES
        for path in (source / package).rglob("*")
        if path.is_file() and path.suffix != ".c"
    }
    sdist, _ = build("sdist", source, tmp_path / "sdist")
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path, filter="data")
    unpacked = tmp_path / sdist.name.removesuffix(".tar.gz")
    wheel, output = build("wheel", unpacked, tmp_path / "wheel", CC=str(tmp_path / "no-compiler"))
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(installed)
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name and name[-1] != "/"}
    libraries = {name for name in shipped if name.startswith("kafkalite_zk/lib/")}
    assert {Path(name).name for name in libraries} == {
        *(jar.name for jar in find_jars()),
        *("LICENSE", "NOTICE", "LICENSE-slf4j.txt"),
    }
    assert shipped - libraries == expected | {
        *(f"kafkalite/{path.relative_to(ROOT)}" for path in ROOT.glob("protos/kafkalite_api/*/*.proto")),
        *("kafkalite_cython.pth", "kafkalite_cython/cython.py", "kafkalite_cython/NOTICE"),
    }
    assert "It will run interpreted" in output

    entry_points = configparser.ConfigParser()
    entry_points.read(installed.glob("*.dist-info/entry_points.txt"))
    module, function = entry_points["console_scripts"]["kafkalite"].split(":")
    program = f"""
import site, sys
site.addsitedir(".")
sys.path.insert(1, sys.path.pop())  # its own cython, as if no other were installed
sys.modules.update(dict.fromkeys(["Cython", "pyspark"]))
import {module}, kafkalite_zk.jars
print(kafkalite_zk.jars.find_jars()[0])
{module}.{function}()
"""
    printed = subprocess.check_output([sys.executable, "-c", program, "--version"], cwd=installed, text=True)
    assert printed.startswith(str(installed / "kafkalite_zk/lib"))
    assert "interpreted codec" in printed
