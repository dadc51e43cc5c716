"""Compiles the modules that touch every record. Without a C compiler the same source runs interpreted."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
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
    "pyspark_kafkalite.ingest.json.scanner",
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
            self.warn(
                f"kafkalite's record codec could not be compiled ({error}). It will run interpreted, which "
                "is far slower. Install a C compiler and Python's headers, then install kafkalite again."
            )


def extension(module: str) -> Extension:
    root = "spark_connector/" if module.startswith("pyspark_kafkalite") else ""
    # Timestamps and hashes wrap around, as they do in Java.
    return Extension(
        module,
        [root + module.replace(".", "/") + ".py"],
        extra_compile_args=["-O3", "-g0", "-fwrapv", "-Wno-array-bounds"],
    )


setup(
    cmdclass={"build_ext": BuildAllOrNone},
    ext_modules=cythonize(
        [extension(module) for module in COMPILED_MODULES],
        build_dir="build/cython",
        compiler_directives={"language_level": 3},
    ),
)
