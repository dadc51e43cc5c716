"""Starts the Python workers of Spark's tasks sooner, as `spark.python.daemon.module`.

Spark puts a zip of pyspark first on their path. It has no bytecode, so each worker compiles what it imports.
Where that zip is part of an installed pyspark, the installed modules are the same ones, and are used instead.
This is not in the connector's package, which imports pyspark.
"""

import runpy
import sys
from pathlib import Path


def _is_installed_too(entry: str) -> bool:
    path = Path(entry)
    return path.match("pyspark/python/lib/*.zip") and str(path.parents[3]) in sys.path


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if not _is_installed_too(entry)]
    runpy.run_module("pyspark.daemon", run_name="__main__")
