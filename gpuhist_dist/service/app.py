"""The web application: the routes, their middleware, and the answer to each kind of error."""

import logging
import re
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from gpuhist_dist.errors import ParameterError, StorageError
from gpuhist_dist.jobs.spec import JOB_KINDS
from gpuhist_dist.service import page
from gpuhist_dist.service.api import AppState, routes
from gpuhist_dist.service.auth import AuthMiddleware
from gpuhist_dist.service.errors import Conflict, Forbidden, NoSuchJob, QueueFull, TooLarge
from gpuhist_dist.service.openapi import add_schemas_and_security
from gpuhist_dist.service.prometheus import TimingMiddleware
from gpuhist_dist.service.users import Authenticator
from gpuhist_dist.version import __version__

MAX_DETAIL_LENGTH = 1000
JOB_FIELDS = {field for kind in JOB_KINDS.values() for field in kind.model_fields}
STATUSES: dict[type[Exception], int] = {
    ClientDisconnect: 400,
    Forbidden: 403,
    NoSuchJob: 404,
    Conflict: 409,
    TooLarge: 413,
    ParameterError: 422,
    RequestValidationError: 422,
    QueueFull: 429,
    StorageError: 503,
}

log = logging.getLogger(__package__)


def make_app(state: AppState, users: Authenticator) -> FastAPI:
    app = FastAPI(
        title="gpuhist",
        summary="Submit a job, walk away, collect the model.",
        version=__version__,
        docs_url=None,  # these pages load scripts from outside
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(STATUSES, _error_response),
    )
    app.state.service = state
    app.include_router(routes)
    app.include_router(page.routes)
    app.add_middleware(AuthMiddleware, users=users)
    app.add_middleware(TimingMiddleware, requests=state.metrics.requests)
    add_schemas_and_security(app.openapi())
    return app


async def _error_response(request: Request, error: Any) -> Response:
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    detail = str(error)
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        detail = f"{problem['loc'][-1]}: {problem['msg']}"
    elif status == 503:
        log.error(detail)
    # Cut from the middle: the field is named at the start, and the reason at the end.
    if len(detail) > MAX_DETAIL_LENGTH:
        detail = f"{detail[: MAX_DETAIL_LENGTH // 2]} ... {detail[-MAX_DETAIL_LENGTH // 2 :]}"
    headers = {"Retry-After": "10"} if status in (429, 503) else None
    body = {"detail": detail.encode(errors="replace").decode()}
    if status == 422 and (field := _field_of(body["detail"])):
        body["field"] = field
    return JSONResponse(body, status, headers)


def _field_of(detail: str) -> str | None:
    """A message about a field begins with its name, and mostly with a colon after that."""
    found = re.match(r"([\w.-]+)(:?) ", detail)
    return found[1] if found and (found[2] or found[1] in JOB_FIELDS) else None
