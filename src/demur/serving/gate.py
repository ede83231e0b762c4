"""What every request passes first: the token, the limit on its size, and the count."""

import base64
import ipaddress
import secrets
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from demur.serving.metrics import Metrics
from demur.serving.model import LOGGER
from demur.serving.rows import BadRequestError

PATHS = frozenset({"/assess", "/health", "/model", "/metrics", "/docs", "/openapi.json"})


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def refusal(status: int, detail: str, **headers: str) -> JSONResponse:
    return JSONResponse({"detail": detail, "errors": []}, status, headers)


@dataclass
class Gate:
    app: ASGIApp
    token: str | None
    max_bytes: int
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started = time.perf_counter()
        status = None

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._refusal(scope) or self.app)(scope, self._limited(receive), noting_status)
        except ClientDisconnect:
            return None
        except Exception as error:
            # Its message might quote a row.
            where = "".join(traceback.format_tb(error.__traceback__))
            LOGGER.error("A request failed with %s.\n%s", type(error).__name__, where)
            if status is None:
                await refusal(500, "The server failed.")(scope, receive, noting_status)
        path = scope["path"] if scope["path"] in PATHS else "other"
        self.metrics.count_request(path, status or 500, time.perf_counter() - started)
        return None

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self.token is None and not _names_this_machine(headers.get("host", "localhost")):
            # Or else any web page could reach the service, under a name that it points here.
            return refusal(403, "Without a token, only localhost is served. Set DEMUR_TOKEN.")
        if self.token is not None and scope["path"] != "/health":
            shown = _token_in(headers.get("authorization", ""))
            if not secrets.compare_digest(shown, self.token.encode()):
                challenge = {"WWW-Authenticate": 'Basic realm="demur"'}
                return refusal(401, "Send the token: Authorization: Bearer TOKEN.", **challenge)
        if int(headers.get("content-length", 0)) > self.max_bytes:
            return refusal(413, self._too_large)
        return None

    @property
    def _too_large(self) -> str:
        return f"A request may have up to {self.max_bytes:,} bytes. Send fewer rows at a time."

    def _limited(self, receive: Receive) -> Receive:
        """For a body that comes in chunks, and states no length."""
        n_bytes = 0

        async def counting() -> Message:
            nonlocal n_bytes
            message = await receive()
            n_bytes += len(message.get("body", b""))
            if n_bytes > self.max_bytes:
                raise BadRequestError.of_all(self._too_large, 413)
            return message

        return counting


def _names_this_machine(host: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    return False


def _token_in(authorization: str) -> bytes:
    """A browser can send it only as a password, with any user name."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode("latin-1")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(credentials).partition(b":")[2]
    return b""
