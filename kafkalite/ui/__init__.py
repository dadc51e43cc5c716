"""The live page. `watch` follows a cluster with no web code, and the modules here serve what it sees."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kafkalite.cluster.cluster import Cluster


@contextlib.contextmanager
def serving(
    servers: str | list[str],
    *,
    cluster: "Cluster | None" = None,
    zookeeper: str | None = None,
    port: int | None = None,
    schema_registry: str | None = None,
) -> Iterator[str]:
    """Serves the page on loopback, from the clients' I/O thread, and yields its link, which holds a secret.

    With `cluster` the page has buttons for its brokers. With `zookeeper` or `cluster` it shows the tree.
    With `schema_registry`, a URL, or `cluster` it decodes framed keys and values.
    """
    from kafkalite.client.background import in_background
    from kafkalite.client.servers import parse_security
    from kafkalite.registry import RegistryClient
    from kafkalite.ui.server import REGISTRY_TIMEOUT_S, serve

    security = parse_security(cluster.security if cluster else None)
    registry = RegistryClient(schema_registry, security, REGISTRY_TIMEOUT_S) if schema_registry else None
    with in_background(
        serve(servers, cluster, zookeeper or (cluster.zookeeper if cluster else None), port, registry)
    ) as link:
        yield link
