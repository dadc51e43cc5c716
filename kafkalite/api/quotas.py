"""Clients' quotas, the requests that list and change them, and how a broker holds a connection to them."""

from dataclasses import dataclass, field

from kafkalite.api.request import Done, Request

DEFAULT = ""  # in place of a name: each user, or each client id, that has no quota of its own

# Kafka's names for what can be limited, on each broker.
PRODUCER_BYTE_RATE = "producer_byte_rate"
CONSUMER_BYTE_RATE = "consumer_byte_rate"
REQUEST_PERCENTAGE = "request_percentage"  # of the time of the broker's one thread
LIMITS = (PRODUCER_BYTE_RATE, CONSUMER_BYTE_RATE, REQUEST_PERCENTAGE)


@dataclass(frozen=True, slots=True)
class Quota:
    """The limits of a user, of a client id, or of a user's client id."""

    user: str | None  # without "User:"
    client_id: str | None
    limits: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Quotas:
    quotas: tuple[Quota, ...]


@dataclass(frozen=True, slots=True)
class DescribeQuotasRequest(Request[Quotas]):
    """All of them."""


@dataclass(frozen=True, slots=True)
class AlterQuotaRequest(Request[Done]):
    """Limits that it does not name stay as they are."""

    quota: Quota
    unset: tuple[str, ...] = ()
    validate_only: bool = False


@dataclass(frozen=True, slots=True)
class Throttled:
    """From a broker, unasked: it starts no request of this stream for so long, and that is no failure."""

    duration_ms: int
