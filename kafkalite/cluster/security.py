"""A local cluster's throwaway certificates and users, and the settings that let each kind of client in."""

import dataclasses
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import javaproperties

from kafkalite.api.errors import ConfigError, InvalidRequestError
from kafkalite.config.listener_config import GRPC, OAUTHBEARER, PASSWORD_MECHANISMS, PLAINTEXT, SECURED
from kafkalite.config.settings import list_of, one_of, parse_value
from kafkalite.log.files import sync_path
from kafkalite.wire.grpc.security import Security, read_secret

if TYPE_CHECKING:
    from kafkalite.cluster.token_issuer import OAuthClient, TokenIssuer

_OAUTH = "org.apache.kafka.common.security.oauthbearer"
_MUTUAL = "MTLS"
_DEFAULT_USER = "admin"
_HOSTS = ("127.0.0.1", "localhost", "::1")


@dataclass(frozen=True, slots=True)
class Access:
    """One user's way into a cluster. Each dictionary is a new one, with the addresses in it."""

    bootstrap_servers: str
    grpc_servers: str
    protocol: str = PLAINTEXT
    mechanism: str = ""
    security: Security = dataclasses.field(default_factory=Security)
    oauth: "OAuthClient | None" = None
    metrics_token_file: Path | None = None

    @property
    def confluent(self) -> dict[str, str]:
        """For confluent-kafka, kcat and all else on librdkafka."""
        security, settings = self.security, self._for_kafka()
        if oauth := self.oauth:
            settings |= {
                "sasl.oauthbearer.method": "oidc",
                "sasl.oauthbearer.token.endpoint.url": oauth.token_url,
                "sasl.oauthbearer.client.id": oauth.id,
                "sasl.oauthbearer.client.secret": oauth.secret,
            }
        return settings | _those_set(
            {
                "sasl.username": security.username,
                "sasl.password": self._password(),
                "ssl.ca.location": security.ca_file,
                "ssl.certificate.location": security.certificate_file,
                "ssl.key.location": security.certificate_file,
            }
        )

    @property
    def java(self) -> dict[str, str]:
        """For Kafka's Java client and its tools."""
        settings = self._for_kafka()
        if username := self.security.username:
            module = "plain.Plain" if self.mechanism == "PLAIN" else "scram.Scram"
            settings["sasl.jaas.config"] = (
                f"org.apache.kafka.common.security.{module}LoginModule required "
                f"username={_jaas_text(username)} password={_jaas_text(self._password() or '')};"
            )
        if oauth := self.oauth:
            settings |= {
                "sasl.login.callback.handler.class": f"{_OAUTH}.OAuthBearerLoginCallbackHandler",
                # The default needs jose4j, which kafka-clients does not bring.
                "sasl.oauthbearer.jwt.validator.class": f"{_OAUTH}.ClientJwtValidator",
                "sasl.oauthbearer.token.endpoint.url": oauth.token_url,
                "sasl.jaas.config": f"{_OAUTH}.OAuthBearerLoginModule required "
                f"clientId={_jaas_text(oauth.id)} clientSecret={_jaas_text(oauth.secret)};",
            }
        for store, file in (
            ("truststore", self.security.ca_file),
            ("keystore", self.security.certificate_file),
        ):
            if file:
                settings |= {f"ssl.{store}.type": "PEM", f"ssl.{store}.location": os.fspath(file)}
        return settings

    @property
    def java_options(self) -> list[str]:
        """For the JVM, or KAFKA_OPTS. From 4.0, Java fetches tokens only from where these allow."""
        return (
            [f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self.oauth.token_url}"] if self.oauth else []
        )

    @property
    def metrics_headers(self) -> dict[str, str]:
        """For a scrape that shows the names of topics and groups."""
        return dict(Security(token_file=self.metrics_token_file).metadata())

    @property
    def kafka_python(self) -> dict[str, str]:
        """Keyword arguments for kafka-python."""
        security = self.security
        return {name.replace(".", "_"): value for name, value in self._for_kafka().items()} | _those_set(
            {
                "sasl_plain_username": security.username,
                "sasl_plain_password": self._password(),
                "ssl_cafile": security.ca_file,
                "ssl_certfile": security.certificate_file,
            }
        )

    @property
    def spark(self) -> dict[str, str]:
        """Options for the format `kafkalite`. They name files, and hold no secret."""
        security = self.security
        return _those_set(
            {
                "servers": self.grpc_servers,
                "username": security.username,
                "passwordFile": security.password_file,
                "tokenFile": security.token_file,
                "kafka.ssl.truststore.location": security.ca_file,
                "kafka.ssl.keystore.location": security.certificate_file,
            }
        )

    @property
    def environment(self) -> dict[str, str]:
        """For the command line, and any process with a native client. It holds no secret either."""
        return {"KAFKALITE_SERVERS": self.grpc_servers} | self.security.to_environment()

    def _for_kafka(self) -> dict[str, str]:
        return _those_set(
            {
                "bootstrap.servers": self.bootstrap_servers,
                "security.protocol": self.protocol,
                "sasl.mechanism": self.mechanism,
            }
        )

    def _password(self) -> str | None:
        return read_secret(self.security.password_file) if self.security.password_file else None


class Secrets:
    """Written into `directory`. A cluster that starts again there keeps its certificates and passwords."""

    def __init__(
        self, directory: Path, kind: str, users: Mapping[str, str] | None, properties: Mapping[str, str]
    ) -> None:
        kind = parse_value("security", one_of(*SECURED, _MUTUAL), str(kind))
        self.kafka_protocol = "SSL" if kind == _MUTUAL else kind
        self.grpc_protocol = f"{GRPC}_{self.kafka_protocol}"
        self._directory = directory
        self._uses_tls, self._uses_sasl = self.kafka_protocol.endswith("SSL"), "SASL" in kind
        self._is_mutual = kind == _MUTUAL or properties.get("ssl.client.auth", "").lower() == "required"
        offered = list_of(str.upper)(properties.get("sasl.enabled.mechanisms", "")) or PASSWORD_MECHANISMS
        self._mechanisms = sorted(offered) if self._uses_sasl else [""]  # the default sorts last
        self.issuer: TokenIssuer | None = None
        self._password_files: dict[str, Path] = {}
        if users is not None and not self._uses_sasl:
            raise ConfigError("users needs security='SASL_SSL' or security='SASL_PLAINTEXT'")

        directory.mkdir(mode=0o700, exist_ok=True)
        self._kept("broker.secret", secrets.token_hex(32))
        self.zookeeper_credentials = self._kept("zookeeper.credentials", f"kafkalite:{secrets.token_hex(32)}")
        self.properties = {
            "inter.broker.secret.file": str(directory / "broker.secret"),
            "zookeeper.credentials.file": str(directory / "zookeeper.credentials"),
        }
        if not (metrics_token_file := properties.get("metrics.token.file")):
            self._kept("metrics.token", secrets.token_hex(32))
            metrics_token_file = self.properties["metrics.token.file"] = str(directory / "metrics.token")
        self._metrics_token_file = Path(metrics_token_file)
        if OAUTHBEARER in self._mechanisms and "sasl.oauthbearer.jwks.endpoint.url" not in properties:
            self._add_issuer(properties)
        if self._uses_tls:
            self._add_certificates()
        if self._uses_sasl:
            if users is None:
                users = {_DEFAULT_USER: self._kept("default.password", secrets.token_hex(16))}
            self._add_users(users)
            if _DEFAULT_USER not in users and "sasl.users.admin" not in properties:
                self.properties["sasl.users.admin"] = next(iter(users))
        for name in self.properties.keys() & properties.keys() - {"ssl.client.auth"}:
            raise ConfigError(f"A local cluster with security chooses {name} itself")

    def access(
        self,
        bootstrap_servers: str,
        grpc_servers: str,
        user: str | None,
        mechanism: str | None,
        token_lifetime_s: int,
    ) -> Access:
        """That of the first user, unless one is named."""
        if user is None:
            user = next(iter(self._password_files), None)
        elif user not in self._password_files:
            raise InvalidRequestError(f"This cluster has no user {user!r}")
        if (mechanism := (mechanism or self._mechanisms[-1]).upper()) not in self._mechanisms:
            raise InvalidRequestError(f"This cluster does not offer the mechanism {mechanism}")
        oauth, security = None, Security()
        if user and mechanism != OAUTHBEARER:
            security = Security(username=user, password_file=self._password_files[user])
        elif user and self.issuer:
            oauth, token_file = self.issuer.enrol(user, token_lifetime_s)
            security = Security(token_file=token_file)
        security = dataclasses.replace(
            security,
            ca_file=self._directory / "ca.pem" if self._uses_tls else None,
            certificate_file=self._directory / "client.pem" if self._uses_tls and self._is_mutual else None,
        )
        return Access(
            bootstrap_servers,
            grpc_servers,
            self.kafka_protocol,
            mechanism,
            security,
            oauth,
            self._metrics_token_file,
        )

    def _add_issuer(self, properties: Mapping[str, str]) -> None:
        from kafkalite.cluster.token_issuer import AUDIENCE, ISSUER, TokenIssuer

        self.issuer = TokenIssuer(self._kept("issuer.secret", secrets.token_hex(31)), self._write)
        self.properties |= {
            "sasl.oauthbearer.jwks.endpoint.url": self.issuer.key_set_url,
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
        }
        if (skew := "sasl.oauthbearer.clock.skew.seconds") not in properties:
            self.properties[skew] = "0"  # the issuer and the brokers share a clock

    def _add_certificates(self) -> None:
        if not (self._directory / "ca.pem").exists():
            import trustme

            authority = trustme.CA(organization_name="kafkalite")  # its key is never stored
            for name, identities in (("broker", _HOSTS), ("client", ["client.invalid"])):
                issued = authority.issue_cert(*identities, common_name=name)
                self._write(
                    f"{name}.pem", _pkcs8(issued.private_key_pem.bytes()) + issued.cert_chain_pems[0].bytes()
                )
            self._write("ca.pem", authority.cert_pem.bytes())
        self.properties |= {
            "ssl.keystore.location": str(self._directory / "broker.pem"),
            "ssl.truststore.location": str(self._directory / "ca.pem"),
            "ssl.client.auth": "required" if self._is_mutual else "none",
        }

    def _add_users(self, users: Mapping[str, str]) -> None:
        if not isinstance(users, Mapping) or not users:
            raise ConfigError("users must map at least one name to its password")
        for number, (name, password) in enumerate(users.items()):
            if not (isinstance(password, str) and password.isprintable() and password):
                raise ConfigError(f"The password of {name!r} must be a string of printable characters")
            Security(username=name, password=password)  # for its checks
            self._password_files[name] = self._write(f"user-{number}.password", password.encode())
        listed = javaproperties.dumps(users, timestamp=False)
        self.properties["sasl.users.file"] = str(self._write("users.properties", listed.encode()))

    def _kept(self, name: str, new: str) -> str:
        path = self._directory / name
        return read_secret(path if path.exists() else self._write(name, new.encode()))

    def _write(self, name: str, content: bytes) -> Path:
        draft = self._directory / f"{name}.new"
        with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(content)
        sync_path(draft)  # ZooKeeper's data is of no use without its credentials
        return draft.replace(self._directory / name)


def _pkcs8(key: bytes) -> bytes:
    """The only form that Java reads."""
    from cryptography.hazmat.primitives import serialization

    return serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _those_set(settings: Mapping[str, str | os.PathLike[str] | None]) -> dict[str, str]:
    return {name: os.fspath(value) for name, value in settings.items() if value}


def _jaas_text(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
