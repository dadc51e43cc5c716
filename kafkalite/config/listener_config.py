"""Parses a broker's listeners, and checks that each has what its protocol needs and is safe to open."""

import dataclasses
import ipaddress
import re
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from kafkalite.api.errors import ConfigError
from kafkalite.api.metadata import Endpoint
from kafkalite.config.settings import noting, raise_together

if TYPE_CHECKING:
    from kafkalite.config.broker_config import BrokerConfig

C = TypeVar("C", bound="BrokerConfig")

GRPC = "GRPC"
PLAINTEXT = "PLAINTEXT"
SECURED = ("SSL", "SASL_PLAINTEXT", "SASL_SSL")
PROTOCOLS = (PLAINTEXT, *SECURED, GRPC, *(f"{GRPC}_{each}" for each in SECURED))
PASSWORD_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
OAUTHBEARER = "OAUTHBEARER"


def parse_listener(text: str) -> Endpoint:
    match = re.fullmatch(r"([\w-]+)://\[?([\w.:%-]*?)\]?:(\d{1,5})", text)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError("a list of NAME://host:port")
    name = match[1].upper()
    protocol = GRPC if name.startswith(GRPC) and name not in PROTOCOLS else name
    return Endpoint(name, protocol, match[2] or "0.0.0.0", int(match[3]))


def parse_listener_protocol(text: str) -> tuple[str, str]:
    name, _, protocol = text.upper().partition(":")
    if not protocol:
        raise ValueError("a list of NAME:PROTOCOL")
    return name.strip(), protocol.strip()


def parse_metrics_endpoint(text: str) -> Endpoint | None:
    match = re.fullmatch(r"\[?([\w.:%-]*?)\]?:(\d{1,5})", text)
    if text and (not match or int(match[2]) > 65535):
        raise ValueError("host:port, or empty for no metrics")
    return Endpoint("METRICS", "HTTP", match[1] or "0.0.0.0", int(match[2])) if match else None


def parse_metrics_address(text: str) -> str:
    parse_metrics_endpoint(text)
    return text


def parse_key_set_url(text: str) -> str:
    url = urlsplit(text)
    is_safe = url.scheme in ("file", "https") or (url.scheme == "http" and is_loopback(url.hostname or ""))
    if text and not (is_safe and text.startswith(url.scheme)):
        raise ValueError("a URL that starts with https: or file:, or on loopback with http:")
    return text


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_metrics_listener(config: "BrokerConfig") -> None:
    metrics = config.metrics_endpoint
    if metrics and not (is_loopback(metrics.host) or config.allow_unauthenticated_network):
        raise ConfigError(
            f"metrics.address {metrics.address} would show the metrics, unencrypted, to anyone on "
            "the network. Use 127.0.0.1, or set allow.unauthenticated.network=true"
        )


def with_listeners_resolved(config: C) -> C:
    """Gives each listener its protocol and advertised address, and raises all that is wrong with them."""
    protocols = dict(config.listener_security_protocol_map)
    advertised = {endpoint.listener: endpoint for endpoint in config.advertised_listeners}
    bound, told, problems = [], [], list[str]()
    for listener in config.listeners:
        name, protocol = listener.listener, protocols.get(listener.listener, listener.protocol)
        bound.append(dataclasses.replace(listener, protocol=protocol))
        told.append(dataclasses.replace(advertised.pop(name, listener), protocol=protocol))
        with noting(problems):
            _check_listener(config, bound[-1], told[-1])
    if len({listener.listener for listener in bound}) < len(bound):
        problems.append("listeners must each have a name of their own")
    for name in advertised:
        problems.append(f"advertised.listeners names {name}, which is not in listeners")
    with noting(problems):
        _refuse_idle_guards(config, bound)
    speak_grpc = [listener.listener for listener in bound if listener.speaks_grpc]
    peer_listener = config.inter_broker_listener_name or next(iter(speak_grpc), "")
    if peer_listener not in speak_grpc:
        problems.append(
            "Brokers speak gRPC to each other: listeners needs one such as GRPC://127.0.0.1:50051, "
            "and inter.broker.listener.name, if set, must name it"
        )
    raise_together(problems)
    return dataclasses.replace(
        config,
        listeners=tuple(bound),
        advertised_listeners=tuple(told),
        inter_broker_listener_name=peer_listener,
    )


def _refuse_idle_guards(config: "BrokerConfig", listeners: list[Endpoint]) -> None:
    """Whoever set one of these believes that the broker is protected."""
    has_tls, authenticates = any(e.uses_tls for e in listeners), any(map(config.authenticates, listeners))
    for name, is_idle, protocols in (
        ("ssl.client.auth", config.ssl_client_auth == "required" and not has_tls, "SSL"),
        ("ssl.keystore.location", config.ssl_keystore_location and not (has_tls or authenticates), "SSL"),
        ("sasl.users.file", config.sasl_users_file and not authenticates, "SASL_PLAINTEXT"),
        (
            "sasl.oauthbearer.jwks.endpoint.url",
            config.sasl_oauthbearer_jwks_endpoint_url and not any(e.uses_sasl for e in listeners),
            "SASL_PLAINTEXT",
        ),
    ):
        if is_idle:
            raise ConfigError(
                f"{name} would protect nothing, since no listener speaks {protocols} or SASL_SSL. "
                "Give a listener that protocol, or remove the setting"
            )


def _check_listener(config: "BrokerConfig", bound: Endpoint, told: Endpoint) -> None:
    if bound.protocol not in PROTOCOLS:
        raise ConfigError(
            f"Listener {bound.listener} must speak one of {', '.join(PROTOCOLS)}: "
            "say which in listener.security.protocol.map"
        )
    takes_tokens = OAUTHBEARER in config.sasl_enabled_mechanisms
    if config.sasl_oauthbearer_jwks_endpoint_url and not takes_tokens:
        raise ConfigError("sasl.oauthbearer.jwks.endpoint.url needs OAUTHBEARER in sasl.enabled.mechanisms")
    needs = {
        "ssl.keystore.location": bound.uses_tls,
        "ssl.truststore.location": bound.uses_tls and config.ssl_client_auth == "required",
        "sasl.users.file": bound.uses_sasl and not takes_tokens,
        "sasl.oauthbearer.jwks.endpoint.url": bound.uses_sasl and takes_tokens,
        "sasl.oauthbearer.expected.issuer": bound.uses_sasl and takes_tokens,
        "sasl.oauthbearer.expected.audience": bound.uses_sasl and takes_tokens,
        "sasl.enabled.mechanisms": bound.uses_sasl and not bound.speaks_grpc,
        "inter.broker.secret.file": config.authenticates(bound),
    }
    problems = [
        f"Listener {bound.listener} speaks {bound.protocol}, so {name} must be set"
        for name, is_needed in needs.items()
        if is_needed and not getattr(config, name.replace(".", "_"))
    ]
    if not (is_loopback(bound.host) or config.authenticates(bound) or config.allow_unauthenticated_network):
        problems.append(
            f"Listener {bound.listener} on {bound.address} would let anyone on the network read and "
            "write all data. Listen on 127.0.0.1, make it authenticate (SASL or mutual TLS), "
            "or set allow.unauthenticated.network=true"
        )
    if told.host in ("0.0.0.0", "::"):
        problems.append(f"Listener {bound.listener} needs a reachable address in advertised.listeners")
    raise_together(problems)
