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
        try:
            from kafkalite.testing.container import KafkaliteContainer
        except ModuleNotFoundError as error:
            advice = f"KafkaliteContainer needs {error.name}: pip install 'kafkalite[containers]'"
            raise ModuleNotFoundError(advice, name=error.name) from error
        return KafkaliteContainer
