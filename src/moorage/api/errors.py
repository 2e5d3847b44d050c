"""Every failure leaves as `{"error": {"code", "message", "hint"}}`."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from moorage.core.errors import Invalid, MoorageError

_PROBLEMS_SHOWN = 5


def install(app: FastAPI) -> None:
    @app.exception_handler(MoorageError)
    async def known(_: Request, error: MoorageError) -> JSONResponse:
        return reply(error)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        problems = dict.fromkeys(map(_problem, error.errors()[:_PROBLEMS_SHOWN]))
        return reply(
            Invalid(
                "request.invalid",
                f"{'; '.join(problems)}.",
                "Correct that and try again.",
            )
        )

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> JSONResponse:
        failure = MoorageError(
            f"http.{error.status_code}",
            f"{request.method} {request.url.path}: {error.detail}.",
            "/openapi.json lists the routes.",
        )
        return JSONResponse(failure.as_json(), error.status_code, error.headers)

    @app.exception_handler(Exception)
    async def unexpected(_: Request, error: Exception) -> JSONResponse:
        return reply(
            MoorageError("server.fault", "The service met a fault of its own.", "Its log has the details.")
        )


def reply(error: MoorageError) -> JSONResponse:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(error.status)
    return JSONResponse(error.as_json(), error.status, headers)


def _problem(problem: Mapping[str, Any]) -> str:
    """Never the value itself, which may be a password."""
    if problem["type"] == "json_invalid":
        return "The body is not JSON"
    place = ".".join(str(part) for part in problem["loc"][1:] if "[" not in str(part)) or "body"
    return f"{place.encode(errors='replace').decode()[:80]}: {problem['msg'].removeprefix('Value error, ')}"
