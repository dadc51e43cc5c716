"""What the differential test asks of each side. A script runs once at each version of the call it is about.

`s.note` records an answer under a label, at the version under test. `s.ask` only prepares, at the highest.
"""

from tests.system.interop.differential import (  # noqa: F401
    access,
    cluster,
    configs,
    consumer_groups,
    groups,
    records,
    topics,
    transactions,
    users,
)
from tests.system.interop.differential.registry import SCRIPTS

__all__ = ["SCRIPTS"]
