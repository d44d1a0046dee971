"""Authentication, origin checks and security headers."""

import hmac
import ipaddress
from typing import Annotated

from fastapi import Depends, HTTPException, params
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# The hash is that of the inline script in index.html.
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'; "
        "script-src 'self' 'sha256-Y0XQXim+tYaQcAlmS1dYZNrXaA35dbh2JJjuetb29NM='"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def require_token(token: str) -> params.Depends:
    """Return a route dependency that rejects a request without the bearer `token`."""
    bearer = HTTPBearer(scheme_name="token", auto_error=False)

    async def check_token(
        header: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)],
    ) -> None:
        if not (header and hmac.compare_digest(header.credentials.encode(), token.encode())):
            detail = "Send the API token in the header `Authorization: Bearer TOKEN`."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    return params.Depends(check_token)


def _is_local_request(request: Request) -> bool:
    """Check Host against DNS rebinding, and Origin against cross-site requests."""
    host = request.headers.get("host", "localhost")
    hostname = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return is_loopback(hostname) and request.headers.get("origin", host).split("://")[-1] == host


class SecurityMiddleware:
    """Adds SECURITY_HEADERS and, if `is_local_only`, requires a loopback Host and Origin."""

    def __init__(self, app: ASGIApp, is_local_only: bool) -> None:
        self.app, self.is_local_only = app, is_local_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        app = self.app
        if self.is_local_only and scope["type"] == "http" and not _is_local_request(Request(scope)):
            detail = (
                "Without an API token, this server accepts only same-origin requests to localhost."
            )
            app = JSONResponse({"detail": detail}, 403)
        await app(scope, receive, send_with_headers)
