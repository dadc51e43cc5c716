"""Loads certificates and keys into a TLS context, from any of the stores that Java's client takes."""

import base64
import hashlib
import io
import itertools
import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from kafkalite.api.errors import ConfigError
from kafkalite.wire.grpc.security import File, read_file

_PEM_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----(.+?)-----END \1-----", re.DOTALL)
_JKS_MAGIC = b"\xfe\xed\xfe\xed"
_JKS_KEY_ENTRY = 1
# DER up to the sealed bytes: a sequence, the key protector's OID, and the tag and length of an octet string.
_DER_LENGTH = rb"(?:[\0-\x7f]|\x81.|\x82..)"
_JKS_SEALED = re.compile(
    rb"\x30%b\x30.\x06\x0a\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01(?:\x05\0)?\x04%b"
    % (_DER_LENGTH, _DER_LENGTH),
    re.DOTALL,
)
_SHA1_BYTES = 20


class Store(NamedTuple):
    name: str  # for messages
    content: bytes

    @classmethod
    def of(cls, text: str | None, *files: File | None) -> "Store":
        if text:
            return cls("The PEM text", text.encode())
        given = list(filter(None, files))
        return cls(" and ".join(map(str, given)), b"\n".join(map(read_file, given)))


def trust(context: ssl.SSLContext, store: Store, password: str | None) -> None:
    try:
        context.load_verify_locations(cadata=b"".join(_read(store, password, wants_key=False)[0]))
    except (ssl.SSLError, ValueError) as error:
        raise ConfigError(
            f"{store.name} must hold certificates, as PEM, JKS or PKCS12, "
            f"and the password must be its own: {error}"
        ) from None


def present(context: ssl.SSLContext, store: Store, password: str | None, key_password: str | None) -> None:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as forms

    try:
        chain, key = _read(store, password, key_password or password, wants_key=True)
        if key is None:
            raise ValueError("it has no key")
        # `ssl` takes a key only from a file, so that gets a password which is never stored.
        once = os.urandom(24).hex().encode()
        with tempfile.NamedTemporaryFile() as file:
            file.write("".join(map(ssl.DER_cert_to_PEM_cert, chain)).encode())
            file.write(
                key.private_bytes(
                    forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.BestAvailableEncryption(once)
                )
            )
            file.flush()
            context.load_cert_chain(file.name, password=once)
    except (ssl.SSLError, ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise ConfigError(
            f"{store.name} must hold a certificate and its private key, as PEM, JKS or PKCS12, "
            f"and the passwords must be its own: {error}"
        ) from None


def _read(
    store: Store, password: str | None, key_password: str | None = None, *, wants_key: bool
) -> tuple[list[bytes], Any]:
    """The certificates as DER, with the key's own first, and the key if it is wanted."""
    if store.content.startswith(_JKS_MAGIC):
        return _read_jks(store.content, password, key_password or "", wants_key)
    if blocks := _PEM_BLOCK.findall(store.content):
        return _read_pem(blocks, key_password, wants_key)
    from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

    key, own, others = pkcs12.load_key_and_certificates(
        store.content, password.encode() if password else None
    )
    return [each.public_bytes(Encoding.DER) for each in (own, *others) if each], key


def _read_pem(
    blocks: list[tuple[bytes, bytes]], password: str | None, wants_key: bool
) -> tuple[list[bytes], Any]:
    """A property often has a block on one line, which Java takes and OpenSSL does not."""
    chain = [base64.b64decode(body) for label, body in blocks if label == b"CERTIFICATE"]
    for label, body in blocks:
        if wants_key and label.endswith(b"PRIVATE KEY"):
            return chain, _key(base64.b64decode(body), password if label.startswith(b"ENCRYPTED") else None)
    return chain, None


def _key(der: bytes, password: str | None = None) -> Any:
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    return load_der_private_key(der, password.encode() if password else None)


def _read_jks(
    content: bytes, password: str | None, key_password: str, wants_key: bool
) -> tuple[list[bytes], Any]:
    """As in Java, a store opens without its password, which only vouches for it."""
    body, digest = content[:-_SHA1_BYTES], content[-_SHA1_BYTES:]
    if password and _sha1(password, b"Mighty Aphrodite" + body) != digest:
        raise ValueError("the store's password is wrong")
    entries = list(_jks_entries(io.BytesIO(body)))
    for chain, sealed in entries:
        if wants_key and sealed:
            return chain, _key(_unsealed(sealed, key_password))
    return [chain[0] for chain, _ in entries if chain], None


def _jks_entries(file: io.BytesIO) -> Iterator[tuple[list[bytes], bytes | None]]:
    """Each one's certificates, and its sealed key if it has one."""

    def take(size: int) -> bytes:
        if len(taken := file.read(size)) < size:
            raise ValueError("it is cut short")
        return taken

    def number(size: int = 4) -> int:
        return int.from_bytes(take(size))

    def certificate() -> bytes:
        take(number(2))  # its type
        return take(number())

    take(8)  # the magic and the version
    for _ in range(number()):
        kind = number()
        take(number(2) + 8)  # its alias and date
        if kind == _JKS_KEY_ENTRY:
            sealed = take(number())
            yield [certificate() for _ in range(number())], sealed
        else:
            yield [certificate()], None


def _unsealed(sealed: bytes, password: str) -> bytes:
    """Undoes Sun's key protector: a salt, the key under a stream of SHA-1 digests, and the key's digest."""
    if not (found := _JKS_SEALED.match(sealed)):
        raise ValueError("its key is not protected as JKS does it")
    data = sealed[found.end() :]
    salt, hidden, check = data[:_SHA1_BYTES], data[_SHA1_BYTES:-_SHA1_BYTES], data[-_SHA1_BYTES:]
    digests = itertools.accumulate(itertools.repeat(0), lambda last, _: _sha1(password, last), initial=salt)
    stream = itertools.chain.from_iterable(itertools.islice(digests, 1, None))
    key = bytes(a ^ b for a, b in zip(hidden, stream, strict=False))
    if _sha1(password, key) != check:
        raise ValueError("the key's password is wrong")
    return key


def _sha1(password: str, data: bytes) -> bytes:
    return hashlib.sha1(password.encode("utf-16-be") + data).digest()
