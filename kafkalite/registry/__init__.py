"""A schema registry that speaks Confluent's REST API, and a client that reads and writes framed values.

The server is in `kafkalite.registry.server`, so that a program that only decodes does not import it.
"""

from kafkalite.registry.client import RegistryClient
from kafkalite.registry.codec import SchemaCodec
from kafkalite.registry.errors import RegistryError
from kafkalite.registry.schemas import Reference, Schema, Version

__all__ = [
    "Reference",
    "RegistryClient",
    "RegistryError",
    "Schema",
    "SchemaCodec",
    "Version",
]
