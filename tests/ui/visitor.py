import http.client
import json
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Visitor:
    """Asks the page's server as its script does, but with any headers. None leaves one out.

    A POST's fields go in its body.
    """

    def __init__(self, link):
        parts = urlsplit(link)
        self.port, self.secret = parts.port, parts.fragment

    def ask(self, path, method="GET", headers=None, /, **query):
        given = {"Authorization": f"Bearer {self.secret}"} | (headers or {})
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)
        try:
            target, body = (
                (path, json.dumps(query)) if method == "POST" else (f"{path}?{urlencode(query)}", None)
            )
            connection.request(method, target, body, {k: v for k, v in given.items() if v})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, name, **query):
        answer = self.ask(f"/api/{name}", **query)
        assert answer.status == 200, answer.text
        return json.loads(answer.text)

    def search(self, **fields):
        """What the lines of the answer add up to."""
        answer = self.ask("/api/search", "POST", **fields)
        assert answer.status == 200, answer.text
        lines = map(json.loads, answer.text.splitlines())
        return {"records": []} | {name: value for line in lines for name, value in line.items()}

    def press(self, broker, action):
        return self.ask(f"/api/brokers/{broker}/{action}", "POST")
