"""Saying no, in the shape that the client expects."""

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException as AnyRefusal

SUYA_PATHS = ("/v1/api/ai/", "/image2text")


def answer(path: str, refusal: AnyRefusal) -> Response:
    """Suya's envelope on its own paths, and OpenAI's error object on all others."""
    status, message = refusal.status_code, str(refusal.detail)
    body: dict[str, object]
    if path.startswith(SUYA_PATHS):
        body = {"data": None, "message": message, "code": status}
    else:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        body = {"error": {"message": message, "type": kind, "param": None, "code": str(status)}}
    return JSONResponse(body, status, refusal.headers)


def handle_refusals(app: FastAPI) -> None:
    @app.exception_handler(AnyRefusal)
    async def refused(request: Request, refusal: HTTPException) -> Response:
        return answer(request.scope["path"], refusal)
