"""Checks each request's token before its body is read, and adds headers to each response."""

import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gpuhist_dist.errors import StorageError
from gpuhist_dist.service.records import User
from gpuhist_dist.service.users import Authenticator

OPEN_PATHS = ("/", "/healthz")
# A response may hold users' text, so a browser must neither run it as HTML nor cache it.
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

log = logging.getLogger(__package__)


class Caller(NamedTuple):
    """What the routes find in `scope["auth"]`."""

    user: User
    still_valid: Callable[[], bool]  # for a stream, which must end when its token is revoked


class AuthMiddleware:
    def __init__(self, app: ASGIApp, users: Authenticator) -> None:
        self._app, self._users = app, users
        self._last_error = ""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        is_open = scope["path"] in OPEN_PATHS or scope["path"].startswith("/page/")
        refusal = None if is_open else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        token = token.strip()
        try:
            user = self._users.identify(token) if scheme.lower() == "bearer" else None
        except StorageError as error:
            if str(error) != self._last_error:
                log.error(error)
            self._last_error = str(error)
            detail = "the service cannot read its users; its log says why"
            return JSONResponse({"detail": detail}, 503, {"Retry-After": "10"})
        if user is None:
            detail = "send a token of this service, as 'Authorization: Bearer TOKEN'"
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if user.role == "read-only" and scope["method"] not in ("GET", "HEAD"):
            return JSONResponse({"detail": f"the token of {user.name} is read-only"}, 403)

        def still_valid() -> bool:
            with contextlib.suppress(StorageError):
                return self._users.identify(token) is not None
            return False

        scope["auth"] = Caller(user, still_valid)
        return None
