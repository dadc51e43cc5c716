"""Kafka's v2 record batches: the one format on the wire, between replicas and on disk.

The modules that walk records are Python in Cython's pure-Python mode, and `COMPILED` tells how they run.
A .pxd file beside a module declares what other compiled modules may call through C. It also brings in the
C functions that the module uses, which is why their Python imports sit under `if not cython.compiled`.
"""

from kafkalite.records.buffer import COMPILED

__all__ = ["COMPILED"]
