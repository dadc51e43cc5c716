"""Makes a reused Python worker ready for its next task sooner."""

import gc
import os
import sys

_frozen_module_count = 0


def freeze_imports() -> None:
    """Spark collects garbage after every task, and to walk the modules costs more than a small read."""
    global _frozen_module_count
    if "SPARK_REUSE_WORKER" in os.environ and len(sys.modules) > _frozen_module_count:
        _frozen_module_count = len(sys.modules)
        gc.collect()  # a cycle that is frozen is never freed
        gc.freeze()
