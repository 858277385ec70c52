"""Takes request bodies over HTTP, and never holds more of them than it has room for."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from seatrial.ingest.otlp import failure
from seatrial.ingest.protocol import (
    MAX_REQUEST_BYTES,
    Keep,
    Posted,
    Protocol,
    Reply,
    RequestError,
    busy,
    too_large,
    unpacked,
)
from seatrial.values import plural

log = logging.getLogger("seatrial")

Submit = Callable[[Callable[[Keep], Reply]], Awaitable[Reply]]
"""Runs the work where spans can be kept. Raises RequestError if that cannot be done now."""

BODY_SECONDS = 30
# Exporters drop a batch at once if they are told to wait long.
RETRY_AFTER = "1"
_LOG_EVERY_SECONDS = 60


class Receiver:
    """Bodies wait as they came. Only the one that is being stored is unpacked."""

    def __init__(self) -> None:
        self._held = 0
        self._logged: dict[int, float] = {}
        self.refused_spans = 0
        self.refused_requests: dict[int, int] = {}
        """By status."""

    async def respond(self, request: Request, protocol: Protocol, submit: Submit) -> Response:
        content_type = request.headers.get("content-type", "")
        encoding = request.headers.get("content-encoding", "").strip().casefold() or "identity"
        body = bytearray()
        try:
            await self._read(request, body)
            reply = await submit(lambda keep: protocol(Posted(unpacked(bytes(body), encoding), content_type), keep))
        except RequestError as error:
            reply = self.turn_away(error, content_type)
        finally:
            self._held -= len(body)
        self.note(reply)
        headers = {"Retry-After": RETRY_AFTER} if reply.status == 503 else None
        return Response(reply.body, reply.status, headers, reply.content_type)

    async def _read(self, request: Request, body: bytearray) -> None:
        if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            raise too_large()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for piece in request.stream():
                    if len(body) + len(piece) > MAX_REQUEST_BYTES:
                        raise too_large()
                    if self._held + len(piece) > MAX_REQUEST_BYTES:
                        raise busy("the server is busy")
                    self._held += len(piece)
                    body += piece
        except (TimeoutError, ClientDisconnect):
            raise RequestError(408, f"the body did not arrive whole within {BODY_SECONDS} seconds.") from None

    def turn_away(self, error: RequestError, content_type: str) -> Reply:
        self.refused_requests[error.status] = self.refused_requests.get(error.status, 0) + 1
        self._log(error.status, f"A request got {error.status}: {error}")
        return failure(error, content_type)

    def note(self, reply: Reply) -> None:
        if reply.refused.spans:
            self.refused_spans += reply.refused.spans
            self._log(reply.status, f"A request lost {plural(reply.refused.spans, 'record')}: {reply.refused.why}.")

    def _log(self, status: int, message: str) -> None:
        if time.monotonic() >= self._logged.get(status, 0):
            self._logged[status] = time.monotonic() + _LOG_EVERY_SECONDS
            log.warning("%s", message)
