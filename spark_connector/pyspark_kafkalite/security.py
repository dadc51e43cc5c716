"""The options that get a job in. Spark shows options in plans and logs, so these only ever name files."""

import difflib
from typing import Any

from kafkalite import ConfigError
from pyspark_kafkalite.option_values import Options, a_name, one_of

_FIELDS = {
    "username": "username",
    "passwordFile": "password_file",
    "tokenFile": "token_file",
    "kafka.ssl.truststore.location": "ca_file",
    "kafka.ssl.keystore.location": "certificate_file",
}
_USE_A_FILE = "Spark would show the secret. Give username and passwordFile"
_USE_PEM = "Spark would show the secret. Give a PEM file, with any key in it unencrypted"
_REFUSED = {
    "kafka.sasl.jaas.config": _USE_A_FILE,
    "kafka.sasl.password": _USE_A_FILE,
    "kafka.ssl.key.password": _USE_PEM,
    "kafka.ssl.keystore.key": _USE_PEM,
    "kafka.ssl.keystore.password": _USE_PEM,
    "kafka.ssl.truststore.password": _USE_PEM,
}
# Each has the values that ask for nothing more than the client does anyway.
_FIXED = {
    "kafka.ssl.keystore.type": ("pem",),
    "kafka.ssl.truststore.type": ("pem",),
    "kafka.ssl.endpoint.identification.algorithm": ("https", ""),
    "kafka.ssl.protocol": ("tls", "tlsv1.2", "tlsv1.3"),  # for Java too, TLSv1.3 allows 1.2
    "kafka.ssl.enabled.protocols": ("tlsv1.2,tlsv1.3", "tlsv1.3,tlsv1.2", "tlsv1.2"),
}
_PROTOCOL, _MECHANISM = "kafka.security.protocol", "kafka.sasl.mechanism"
_HONOURED = (*_FIELDS, *_FIXED, _PROTOCOL, _MECHANISM)
_FAMILIES = ("kafka.ssl.", "kafka.sasl.", "kafka.security.")
# A slip in one of these would quietly leave the weaker default in force.
_GUARDS = (_PROTOCOL, "kafka.ssl.truststore.location", "kafka.ssl.keystore.location", "kafka.isolation.level")


def security_settings(given: Options) -> dict[str, Any]:
    """For each client. With none of the options it is empty, and each worker reads its environment."""
    given.refuse(_REFUSED)
    _refuse_unenforced(given)
    fields: dict[str, Any] = {field: given.get(name, a_name) for name, field in _FIELDS.items()}
    protocol = given.get(_PROTOCOL, one_of("plaintext", "ssl", "sasl_plaintext", "sasl_ssl"))
    mechanism = given.get(_MECHANISM, one_of("plain", "scram-sha-256", "scram-sha-512", "oauthbearer"))
    if protocol in (None, "plaintext") and not any(fields.values()):
        return {}
    from kafkalite import Security

    security = Security(tls=(protocol or "").endswith("ssl"), **fields)
    if protocol and ("sasl" in protocol) != security.logs_in:
        raise ConfigError(
            "The options username and passwordFile, or tokenFile, go with a kafka.security.protocol of SASL"
        )
    if protocol and protocol.endswith("ssl") != security.uses_tls:
        raise ConfigError(f"kafka.security.protocol is {protocol.upper()}, which uses no certificates")
    if mechanism and security.logs_in and (mechanism == "oauthbearer") != bool(security.token_file):
        raise ConfigError(f"The option tokenFile goes with a {_MECHANISM} of OAUTHBEARER")
    if mechanism not in (None, "plain") and security.username and not security.uses_tls:
        raise ConfigError(
            f"{_MECHANISM} is SCRAM, but without TLS the password would be sent in the clear: "
            "use SASL_SSL, or accept that with PLAIN"
        )
    return {"security": security}


def _refuse_unenforced(given: Options) -> None:
    for name, values in _FIXED.items():
        given.get(name, one_of(*values))
    for name in given.names:
        if name.startswith("kafka.") and name not in (*_HONOURED, *_GUARDS):
            if meant := difflib.get_close_matches(name, _GUARDS, n=1, cutoff=0.9):
                raise ConfigError(f"Unknown option {name!r}: the nearest is {meant[0]!r}")
            if name.startswith(_FAMILIES):
                raise ConfigError(f"The option {name} is not supported, and would not be enforced: remove it")
