"""Gets tokens from an OAuth 2 endpoint, by the grant of client credentials (KIP-768)."""

import base64
import http.client
import json
import time
import urllib.error
import urllib.parse
import urllib.request

from kafkalite.api.errors import AuthenticationError, UnavailableError

_TIMEOUT_S = 10
_MAX_ANSWER_BYTES = 1 << 20

# Each with the `time.monotonic` at which half of its life is over. A process's clients share them.
_tokens: dict[tuple[str | None, ...], tuple[str, float]] = {}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The secret is for the endpoint alone."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def token_from(url: str, client_id: str, secret: str, scope: str | None) -> str:
    key, now_s = (url, client_id, secret, scope), time.monotonic()
    if key not in _tokens or now_s >= _tokens[key][1]:
        try:
            answer = json.loads(_post(url, client_id, secret, scope))
            _tokens[key] = str(answer["access_token"]), now_s + float(answer.get("expires_in", 0)) / 2
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError):
            raise AuthenticationError(f"{url} did not answer with JSON that has an access_token") from None
    return _tokens[key][0]


def _post(url: str, client_id: str, secret: str, scope: str | None) -> bytes:
    form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
    login = base64.b64encode(f"{client_id}:{secret}".encode()).decode()
    headers = {"Authorization": f"Basic {login}", "Accept": "application/json"}
    request = urllib.request.Request(url, urllib.parse.urlencode(form).encode(), headers)
    try:
        with urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_S) as answer:
            return bytes(answer.read(_MAX_ANSWER_BYTES))
    except urllib.error.HTTPError as error:
        with error:
            kind = UnavailableError if error.code >= 500 or error.code == 429 else AuthenticationError
            why = error.read(300).decode(errors="replace")
        raise kind(f"{url} gave client {client_id!r} no token: HTTP {error.code} {why!r}") from None
    except (OSError, http.client.HTTPException) as error:
        raise UnavailableError(f"The token endpoint {url} cannot be reached: {error}") from None
