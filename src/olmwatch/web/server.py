"""uvicorn, as one task on the service's loop."""

import asyncio
import contextlib
from collections.abc import Iterator

import uvicorn

from olmwatch.service.daemon import Daemon
from olmwatch.service.listening import Listener
from olmwatch.web.app import make_app


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They are the service's.

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, to see whether it should stop. Cancelling tells it."""
        try:
            await asyncio.Event().wait()
        finally:
            await self.shutdown()


async def serve_http(daemon: Daemon, listener: Listener) -> None:
    config = uvicorn.Config(
        make_app(daemon),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=1,
        timeout_keep_alive=75,  # Longer than clients and proxies keep theirs, or we close one just as they use it.
    )
    await daemon.started.wait()
    await _Server(config).serve([listener.socket])
