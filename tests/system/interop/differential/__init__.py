"""What the differential test asks of each side. A script runs once at each version of the call it is about.

`s.note` records an answer under a label, at the version under test. `s.ask` only prepares, at the highest.
"""

from tests.system.interop.differential import cluster, configs, groups, records, topics, transactions  # noqa: F401
from tests.system.interop.differential.registry import SCRIPTS

__all__ = ["SCRIPTS"]
