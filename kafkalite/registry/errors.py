"""The registry's errors, under the numbers of Confluent's REST API."""

from enum import IntEnum

from kafkalite.api.errors import KafkaliteError


class Code(IntEnum):
    """The first three digits are the HTTP status."""

    BAD_REQUEST = 400
    UNAUTHORIZED = 401
    FORBIDDEN = 40301
    SUBJECT_NOT_FOUND = 40401
    VERSION_NOT_FOUND = 40402
    SCHEMA_NOT_FOUND = 40403
    SUBJECT_SOFT_DELETED = 40404
    SUBJECT_NOT_SOFT_DELETED = 40405
    VERSION_SOFT_DELETED = 40406
    VERSION_NOT_SOFT_DELETED = 40407
    COMPATIBILITY_NOT_CONFIGURED = 40408
    MODE_NOT_CONFIGURED = 40409
    INCOMPATIBLE_SCHEMA = 409
    UNPROCESSABLE = 422
    INVALID_SCHEMA = 42201
    INVALID_VERSION = 42202
    INVALID_COMPATIBILITY_LEVEL = 42203
    INVALID_MODE = 42204
    OPERATION_NOT_PERMITTED = 42205
    REFERENCE_EXISTS = 42206
    INVALID_SUBJECT = 42208
    SCHEMA_TOO_LARGE = 42209
    STORE_ERROR = 50001
    OPERATION_TIMEOUT = 50002


class RegistryError(KafkaliteError):
    """A registry refused a request, or a schema cannot be used. `error_code` is Confluent's number."""

    def __init__(self, message: str, error_code: int = Code.INVALID_SCHEMA) -> None:
        super().__init__(message)
        self.error_code = int(error_code)

    @property
    def status(self) -> int:
        return int(str(self.error_code)[:3])


def invalid_schema(reason: object) -> RegistryError:
    return RegistryError(f"Invalid schema: {shortened(reason)}")


def shortened(text: object, most: int = 600) -> str:
    """Libraries quote whole schemas and values, with the cause at either end."""
    whole = str(text)
    return whole if len(whole) <= most else f"{whole[: most // 2]} ... {whole[-most // 2 :]}"
