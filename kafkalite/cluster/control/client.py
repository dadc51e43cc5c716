"""Calls the control API. It loads no cluster code, so that a command starts quickly."""

import contextlib
import http.client
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from kafkalite.api import errors
from kafkalite.api.errors import ErrorCode, KafkaliteError, UnavailableError

HOST = "127.0.0.1"  # wherever the brokers listen
_SLACK_S = 150  # beyond a call's own timeout: the cluster gives a broker a minute to stop, and one to start
_YEAR_S = 365 * 86_400  # a socket cannot wait for just any number


class Endpoint(NamedTuple):
    url: str
    token: str

    def post(self, name: str, arguments: Mapping[str, Any]) -> Any:
        """The answer as it came, be it a result or an error."""
        asked_s = arguments.get("timeout")  # the cluster judges it
        timeout_s = _SLACK_S + (
            min(asked_s, _YEAR_S) if isinstance(asked_s, int | float) and asked_s > 0 else 0
        )
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=timeout_s)
        try:
            with contextlib.closing(connection):
                connection.request(
                    "POST", f"/{name}", json.dumps(arguments), {"Authorization": f"Bearer {self.token}"}
                )
                return json.load(connection.getresponse())
        except (OSError, http.client.HTTPException, json.JSONDecodeError) as error:
            raise UnavailableError(f"The cluster's controls at {self.url} did not answer: {error}") from None


def result_of(answer: Mapping[str, Any]) -> Any:
    """Raises the error that the cluster did."""
    if "error" in answer:
        raise getattr(errors, answer["error"], KafkaliteError)(answer["message"], ErrorCode(answer["code"]))
    return answer["result"]
