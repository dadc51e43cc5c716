"""The credentials that only Kafka's protocol can use: a SASL mechanism, Java's stores, an OAuth client."""

import dataclasses
import re
import ssl
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kafkalite.api.errors import ConfigError
from kafkalite.wire.grpc.security import Security, read_secret

if TYPE_CHECKING:
    import grpc

OAUTHBEARER = "OAUTHBEARER"
PASSWORD_MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN")  # the strongest first


@dataclass(frozen=True, kw_only=True)
class KafkaSecurity(Security):
    """`Security` for a Kafka address. `ca_file` and `certificate_file` may also be JKS or PKCS12 stores.

    Without a `mechanism`, a password is tried with each that the broker has, the strongest first.
    """

    mechanism: str | None = None
    truststore_password: str | None = field(default=None, repr=False)
    keystore_password: str | None = field(default=None, repr=False)
    key_password: str | None = field(default=None, repr=False)  # by default the keystore's
    ca_pem: str | None = field(default=None, repr=False)  # in place of `ca_file`
    certificate_pem: str | None = field(default=None, repr=False)  # the chain and its key
    checks_host_name: bool = True
    # Tokens come from there, by OAuth's grant of client credentials.
    token_url: str | None = None
    oauth_client_id: str | None = None
    oauth_client_secret: str | None = field(default=None, repr=False)
    oauth_scope: str | None = None
    extensions: tuple[tuple[str, str], ...] = ()  # sent with a token (KIP-342)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mechanism not in (None, *PASSWORD_MECHANISMS, OAUTHBEARER):
            raise ConfigError(f"mechanism must be one of {', '.join(PASSWORD_MECHANISMS)} or {OAUTHBEARER}")
        if self.mechanism and self.logs_in and (self.mechanism == OAUTHBEARER) == bool(self.username):
            raise ConfigError(
                f"A token goes with the mechanism {OAUTHBEARER}, and a password with the others"
            )
        if len({bool(self.token_url), bool(self.oauth_client_id), bool(self.oauth_client_secret)}) > 1:
            raise ConfigError("A token endpoint, a client id and a client secret must be given together")
        if self.token_url and super().logs_in:
            raise ConfigError("Give only one of a username, a token and a token endpoint")
        if self.token_url and not self.token_url.lower().startswith(("https://", "http://")):
            raise ConfigError("The token endpoint must be an https:// or http:// URL")
        for name, value in self.extensions:
            if name == "auth" or not re.fullmatch(r"[A-Za-z]+=[ -~]+", f"{name}={value}"):
                raise ConfigError(f"The SASL extension {name!r} needs a name of letters, and an ASCII value")

    @classmethod
    def of(cls, security: Security) -> "KafkaSecurity":
        if isinstance(security, cls):
            return security
        return cls(**{each.name: getattr(security, each.name) for each in dataclasses.fields(Security)})

    @property
    def logs_in(self) -> bool:
        return super().logs_in or bool(self.token_url)

    @property
    def uses_tls(self) -> bool:
        return super().uses_tls or bool(self.ca_pem or self.certificate_pem)

    def read_password(self) -> str:
        return read_secret(self.password_file) if self.password_file else self.password or ""

    def bearer_token(self) -> str:
        """It may block, on the token endpoint."""
        if self.token_url:
            from kafkalite.client.kafka.oauth import token_from

            return token_from(
                self.token_url, self.oauth_client_id or "", self.oauth_client_secret or "", self.oauth_scope
            )
        return dict(self.metadata())["authorization"].removeprefix("Bearer ")

    def tls_context(self) -> ssl.SSLContext | None:
        """None without TLS. The files are read anew each time."""
        if not self.uses_tls:
            return None
        from kafkalite.client.kafka import stores

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= (
            ssl.VERIFY_X509_PARTIAL_CHAIN
        )  # as for Java, any trusted certificate is a root
        context.check_hostname = self.checks_host_name
        if self.ca_pem or self.ca_file:
            stores.trust(context, stores.Store.of(self.ca_pem, self.ca_file), self.truststore_password)
        else:
            context.load_default_certs()
        if self.certificate_pem or self.certificate_file:
            store = stores.Store.of(self.certificate_pem, self.certificate_file, self.key_file)
            stores.present(context, store, self.keystore_password, self.key_password)
        return context

    def channel_credentials(self) -> "grpc.ChannelCredentials | None":
        """Refuses what a gRPC address cannot honour."""
        if self.token_url or self.ca_pem or self.certificate_pem:
            raise ConfigError(
                "A token endpoint, and certificates that are not in files, work only with Kafka's protocol: "
                "give the cluster's bootstrap servers"
            )
        if self.username and (self.mechanism or "").startswith("SCRAM") and not self.uses_tls:
            raise ConfigError(
                "The mechanism is SCRAM, but over gRPC without TLS the password would be sent in the clear: "
                "use TLS or the cluster's bootstrap servers, or accept that with PLAIN"
            )
        return super().channel_credentials()
