"""What the plain install leaves out, and how to say so."""

import sys
from importlib.util import find_spec
from typing import Literal

from kafkalite.api.errors import ConfigError

Extra = Literal["arrow", "containers", "protobuf", "spark"]
_MODULES = {
    "arrow": ["pyarrow"],
    "containers": ["testcontainers"],
    "protobuf": ["grpc_tools"],
    "spark": ["pyspark", "pyarrow", "numpy"],
}


class MissingExtraError(ConfigError, ImportError):
    """Also an ImportError, which is what `pytest.importorskip` and optional imports expect."""


def _is_installed(module: str) -> bool:
    return bool(sys.modules.get(module) or find_spec(module))


def how_to_install(extra: Extra) -> str:
    return f'install kafkalite with its [{extra}] extra, as in pip install ".[{extra}]"'


def require_extra(extra: Extra, feature: str, *also: str) -> None:
    """`also` are modules of the extra that only this feature needs."""
    for module in [*_MODULES[extra], *also]:
        if not _is_installed(module):
            raise MissingExtraError(f"{feature} needs {module}: {how_to_install(extra)}")
