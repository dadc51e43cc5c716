"""Keeps other sites, and other users of the machine, away from the page and the control API.

The secret travels in a header, and in the fragment of the page's link. No browser sends either by itself, as
it would send a cookie to every other port of this host.
"""

import re
import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

# Any port, so that the page works through a tunnel. A name that an attacker resolves to loopback fails.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def guard(secret: str, advice: str, public: frozenset[str] = frozenset()) -> Middleware:
    """Only the `public` paths, which hold nothing of the cluster, are served without the secret."""
    expected = f"Bearer {secret}".encode()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        if not _LOOPBACK.fullmatch(host):
            raise web.HTTPForbidden(text="This is served only as 127.0.0.1 or localhost")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="Requests from other sites are refused")
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if request.path not in public and not secrets.compare_digest(given, expected):
            raise web.HTTPUnauthorized(text=advice)
        return await handler(request)

    return check


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
