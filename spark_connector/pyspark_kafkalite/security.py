"""The options that get a job in: those of Kafka's Java client, and three that keep a secret in a file."""

import difflib
import re
from typing import Any
from urllib.parse import unquote, urlsplit

from kafkalite import ConfigError
from pyspark_kafkalite.option_values import Options, a_name, one_of

_OAUTH = "kafka.sasl.oauthbearer"
_JAAS, _PROTOCOL, _MECHANISM = "kafka.sasl.jaas.config", "kafka.security.protocol", "kafka.sasl.mechanism"
_HOST_CHECK = "kafka.ssl.endpoint.identification.algorithm"
_KEY, _CHAIN = "kafka.ssl.keystore.key", "kafka.ssl.keystore.certificate.chain"
_HANDLER = "kafka.sasl.login.callback.handler.class"
# Each is a field of KafkaSecurity as it stands.
_FIELDS = {
    "username": "username",
    "passwordFile": "password_file",
    "tokenFile": "token_file",
    "kafka.ssl.truststore.location": "ca_file",
    "kafka.ssl.truststore.certificates": "ca_pem",
    "kafka.ssl.truststore.password": "truststore_password",
    "kafka.ssl.keystore.location": "certificate_file",
    "kafka.ssl.keystore.password": "keystore_password",
    "kafka.ssl.key.password": "key_password",
    f"{_OAUTH}.token.endpoint.url": "token_url",
    f"{_OAUTH}.client.credentials.client.id": "oauth_client_id",
    f"{_OAUTH}.client.credentials.client.secret": "oauth_client_secret",
    f"{_OAUTH}.scope": "oauth_scope",
}
_JAAS_FIELDS = {
    "username": "username",
    "password": "password",
    "clientId": "oauth_client_id",
    "clientSecret": "oauth_client_secret",
    "scope": "oauth_scope",
}
SECRETS = (_JAAS, _KEY, *(name for name in _FIELDS if name.endswith((".password", ".secret"))))
# Each has the values that ask for nothing more than the client does anyway.
_FIXED = {
    "kafka.ssl.keystore.type": ("pem", "jks", "pkcs12"),
    "kafka.ssl.truststore.type": ("pem", "jks", "pkcs12"),
    "kafka.ssl.protocol": ("tls", "tlsv1.2", "tlsv1.3"),  # for Java too, TLSv1.3 allows 1.2
    "kafka.ssl.enabled.protocols": ("tlsv1.2,tlsv1.3", "tlsv1.3,tlsv1.2", "tlsv1.2"),
}
_HONOURED = (*_FIELDS, *_FIXED, _JAAS, _PROTOCOL, _MECHANISM, _HOST_CHECK, _KEY, _CHAIN, _HANDLER)
_FAMILIES = ("kafka.ssl.", "kafka.sasl.", "kafka.security.")
_TUNING = (
    "kafka.sasl.login.refresh.",
    "kafka.sasl.login.retry.",
    f"{_OAUTH}.jwt.validator.",
)  # guards nothing
# A slip in one of these would quietly leave the weaker default in force.
_GUARDS = (_PROTOCOL, "kafka.ssl.truststore.location", "kafka.ssl.keystore.location", "kafka.isolation.level")

# The package is free, since some platforms shade it.
_JAAS_ENTRY = re.compile(r"([\w.$]*?(\w+))\s+(?i:required|requisite|sufficient|optional)\b(.*);", re.DOTALL)
_JAAS_OPTION = re.compile(r"""\s*([\w.-]+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"';]+)""")
_JAAS_MODULES = ("PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule")


def security_settings(given: Options) -> dict[str, Any]:
    """For each client. With none of the options it is empty, and each worker reads its environment."""
    _refuse_unenforced(given)
    fields = _fields(given)
    protocol = given.get(_PROTOCOL, one_of("plaintext", "ssl", "sasl_plaintext", "sasl_ssl"))
    mechanism = given.get(_MECHANISM, one_of("plain", "scram-sha-256", "scram-sha-512", "oauthbearer"))
    if protocol in (None, "plaintext") and not fields:
        return {}
    from kafkalite import KafkaSecurity

    security = KafkaSecurity(
        tls=(protocol or "").endswith("ssl"),
        mechanism=mechanism and mechanism.upper(),
        checks_host_name=given.get(_HOST_CHECK, one_of("https", "")) != "",
        **fields,
    )
    if protocol and ("sasl" in protocol) != security.logs_in:
        raise ConfigError(f"A {_PROTOCOL} of SASL goes with {_JAAS}, username and passwordFile, or tokenFile")
    if protocol and protocol.endswith("ssl") != security.uses_tls:
        raise ConfigError(f"{_PROTOCOL} is {protocol.upper()}, which uses no certificates")
    return {"security": security}


def _fields(given: Options) -> dict[str, Any]:
    fields = _jaas_fields(text) if (text := given.get(_JAAS, str)) else {}
    for name, field in _FIELDS.items():
        if value := given.get(name, str if name in SECRETS else a_name):
            fields[field] = value
    if pem := [text for name in (_CHAIN, _KEY) if (text := given.get(name, str))]:
        fields["certificate_pem"] = "\n".join(pem)
    if fields.get("token_url", "").startswith("file:"):
        fields["token_file"] = unquote(urlsplit(fields.pop("token_url")).path)
    return fields


def _jaas_fields(text: str) -> dict[str, Any]:
    """No message quotes a value."""
    entry = _JAAS_ENTRY.fullmatch(text)
    if not entry or _JAAS_OPTION.sub("", entry[3]).strip():
        raise ConfigError(f'The option {_JAAS} must be like: LoginModule required name="value" ...;')
    if entry[2] not in _JAAS_MODULES:
        raise ConfigError(
            f"The option {_JAAS} names {entry[1]}, and no Java runs here: use {', '.join(_JAAS_MODULES)}"
        )
    fields: dict[str, Any] = {}
    for name, written in _JAAS_OPTION.findall(entry[3]):
        value = re.sub(r"\\(.)", r"\1", written[1:-1]) if written[0] in "\"'" else written
        if name.startswith("extension_"):
            fields["extensions"] = (*fields.get("extensions", ()), (name.removeprefix("extension_"), value))
        elif name in _JAAS_FIELDS:
            fields[_JAAS_FIELDS[name]] = value
        elif name != "serviceName":  # Kerberos's, which is often left in
            raise ConfigError(f"The option {_JAAS} sets {name}, which is not supported: remove it")
    return fields


def _refuse_unenforced(given: Options) -> None:
    for name, values in _FIXED.items():
        given.get(name, one_of(*values))
    if (handler := given.get(_HANDLER, str)) and not handler.endswith(".OAuthBearerLoginCallbackHandler"):
        raise ConfigError(f"The option {_HANDLER} names Java code, and none runs here: give tokenFile")
    for name in given.names:
        if name.startswith("kafka.") and name not in (*_HONOURED, *_GUARDS):
            if meant := difflib.get_close_matches(name, _GUARDS, n=1, cutoff=0.9):
                raise ConfigError(f"Unknown option {name!r}: the nearest is {meant[0]!r}")
            if name.startswith(_FAMILIES) and not name.startswith(_TUNING):
                raise ConfigError(f"The option {name} is not supported, and would not be enforced: remove it")
