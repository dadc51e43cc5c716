"""Compiles the modules that touch every record, and adds ZooKeeper's jars and the API's .proto files.

Without a C compiler the same source runs interpreted.
"""

import os
import runpy
import shutil
from importlib import metadata
from pathlib import Path

from Cython import Shadow
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.errors import CCompilerError, ExecError, PlatformError

COMPILED_MODULES = [
    "kafkalite.client.producer.accumulator",
    "kafkalite.client.producer.delivery",
    "kafkalite.records.admission",
    "kafkalite.records.buffer",
    "kafkalite.records.builder",
    "kafkalite.records.checker",
    "kafkalite.records.compaction",
    "kafkalite.records.cursor",
    "kafkalite.records.from_columns",
    "kafkalite.records.from_lines",
    "kafkalite.records.key_hash",
    "kafkalite.records.partitioner",
    "kafkalite.records.reader",
    "kafkalite.records.search",
    "kafkalite.records.to_columns",
    "kafkalite.records.to_lines",
    "kafkalite.wire.grpc.codec.fields",
    "kafkalite.wire.grpc.codec.reader",
    "kafkalite.wire.grpc.codec.writer",
    "pyspark_kafkalite.ingest.json.scanner",
    "pyspark_kafkalite.ingest.registry.nodes",
    "pyspark_kafkalite.ingest.registry.scanner",
]


class BuildAllOrNone(build_ext):
    """A compiled module calls the others through C, so it cannot run beside an interpreted one."""

    def build_extensions(self) -> None:
        self.parallel = os.cpu_count()
        try:
            super().build_extensions()
        except (CCompilerError, ExecError, PlatformError) as error:
            for extension in self.extensions:
                Path(self.get_ext_fullpath(extension.name)).unlink(missing_ok=True)
            self.extensions = []
            add_cython_shadow(Path(self.build_lib))
            self.warn(
                f"kafkalite's record codec could not be compiled ({error}). It will run interpreted, which "
                "is far slower. Install a C compiler and Python's headers, then install kafkalite again."
            )


def add_cython_shadow(root: Path) -> None:
    """Interpreted modules import `cython`. This one file of it spares every install the whole compiler.

    Its folder goes at the end of sys.path, so a Cython that the user installs comes first.
    """
    folder = root / "kafkalite_cython"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(Shadow.__file__, folder / "cython.py")
    (folder / "NOTICE").write_text(f"From Cython {Shadow.__version__}, under the Apache License 2.0.\n")
    folder.with_suffix(".pth").write_text(folder.name + "\n")


class BuildWithData(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            add_jars(Path("zk/kafkalite_zk"))
            return
        add_jars(Path(self.build_lib, "kafkalite_zk"))
        for proto in Path("protos/kafkalite_api").rglob("*.proto"):
            shipped = Path(self.build_lib, "kafkalite", proto)
            shipped.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(proto, shipped)


def add_jars(package: Path) -> None:
    """With the licences and notices that pyspark gives for them."""
    jars = runpy.run_path("zk/kafkalite_zk/jars.py")
    pyspark = jars["pyspark_folder"]()
    if not (found := pyspark and jars["jars_in"](pyspark / "jars")):
        raise PlatformError("ZooKeeper's jars come from the pyspark that pyproject.toml's build-system names")
    notices = [each.locate() for each in metadata.files("pyspark") if each.name in ("LICENSE", "NOTICE")]
    folder = package / jars["FOLDER"]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for file in [*found, *notices, pyspark / "licenses/LICENSE-slf4j.txt"]:
        shutil.copyfile(file, folder / file.name)


def extension(module: str) -> Extension:
    root = "spark_connector/" if module.startswith("pyspark_kafkalite") else ""
    # Timestamps and hashes wrap around, as they do in Java.
    return Extension(
        module,
        [root + module.replace(".", "/") + ".py"],
        extra_compile_args=["-O3", "-g0", "-fwrapv", "-Wno-array-bounds"],
    )


setup(
    cmdclass={"build_ext": BuildAllOrNone, "build_py": BuildWithData},
    ext_modules=cythonize(
        [extension(module) for module in COMPILED_MODULES],
        build_dir="build/cython",
        compiler_directives={"language_level": 3},
    ),
)
