"""Who a client's certificate says that it is."""

import functools

from kafkalite.api.errors import AuthenticationError


@functools.lru_cache(256)  # the gateway asks for each call
def certificate_principal(der: bytes) -> str:
    """As Kafka names it by default: the whole subject, such as User:CN=shop,O=Example."""
    from cryptography import x509  # slow to load, and only mutual TLS needs it

    try:
        return f"User:{x509.load_der_x509_certificate(der).subject.rfc4514_string()}"
    except (ValueError, TypeError, x509.InvalidVersion) as error:  # its parser is stricter than TLS's
        raise AuthenticationError(
            f"The subject of the client's certificate cannot be read: {error}"
        ) from None
