"""Rejects requests without a loopback Host, a matching Origin and the access token, and adds security headers."""

import re
from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port is allowed, since an SSH tunnel may change it.
LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?", re.I)
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob: data:; "
    "media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
SECURITY_HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "Cache-Control": "no-store",  # a removed sighting must not remain in a browser's cache
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class AccessControlMiddleware:
    """Expects the token as the first path segment, since a cookie would also be sent to other servers on this host."""

    def __init__(self, app: ASGIApp, access_token: str) -> None:
        self.app = app
        self.access_token = access_token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        forbidden_response = PlainTextResponse("Open the whole address that `v2e serve` printed.", 403)
        await (self.app if self._is_authorized(scope) else forbidden_response)(scope, receive, send_with_headers)

    def _is_authorized(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        is_same_origin = bool(LOOPBACK_HOST_PATTERN.fullmatch(host)) and set(headers.getlist("origin")) <= {
            f"http://{host}"
        }
        request_token = scope["path"].removeprefix("/").partition("/")[0]
        return is_same_origin and compare_digest(request_token.encode(errors="replace"), self.access_token)
