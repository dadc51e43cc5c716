"""How the side that dials proves who it is, and whom it trusts."""

import base64
import functools
import hashlib
import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import grpc

from kafkalite.api.errors import ConfigError
from kafkalite.config.settings import boolean, parse_value
from kafkalite.wire.grpc.forking import start_grpc

if TYPE_CHECKING:
    from kafkalite.config.broker_config import BrokerConfig

File = str | os.PathLike[str]

_TEXTS = ("username", "password", "token")
_FILES = ("password_file", "token_file", "ca_file", "certificate_file", "key_file")
_MAX_FILE_BYTES = 4 << 20
_MIN_SECRET_CHARACTERS = 16


@dataclass(frozen=True, kw_only=True)
class Security:
    """A client's credentials. `Security()` is none, whatever the environment holds.

    `ca_file` or `certificate_file` turns TLS on. `tls=True` alone trusts the public authorities.
    Those files are PEM, and `certificate_file` may hold the key as well. A `token_file` is read again
    before its token expires, so a client goes on for as long as something renews the file.
    """

    username: str | None = None
    password: str | None = field(default=None, repr=False)
    password_file: File | None = None
    token: str | None = field(default=None, repr=False)
    token_file: File | None = None
    ca_file: File | None = None
    certificate_file: File | None = None
    key_file: File | None = None
    tls: bool = False

    def __post_init__(self) -> None:
        for name in _TEXTS:
            if not isinstance(getattr(self, name), str | None):
                raise ConfigError(f"{name} must be a string")
        if self.password and self.password_file:
            raise ConfigError("Give a password or a password file, not both")
        if bool(self.username) != bool(self.password or self.password_file):
            raise ConfigError("A username and a password must be given together")
        if sum(map(bool, (self.username, self.token, self.token_file))) > 1:
            raise ConfigError("Give only one of a username, a token and a token file")
        if ":" in (self.username or ""):
            raise ConfigError("A username cannot hold a colon")
        if self.key_file and not self.certificate_file:
            raise ConfigError("A key file needs a certificate file")

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        """Each field is KAFKALITE_ and its name in capitals. An empty variable is as good as none."""
        given: dict[str, Any] = {
            name: environment.get(_variable(name)) or None for name in (*_TEXTS, *_FILES)
        }
        tls = parse_value("KAFKALITE_TLS", boolean, environment.get("KAFKALITE_TLS") or "false")
        try:
            return cls(tls=tls, **given)
        except ConfigError as error:
            raise ConfigError(f"{error}: check the KAFKALITE_ variables of the environment") from None

    def to_environment(self) -> dict[str, str]:
        """What `from_environment` reads, for another process."""
        values = {name: getattr(self, name) for name in (*_TEXTS, *_FILES)}
        values["tls"] = self.tls and "true"
        return {_variable(name): os.fspath(value) for name, value in values.items() if value}

    @property
    def logs_in(self) -> bool:
        return bool(self.username or self.token or self.token_file)

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls or self.ca_file or self.certificate_file)

    def channel_credentials(self) -> grpc.ChannelCredentials | None:
        """For `grpc.secure_channel`, or None without TLS. The files are read anew each time."""
        if not self.uses_tls:
            return None
        check_pem_files(ssl.PROTOCOL_TLS_CLIENT, self.ca_file, self.certificate_file, self.key_file)
        files = (self.ca_file, self.key_file or self.certificate_file, self.certificate_file)
        start_grpc()
        return grpc.ssl_channel_credentials(*[read_file(each) if each else None for each in files])

    def metadata(self) -> tuple[tuple[str, str], ...]:
        """The metadata that authenticates each gRPC call."""
        if token := read_secret(self.token_file) if self.token_file else self.token:
            if not re.fullmatch(r"[\w.~+/=-]+", token := token.strip(), re.ASCII):
                raise ConfigError(f"{self.token_file or 'token'} must hold a bearer token, and nothing else")
            return (("authorization", f"Bearer {token}"),)
        if not self.username:
            return ()
        password = read_secret(self.password_file) if self.password_file else self.password
        return (("authorization", f"Basic {_base64(f'{self.username}:{password}')}"),)


@dataclass(frozen=True, kw_only=True)
class BrokerSecurity(Security):
    """A broker's, towards the inter-broker listeners. The shared secret is what tells it from a client."""

    secret: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, config: "BrokerConfig") -> "BrokerSecurity":
        secret = broker_secret(config.inter_broker_secret_file) if config.inter_broker_secret_file else None
        if not config.inter_broker_listener.uses_tls:
            return cls(secret=secret)
        return cls(
            secret=secret,
            tls=True,
            ca_file=config.ssl_truststore_location or None,
            certificate_file=config.ssl_keystore_location if config.ssl_client_auth == "required" else None,
        )

    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {_base64(self.secret)}"),) if self.secret else ()


@functools.cache
def broker_secret(path: str) -> str:
    """Read once, so that what a broker presents is what it demands."""
    if len(secret := read_secret(path)) < _MIN_SECRET_CHARACTERS:
        raise ConfigError(
            f"{path} must hold at least {_MIN_SECRET_CHARACTERS} characters: "
            "make it with `openssl rand -hex 32`"
        )
    return secret


def zookeeper_credentials(config: "BrokerConfig") -> str:
    """Without a file of their own, they follow from the brokers' secret, which they do not give away."""
    if not (path := config.zookeeper_credentials_file):
        secret = broker_secret(config.inter_broker_secret_file)
        return "kafkalite:" + hashlib.sha256(f"zookeeper:{secret}".encode()).hexdigest()
    name, _, password = (credentials := read_secret(path)).partition(":")
    if not (name and password):
        raise ConfigError(f"{path} must hold the line name:password")
    return credentials


def read_file(path: File) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}") from None
    if len(content) > _MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {_MAX_FILE_BYTES >> 20} MB")
    return content.removeprefix(b"\xef\xbb\xbf")


def read_text(path: File) -> str:
    try:
        return read_file(path).decode()
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_secret(path: File) -> str:
    if not (secret := read_text(path).strip("\r\n")) or "\n" in secret:
        raise ConfigError(f"{path} must hold one line")
    return secret


def check_pem_files(
    side: Any, ca_file: File | None, certificate_file: File | None, key_file: File | None = None
) -> ssl.SSLContext:
    """A context that holds them. gRPC would take a bad file in silence, and then fail every handshake."""

    def refuse_encrypted() -> str:
        raise ConfigError(f"The key in {key_file or certificate_file} is encrypted: give it unencrypted")

    context = ssl.SSLContext(side)
    if ca_file:
        authorities = read_file(ca_file).decode("ascii", "ignore")
        try:
            context.load_verify_locations(cadata=authorities)
        except (ssl.SSLError, ValueError):
            raise ConfigError(f"{ca_file} must hold certificates in PEM form") from None
    if certificate_file:
        files = [Path(each).expanduser() for each in (certificate_file, key_file or certificate_file)]
        for each in files:
            read_file(each)
        try:
            context.load_cert_chain(files[0], files[1], refuse_encrypted)
        except ssl.SSLError:
            names = " and ".join(dict.fromkeys(map(str, files)))
            raise ConfigError(f"{names} must hold a certificate and its private key, in PEM form") from None
    return context


def _variable(name: str) -> str:
    return f"KAFKALITE_{name.upper()}"


def _base64(text: str) -> str:
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()
