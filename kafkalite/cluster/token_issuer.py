"""A local cluster's stand-in for an identity provider: it signs tokens, and renews them for its clients."""

import base64
import hmac
import json
import math
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from kafkalite.api.errors import InvalidRequestError

ISSUER = AUDIENCE = "kafkalite"
_ALGORITHM, _KEY_ID = "ES256", "local"
_MAX_FORM_BYTES = 64 << 10


@dataclass(frozen=True, slots=True)
class OAuthClient:
    """What a Kafka client needs to fetch its own tokens, by OAuth's client credentials grant."""

    token_url: str
    id: str
    secret: str = field(repr=False)


class TokenIssuer:
    """`secret` is 31 random bytes in hex. The signing key and the clients' secrets follow from it."""

    def __init__(self, secret: str, write: Callable[[str, bytes], Path]) -> None:
        self._secret, self._write = secret, write
        key = ec.derive_private_key(int(secret, 16), ec.SECP256R1())
        self._key = jwt.PyJWK(jwt.algorithms.ECAlgorithm.to_jwk(key, as_dict=True), _ALGORITHM)
        public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
        key_set = json.dumps({"keys": [public | {"kid": _KEY_ID, "alg": _ALGORITHM, "use": "sig"}]})
        self.key_set_url = write("jwks.json", key_set.encode()).as_uri()
        self._due_s: dict[tuple[str, int], float] = {}  # when each token file is to be written again
        self._lock = threading.Lock()
        self._endpoint: _Endpoint | None = None

    def issue(self, user: str, lifetime_s: float, **claims: object) -> str:
        now_s = time.time()
        usual = {"iss": ISSUER, "aud": AUDIENCE, "sub": user, "iat": int(now_s)}
        payload = usual | {"exp": math.ceil(now_s + lifetime_s)} | claims
        present = {name: value for name, value in payload.items() if value is not None}
        return jwt.encode(present, self._key, _ALGORITHM, headers={"kid": _KEY_ID})

    def enrol(self, user: str, lifetime_s: int) -> tuple[OAuthClient, Path]:
        """A user's two ways to fresh tokens: the endpoint, and a file that is renewed at half its life."""
        if not isinstance(lifetime_s, int) or not 0 < lifetime_s < 10**9:
            raise InvalidRequestError("token_lifetime_s must be a whole number of seconds, from 1")
        with self._lock:
            self._endpoint = self._endpoint or _Endpoint(self)
            url = f"http://127.0.0.1:{self._endpoint.server_port}/token/{lifetime_s}"
            return OAuthClient(url, user, self.secret_of(user)), self._write_file(user, lifetime_s)

    def secret_of(self, user: str) -> str:
        return hmac.digest(self._secret.encode(), user.encode(), "sha256").hex()

    def renew_files(self) -> None:
        with self._lock:
            for user, lifetime_s in [each for each, due_s in self._due_s.items() if time.time() >= due_s]:
                self._write_file(user, lifetime_s)

    def close(self) -> None:
        if self._endpoint:
            self._endpoint.shutdown()
            self._endpoint.server_close()

    def _write_file(self, user: str, lifetime_s: int) -> Path:
        self._due_s[user, lifetime_s] = time.time() + lifetime_s / 2
        number = list(self._due_s).index((user, lifetime_s))
        return self._write(f"user-{number}.token", self.issue(user, lifetime_s).encode())


class _Endpoint(ThreadingHTTPServer):
    def __init__(self, issuer: TokenIssuer) -> None:
        super().__init__(("127.0.0.1", 0), _Grant)
        self.issuer = issuer
        threading.Thread(target=self.serve_forever, args=[0.1], name="kafkalite-tokens", daemon=True).start()

    def service_actions(self) -> None:
        self.issuer.renew_files()


class _Grant(BaseHTTPRequestHandler):
    """Answers `POST /token/SECONDS` from a client that gives its id and secret by HTTP Basic."""

    server: _Endpoint
    timeout = 10

    def do_POST(self) -> None:
        issuer, path = self.server.issuer, re.fullmatch(r"/token/(\d{1,9})", self.path)
        try:
            self.rfile.read(min(abs(int(self.headers.get("Content-Length", 0))), _MAX_FORM_BYTES))
            basic = self.headers.get("Authorization", "").partition(" ")[2]
            user, _, secret = base64.b64decode(basic).decode().rpartition(":")
        except ValueError:
            user = secret = ""
        if path and hmac.compare_digest(secret.encode(), issuer.secret_of(user).encode()):
            token = issuer.issue(user, lifetime_s := int(path[1]))
            self._reply(HTTPStatus.OK, access_token=token, token_type="Bearer", expires_in=lifetime_s)
        else:
            self._reply(HTTPStatus.UNAUTHORIZED, error="invalid_client")

    def log_message(self, *_: object) -> None:
        """Nothing goes to the launcher's standard error."""

    def _reply(self, status: HTTPStatus, **fields: object) -> None:
        body = json.dumps(fields).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
