"""The front of the API, which checks the token.

Online calls are answered here too, since FastAPI's routing would cost more than they do.
"""

import base64
import hmac
import time
from contextlib import suppress

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from tensormill.server.calls import Calls
from tensormill.server.failures import PAGES, error_response
from tensormill.server.services import Services
from tensormill_shared.errors import (
    Unauthorized,
)

OPEN_PATHS = frozenset({"/health", "/v2/health/live", "/v2/health/ready"})


class Gate:
    def __init__(self, app: ASGIApp, services: Services) -> None:
        self.app = app
        self._services = services
        self._token = services.settings.token.encode()
        self._calls = Calls(services)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        path, headers = scope["path"], dict(scope["headers"])
        try:
            if path not in OPEN_PATHS:
                self._authorize(path, headers.get(b"authorization", b""))
                if path != "/v1/status":
                    self._services.last_used = time.monotonic()
            if scope["method"] == "POST" and (route := self._calls.route(path)):
                return await self._calls.answer(route, scope, headers, receive, send)
            return await self.app(scope, receive, send)
        except Exception as error:
            return await error_response(Request(scope), error)(scope, receive, send)

    def _authorize(self, path: str, header: bytes) -> None:
        scheme, _, secret = header.partition(b" ")
        if scheme.lower() != b"bearer":
            # A browser can send only Basic, and sends it unasked, so it opens nothing but pages.
            basic, secret = secret, b""
            if scheme.lower() == b"basic" and PAGES.fullmatch(path):
                with suppress(ValueError):
                    secret = base64.b64decode(basic).partition(b":")[2]
        if not hmac.compare_digest(secret, self._token):
            raise Unauthorized(
                "The token is wrong." if secret else "The request has no token.",
                "Set TENSORMILL_TOKEN, or send `Authorization: Bearer TOKEN`.",
            )
