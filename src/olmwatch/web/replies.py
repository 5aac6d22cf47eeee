"""What holds for every reply: it is counted, browsers handle it with care, and there is one even as we stop."""

import asyncio

from prometheus_client import Counter
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from olmwatch.errors import Outage
from olmwatch.web import refusals
from olmwatch.web.access import OPEN_PATHS

_CAREFUL = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY", "Cache-Control": "no-store"}


class Replies:
    def __init__(self, app: ASGIApp, counter: Counter) -> None:
        self._app = app
        self._counter = counter

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def send_carefully(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = True
                for name, value in _CAREFUL.items():
                    MutableHeaders(scope=message).setdefault(name, value)
                if scope["path"] not in OPEN_PATHS:
                    self._counter.labels(message["status"]).inc()
            await send(message)

        try:
            await self._app(scope, receive, send_carefully)
        except asyncio.CancelledError:  # By uvicorn, which would answer 500 and log a traceback. The task ends here.
            if not has_begun:
                await refusals.answer(scope["path"], Outage("the service is stopping"))(scope, receive, send_carefully)
        except Exception as bug:
            if not has_begun:
                await refusals.answer(scope["path"], bug)(scope, receive, send_carefully)
            raise
