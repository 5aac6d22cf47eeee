"""The routes."""

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from olmwatch.service.daemon import Daemon
from olmwatch.version import __version__
from olmwatch.web.access import Guard
from olmwatch.web.refusals import handle_refusals


def make_app(daemon: Daemon) -> FastAPI:
    app = FastAPI(title="olmwatch", version=__version__, docs_url=None, redoc_url=None)  # Those two load from a CDN.
    app.add_middleware(Guard, daemon=daemon)
    handle_refusals(app)

    @app.get("/healthz", response_class=PlainTextResponse)
    async def healthz() -> str:
        """200 while the service's loop turns. This runs on that loop."""
        return "ok\n"

    @app.get("/readyz", response_class=PlainTextResponse)
    async def readyz() -> Response:
        """200 when a lane can take pages, and 503 while none can."""
        if daemon.works.readers.ready:
            return PlainTextResponse("ready\n")
        return PlainTextResponse("no lane can take pages\n", status_code=503)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(await daemon.metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app
