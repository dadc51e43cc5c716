"""A small blocking client for any registry that speaks Confluent's REST API."""

import base64
import http.client
import json
import ssl
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

import tenacity

from kafkalite.api.errors import AuthenticationError, ConfigError, UnavailableError
from kafkalite.registry.errors import Code, RegistryError, shortened
from kafkalite.registry.schemas import Schema, Version
from kafkalite.wire.grpc.security import Security, check_pem_files

CONTENT_TYPE = "application/vnd.schemaregistry.v1+json"
_MAX_ANSWER_BYTES = 64 << 20
_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504)


class RegistryClient:
    """It holds no connection, so it can be pickled, and shared between threads.

    Credentials come from the URL's user:password@ or else from `security`, and never from the environment:
    the registry may be somebody else's. A request that can succeed later is retried for `timeout` seconds.
    """

    def __init__(self, url: str, security: Security | None = None, timeout: float = 30) -> None:
        try:
            self._parts = urlsplit(url)
            self._port = self._parts.port
            if self._parts.scheme not in ("http", "https") or not self._parts.hostname:
                raise ValueError
        except ValueError:
            raise ConfigError("A schema registry's URL is like http://localhost:8081") from None
        # Without the password, for messages.
        self.url = self._parts._replace(netloc=self._parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
        self._security = security or Security()
        self._timeout = timeout

    def subjects(self) -> list[str]:
        return list(self.request("GET", "subjects"))

    def versions(self, subject: str, **query: str) -> list[int]:
        return list(self.request("GET", "subjects", subject, "versions", **query))

    def version(self, subject: str, version: int | str = "latest", **query: str) -> Version:
        return Version.from_json(self.request("GET", "subjects", subject, "versions", version, **query))

    def latest_versions(self) -> list[Version]:
        return list(map(Version.from_json, self.request("GET", "schemas", latestOnly="true")))

    def look_up(self, subject: str, schema: Schema) -> Version:
        return Version.from_json(self.request("POST", "subjects", subject, body=schema.to_json()))

    def schema(self, id: int, **query: str) -> Schema:
        return Schema.from_json(self.request("GET", "schemas", "ids", id, **query))

    def register(self, subject: str, schema: Schema, **query: str) -> int:
        """Returns the schema's id."""
        return int(
            self.request("POST", "subjects", subject, "versions", body=schema.to_json(), **query)["id"]
        )

    def problems(self, subject: str, schema: Schema) -> list[str]:
        """Why `register` would refuse the schema as incompatible. Empty if it would not."""
        path = ("compatibility", "subjects", subject, "versions")
        answer = self.request("POST", *path, body=schema.to_json(), verbose="true")
        return [] if answer["is_compatible"] else answer.get("messages") or ["The registry gives no reason"]

    def request(self, method: str, *path: object, body: Any = None, **query: Any) -> Any:
        """Any call of the API. Each part of `path` is escaped."""
        target = "/".join([self._parts.path.rstrip("/"), *(quote(str(part), safe="") for part in path)])
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=tenacity.stop_after_delay(self._timeout),
            wait=tenacity.wait_exponential(0.05, max=1),
            reraise=True,
        )
        return retrying(self._exchange, method, f"{target}?{urlencode(query)}".rstrip("?"), body)

    def _exchange(self, method: str, target: str, body: Any) -> Any:
        connection = self._connection()
        try:
            connection.request(method, target, None if body is None else json.dumps(body), self._headers())
            response = connection.getresponse()
            content = response.read(_MAX_ANSWER_BYTES)
        except ssl.SSLError as error:
            raise AuthenticationError(f"TLS with the schema registry at {self.url} failed: {error}") from None
        except (OSError, http.client.HTTPException) as error:
            raise UnavailableError(f"Cannot reach the schema registry at {self.url}: {error}") from None
        finally:
            connection.close()
        try:
            answer = json.loads(content)
        except ValueError:
            answer = None
        if response.status == 200 and answer is not None:
            return answer
        match answer:
            case {"error_code": int(code), "message": str(message)} if str(code)[:3] == str(response.status):
                raise RegistryError(message, code)
        said = f"{response.status} {shortened(content.decode(errors='replace'), 200)!r}"
        code = response.status if response.status >= 400 else Code.BAD_REQUEST
        raise RegistryError(f"{self.url} does not answer as a schema registry does: {said}", code)

    def _connection(self) -> http.client.HTTPConnection:
        host, security = self._parts.hostname or "", self._security
        if self._parts.scheme == "http":
            return http.client.HTTPConnection(host, self._port, self._timeout)
        files = (security.ca_file, security.certificate_file, security.key_file)
        context = check_pem_files(ssl.PROTOCOL_TLS_CLIENT, *files)
        if not security.ca_file:
            context.load_default_certs()
        return http.client.HTTPSConnection(host, self._port, timeout=self._timeout, context=context)

    def _headers(self) -> dict[str, str]:
        headers = {"Content-Type": CONTENT_TYPE, "Accept": f"{CONTENT_TYPE}, application/json"}
        if self._parts.username:
            credentials = unquote(f"{self._parts.username}:{self._parts.password or ''}")
            return headers | {"authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}
        if self._security.uses_tls and self._parts.scheme == "http":
            return headers  # a password that is meant for TLS is not sent in the clear
        return headers | dict(self._security.metadata())


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, UnavailableError) or getattr(error, "status", None) in _RETRIED_STATUSES
