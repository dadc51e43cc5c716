"""For other projects' test suites: the pytest plugin, and a cluster in a container.

Every pytest run imports this package, so testcontainers is loaded only when its class is asked for.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kafkalite.testing.container import KafkaliteContainer as KafkaliteContainer
else:

    def __getattr__(name: str) -> object:
        if name != "KafkaliteContainer":
            raise AttributeError(f"module 'kafkalite.testing' has no attribute {name!r}")
        from kafkalite.extras import require_extra

        require_extra("containers", "KafkaliteContainer")
        from kafkalite.testing.container import KafkaliteContainer

        return KafkaliteContainer
