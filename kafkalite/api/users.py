"""Users' SCRAM credentials (KIP-554), and the renewal of a login on a gRPC stream."""

from dataclasses import dataclass, field

from kafkalite.api.errors import KafkaliteError
from kafkalite.api.request import Request

SCRAM_HASHES = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}  # in the order of Kafka's codes
MIN_ITERATIONS, MAX_ITERATIONS = 4096, 16_384  # as in Kafka
MAX_CREDENTIAL_CHANGES = 2000  # in one request


@dataclass(frozen=True, slots=True)
class CredentialInfo:
    """All that a client may know of a credential."""

    mechanism: str
    iterations: int


@dataclass(frozen=True, slots=True)
class UserOutcome:
    user: str
    credentials: tuple[CredentialInfo, ...] = ()  # only in a description
    error: KafkaliteError | None = None


@dataclass(frozen=True, slots=True)
class UserOutcomes:
    users: tuple[UserOutcome, ...]


@dataclass(frozen=True, slots=True)
class DescribeUsersRequest(Request[UserOutcomes]):
    users: tuple[str, ...] = ()  # none means all


@dataclass(frozen=True, slots=True)
class SaltedPassword:
    iterations: int
    salt: bytes = field(repr=False)
    salted_password: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class CredentialChange:
    user: str
    mechanism: str
    password: SaltedPassword | None = None  # None deletes the credential


@dataclass(frozen=True, slots=True)
class AlterUsersRequest(Request[UserOutcomes]):
    """Each user's changes are made together or not at all."""

    changes: tuple[CredentialChange, ...]
    missing_ok: bool = False  # to delete a credential that does not exist is then no error


@dataclass(frozen=True, slots=True)
class Reauthenticated:
    session_lifetime_ms: int | None


@dataclass(frozen=True, slots=True)
class ReauthenticateRequest(Request[Reauthenticated]):
    """Prolongs the login of the stream that carries it. The principal must stay the same."""

    authorization: str = field(repr=False)  # as in the metadata of a call
