"""SCRAM credentials among a user's settings, in classic Kafka's form. No password can be read from one."""

import base64
import contextlib
import hashlib
import hmac
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from kafkalite.api.entities import EntityPath, entity_parts, entity_path
from kafkalite.api.errors import ErrorCode, error_for
from kafkalite.api.users import (
    MAX_ITERATIONS,
    MIN_ITERATIONS,
    SCRAM_HASHES,
    CredentialChange,
    CredentialInfo,
    SaltedPassword,
    UserOutcome,
)
from kafkalite.metadata.rules.entity_configs import EntityConfigs

USERS = "users"  # the type of entity
_MAX_NAME_CHARACTERS = 255
_MAX_SALT_BYTES = 1024


@dataclass(frozen=True, slots=True)
class ScramCredential:
    """What a server keeps in order to check a password, with the names of RFC 5802."""

    salt: bytes = field(repr=False)
    stored_key: bytes = field(repr=False)
    server_key: bytes = field(repr=False)
    iterations: int

    @classmethod
    def of(cls, mechanism: str, password: SaltedPassword) -> Self:
        hash, salted = SCRAM_HASHES[mechanism], password.salted_password
        stored_key = hashlib.new(hash, hmac.digest(salted, b"Client Key", hash)).digest()
        return cls(password.salt, stored_key, hmac.digest(salted, b"Server Key", hash), password.iterations)

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = dict(part.split("=", 1) for part in text.split(","))
        salt, stored, server = (base64.b64decode(parts[key]) for key in ("salt", "stored_key", "server_key"))
        if not MIN_ITERATIONS <= (iterations := int(parts["iterations"])) <= MAX_ITERATIONS:
            raise ValueError("iterations")
        return cls(salt, stored, server, iterations)

    def to_text(self) -> str:
        salt, stored, server = (
            base64.b64encode(each).decode() for each in (self.salt, self.stored_key, self.server_key)
        )
        return f"salt={salt},stored_key={stored},server_key={server},iterations={self.iterations}"


def user_path(user: str) -> EntityPath:
    return entity_path((USERS, user))


def credentials_of(entities: EntityConfigs, user: str) -> dict[str, ScramCredential]:
    """By mechanism. One that was written into ZooKeeper by hand, and cannot be read, lets nobody in."""
    config, found = entities.get(user_path(user)), {}
    for mechanism in SCRAM_HASHES:
        with contextlib.suppress(KeyError, ValueError):
            found[mechanism] = ScramCredential.parse(config[mechanism])
    return found


def describe(entities: EntityConfigs, users: Sequence[str]) -> Iterator[UserOutcome]:
    """These users, or with none all that have a credential."""
    for user, count in Counter(users or _users_with_settings(entities)).items():
        found = credentials_of(entities, user)
        if count > 1:
            yield UserOutcome(user, error=error_for(ErrorCode.DUPLICATE_RESOURCE, "The user is named twice"))
        elif found:
            yield UserOutcome(user, tuple(CredentialInfo(name, c.iterations) for name, c in found.items()))
        elif users:
            missing = error_for(ErrorCode.RESOURCE_NOT_FOUND, "The user has no stored credential")
            yield UserOutcome(user, error=missing)


def _users_with_settings(entities: EntityConfigs) -> Iterator[str]:
    for path in entities.of_type(USERS):
        match entity_parts(path):
            case [(_, str(user))]:
                yield user


def altered(
    config: Mapping[str, str], changes: Sequence[CredentialChange], *, missing_ok: bool
) -> dict[str, str]:
    """One user's settings after its changes. Its other settings, such as quotas, stay."""
    for change in changes:
        _check(change)
    if len({change.mechanism for change in changes}) < len(changes):
        raise error_for(ErrorCode.DUPLICATE_RESOURCE, "A request can change each credential only once")
    after = dict(config)
    for change in changes:
        if change.password:
            after[change.mechanism] = ScramCredential.of(change.mechanism, change.password).to_text()
        elif after.pop(change.mechanism, None) is None and not missing_ok:
            raise error_for(
                ErrorCode.RESOURCE_NOT_FOUND,
                f"The user has no stored {change.mechanism} credential. "
                "A user of sasl.users.file is removed from that file",
            )
    return after


def _check(change: CredentialChange) -> None:
    if change.mechanism not in SCRAM_HASHES:
        raise error_for(
            ErrorCode.UNSUPPORTED_SASL_MECHANISM, f"The mechanism must be {' or '.join(SCRAM_HASHES)}"
        )
    password, hash_bytes = change.password, hashlib.new(SCRAM_HASHES[change.mechanism]).digest_size
    if not (0 < len(change.user) <= _MAX_NAME_CHARACTERS and change.user.isprintable()):
        problem = f"A user's name must be 1 to {_MAX_NAME_CHARACTERS} printable characters"
    elif password and not MIN_ITERATIONS <= password.iterations <= MAX_ITERATIONS:
        problem = f"The iterations must be from {MIN_ITERATIONS} to {MAX_ITERATIONS}"
    elif password and not 0 < len(password.salt) <= _MAX_SALT_BYTES:
        problem = f"The salt must be 1 to {_MAX_SALT_BYTES} bytes"
    elif password and len(password.salted_password) != hash_bytes:
        problem = f"A salted password of {change.mechanism} must be {hash_bytes} bytes"
    else:
        return
    raise error_for(ErrorCode.UNACCEPTABLE_CREDENTIAL, problem)
