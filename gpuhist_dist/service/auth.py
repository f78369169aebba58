"""Checks each request's token before its body is read, and adds headers to each response."""

import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

OPEN_PATHS = ("/", "/healthz")
# A response may hold users' text, so a browser must neither run it as HTML nor cache it.
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class AuthMiddleware:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        known = hmac.compare_digest(given.strip().encode(), self._token)
        if scope["path"] in OPEN_PATHS or (known and scheme.lower() == "bearer"):
            await self._app(scope, receive, send_with_headers)
        else:
            problem = {"detail": "send the service's token, as 'Authorization: Bearer TOKEN'"}
            refusal = JSONResponse(problem, 401, {"WWW-Authenticate": "Bearer"})
            await refusal(scope, receive, send_with_headers)
