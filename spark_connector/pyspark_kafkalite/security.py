"""The options that get a job in. Spark shows options in plans and logs, so these only ever name files."""

from typing import Any

from kafkalite import ConfigError
from pyspark_kafkalite.given import Given, a_name, one_of

_FIELDS = {
    "username": "username",
    "passwordFile": "password_file",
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


def security_settings(given: Given) -> dict[str, Any]:
    """For each client. With none of the options it is empty, and each worker reads its environment."""
    given.refuse(_REFUSED)
    for store in ("keystore", "truststore"):
        given.get(f"kafka.ssl.{store}.type", one_of("pem"))
    fields: dict[str, Any] = {field: given.get(name, a_name) for name, field in _FIELDS.items()}
    protocol = given.get("kafka.security.protocol", one_of("plaintext", "ssl", "sasl_plaintext", "sasl_ssl"))
    if protocol in (None, "plaintext") and not any(fields.values()):
        return {}
    from kafkalite import Security

    security = Security(tls=(protocol or "").endswith("ssl"), **fields)
    if protocol and ("sasl" in protocol) != bool(security.username):
        raise ConfigError("The options username and passwordFile go with a kafka.security.protocol of SASL")
    if protocol and protocol.endswith("ssl") != security.uses_tls:
        raise ConfigError(f"kafka.security.protocol is {protocol.upper()}, which uses no certificates")
    return {"security": security}
