"""One call of the protocol: its versions, its headers, and its request and response in both directions.

A frame that is read has lost its length prefix, as the framer gives it. A frame that is written has it.
Every fault in a frame raises InvalidRequestError.
"""

import struct
import sys
from functools import cache, partial
from typing import Any, Generic, TypeVar

from kafkalite.api.errors import ErrorCode, InvalidRequestError
from kafkalite.api.request import MAX_ELEMENTS
from kafkalite.wire.kafka.codec.reader import Reader, derive_reader
from kafkalite.wire.kafka.codec.schema import Int16, Int32, Struct
from kafkalite.wire.kafka.codec.writer import Buffers, Writer, derive_writer

Request = TypeVar("Request", bound=Struct)
Response = TypeVar("Response", bound=Struct)

_API_VERSIONS_KEY = 18
_UNSUPPORTED_VERSION = ErrorCode.UNSUPPORTED_VERSION.to_bytes(2)
_put_length = struct.Struct(">i").pack_into
_response_start = struct.Struct(">4xi").pack


class RequestHeader(Struct):
    """What every version of the header shares. Its client id is never compact."""

    request_api_key: Int16
    request_api_version: Int16
    correlation_id: Int32
    client_id: str | None


class ResponseHeader(Struct):
    correlation_id: Int32


_request_header_reader = cache(partial(derive_reader, RequestHeader, 1, flexible=False))
_request_header_writer = cache(partial(derive_writer, RequestHeader, 1, flexible=False))
_response_header_reader = cache(partial(derive_reader, ResponseHeader, 0, flexible=False))


def read_request_header(frame: memoryview) -> tuple[RequestHeader, memoryview]:
    """The header of any request, known or not, and the rest of the frame for `Api.read_request`."""
    header, at = _request_header_reader()(frame, 0)
    return header, frame[at:]


class Api(Generic[Request, Response]):
    def __init__(
        self,
        key: int,
        request: type[Request],
        response: type[Response],
        *,
        versions: tuple[int, int],
        flexible_since: int | None,
        advertised_since: int | None = None,
    ) -> None:
        self.key = key
        self.name = request.__name__.removesuffix("Request")
        self.request = request
        self.response = response
        self.versions = range(versions[0], versions[1] + 1)
        self.advertised = range(
            versions[0] if advertised_since is None else advertised_since, versions[1] + 1
        )
        self._flexible_since = flexible_since
        # A version's code is derived on first use.
        self._request_reader = cache(partial(self._derive_reader, request, MAX_ELEMENTS))
        # Only its size bounds a response: a large cluster's metadata has more elements than any request may.
        self._response_reader = cache(partial(self._derive_reader, response, sys.maxsize))
        self._request_writer = cache(partial(self._derive_writer, request))
        self._response_writer = cache(partial(self._derive_writer, response))

    def __repr__(self) -> str:
        return self.name

    def read_request(self, version: int, rest: memoryview) -> Request:
        """The request in what `read_request_header` left.

        Bytes after it are ignored: librdkafka leaves three after a Metadata request for all topics.
        """
        request: Request = self._request_reader(version)(rest, 0)[0]
        return request

    def write_response(self, version: int, correlation_id: int, response: Response) -> Buffers:
        start = bytearray(_response_start(correlation_id))
        return _with_length(self._response_writer(version)(response, start))

    def write_request(
        self, version: int, correlation_id: int, request: Request, *, client_id: str | None = None
    ) -> Buffers:
        write = self._request_writer(version)
        header = RequestHeader(
            request_api_key=self.key,
            request_api_version=version,
            correlation_id=correlation_id,
            client_id=client_id,
        )
        (start,) = _request_header_writer()(header, bytearray(4))
        return _with_length(write(request, start))

    def read_response(self, version: int, frame: memoryview) -> tuple[int, Response]:
        """The correlation id and the response, which must fill the frame."""
        header, at = _response_header_reader()(frame, 0)
        if self.key == _API_VERSIONS_KEY and frame[at : at + 2] == _UNSUPPORTED_VERSION:
            version = 0  # the one form that a broker can be sure the client reads
        response, at = self._response_reader(version)(frame, at)
        if at != len(frame):
            raise InvalidRequestError(
                f"Malformed {self.response.__name__} v{version}: {len(frame) - at} bytes follow its end"
            )
        return header.correlation_id, response

    def _derive_reader(self, message: type[Any], max_elements: int, version: int) -> Reader[Any]:
        return derive_reader(message, version, max_elements=max_elements, **self._form(message, version))

    def _derive_writer(self, message: type[Struct], version: int) -> Writer:
        return derive_writer(message, version, **self._form(message, version))

    def _form(self, message: type[Struct], version: int) -> dict[str, bool]:
        if version not in self.versions:
            raise InvalidRequestError(
                f"{self.name} v{version} is not supported: use v{self.versions[0]} to v{self.versions[-1]}",
                ErrorCode.UNSUPPORTED_VERSION,
            )
        flexible = self._flexible_since is not None and version >= self._flexible_since
        # A client reads the answer to ApiVersions before it knows which headers the broker writes.
        plain_header = self.key == _API_VERSIONS_KEY and message is self.response
        return {"flexible": flexible, "header_tags": flexible and not plain_header}


def _with_length(buffers: Buffers) -> Buffers:
    _put_length(buffers[0], 0, sum(map(len, buffers)) - 4)
    return buffers
