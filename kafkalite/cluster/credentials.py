"""How clients reach a local cluster: its addresses, and the secrets that it makes for them."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kafkalite.api.errors import ConfigError, UnavailableError
from kafkalite.cluster.processes import LocalBroker
from kafkalite.random_id import random_id

if TYPE_CHECKING:
    from kafkalite.cluster.security import Access, Secrets
    from kafkalite.wire.grpc.security import Security


class Credentials:
    """The methods of Cluster that give a client its settings. The security modules load only when needed."""

    brokers: list[LocalBroker]
    data_dir: Path
    is_closed: bool
    _properties: dict[str, str]
    _resources: ExitStack
    _secrets: "Secrets | None" = None

    @property
    def bootstrap_servers(self) -> str:
        """The addresses for Kafka's own clients."""
        return ",".join(broker.kafka_address for broker in self.brokers)

    def get_bootstrap_server(self) -> str:
        """`bootstrap_servers`, by the name that testcontainers has for it."""
        return self.bootstrap_servers

    @property
    def grpc_servers(self) -> str:
        """The addresses for Producer, Consumer, Admin, Spark and other gRPC clients."""
        return ",".join(broker.grpc_address for broker in self.brokers)

    def access(
        self, user: str | None = None, *, mechanism: str | None = None, token_lifetime_s: int = 3600
    ) -> "Access":
        """Ready settings for each kind of client, as the first user unless one is named.

        With the mechanism OAUTHBEARER, a client is given a new token before each one expires.
        """
        from kafkalite.cluster.security import Access

        addresses = self.bootstrap_servers, self.grpc_servers
        if self._secrets:
            return self._secrets.access(*addresses, user, mechanism, token_lifetime_s)
        return Access(*addresses)

    def issue_token(self, user: str, lifetime_s: float = 3600, **claims: object) -> str:
        """A signed token for any name. `claims` replace its usual ones, and None leaves one out."""
        if not (self._secrets and self._secrets.issuer):
            raise ConfigError(
                "This cluster issues no tokens: it needs SASL, with OAUTHBEARER in sasl.enabled.mechanisms"
            )
        return self._secrets.issuer.issue(user, lifetime_s, **claims)

    @property
    def security(self) -> "Security":
        """The credentials for Producer, Consumer and Admin."""
        return self.access().security

    def _client_settings(self) -> dict[str, Any]:
        from kafkalite.wire.grpc.security import BrokerSecurity, read_secret

        if self.is_closed:
            raise UnavailableError("The cluster is closed")
        own = self.security
        if secret := self._properties.get("inter.broker.secret.file"):
            own = BrokerSecurity(
                secret=read_secret(secret), ca_file=own.ca_file, certificate_file=own.certificate_file
            )
        return {"servers": self.grpc_servers, "security": own}

    def _make_secrets(self, security: str, users: Mapping[str, str] | None) -> None:
        from kafkalite.cluster.security import Secrets

        self._secrets = Secrets(self.data_dir / "security", security, users, self._properties)
        self._properties |= self._secrets.properties
        if self._secrets.issuer:
            self._resources.callback(self._secrets.issuer.close)

    def _make_brokers_secret(self) -> None:
        """Even where no client authenticates, ACLs hold only if none can pass for a broker."""
        if "inter.broker.secret.file" not in self._properties:
            path = self.data_dir / "broker.secret"
            path.touch(0o600)
            path.write_text(random_id())
            self._properties["inter.broker.secret.file"] = str(path)

    @property
    def _zookeeper_credentials(self) -> str | None:
        return self._secrets.zookeeper_credentials if self._secrets else None
