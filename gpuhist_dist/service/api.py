"""The HTTP routes."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Header, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, StreamingResponse
from starlette.requests import ClientDisconnect

from gpuhist_dist.errors import GPUHistError, ParameterError, StorageError
from gpuhist_dist.jobs.documents import MAX_JOB_BYTES
from gpuhist_dist.service import page
from gpuhist_dist.service.admission import admit, read_fields
from gpuhist_dist.service.auth import AuthMiddleware
from gpuhist_dist.service.data_roots import DataRoots
from gpuhist_dist.service.dispatcher import Dispatcher
from gpuhist_dist.service.openapi import JOB_BODY, add_schemas_and_security, content, problems
from gpuhist_dist.service.prometheus import ServiceMetrics, TimingMiddleware
from gpuhist_dist.service.records import (
    IDEMPOTENCY_KEY,
    MAX_PAGE_SIZE,
    Health,
    JobDetail,
    JobPage,
    State,
)
from gpuhist_dist.service.state_folder import MODEL, PREDICTIONS, StateFolder
from gpuhist_dist.service.store import MAX_ROW_ID, Conflict, NoSuchJob, QueueFull, Store
from gpuhist_dist.service.stream import event_stream
from gpuhist_dist.version import __version__

MAX_DETAIL_LENGTH = 1000

log = logging.getLogger(__package__)


class TooLarge(GPUHistError):
    pass


STATUSES: dict[type[Exception], int] = {
    ClientDisconnect: 400,
    NoSuchJob: 404,
    Conflict: 409,
    TooLarge: 413,
    ParameterError: 422,
    RequestValidationError: 422,
    QueueFull: 429,
    StorageError: 503,
}


@dataclass(frozen=True)
class AppState:
    store: Store
    dispatcher: Dispatcher
    roots: DataRoots
    folder: StateFolder
    metrics: ServiceMetrics
    max_queued: int
    serving: Callable[[], bool]  # false once the service is asked to stop


def make_app(state: AppState, token: str) -> FastAPI:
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
    app.add_middleware(AuthMiddleware, token=token)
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
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status, headers)


async def _app_state(request: Request) -> AppState:
    return request.app.state.service


async def _body(request: Request) -> bytes:
    too_large = TooLarge(f"a job is at most {MAX_JOB_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > MAX_JOB_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_JOB_BYTES:
            raise too_large
    return bytes(body)


async def _refuse_repeats(request: Request) -> None:
    """FastAPI would take one of a parameter's values, and drop the others silently."""
    declared = request.scope["route"].dependant
    for parameters, given in (
        (declared.query_params, request.query_params),
        (declared.header_params, request.headers),
    ):
        for name in (parameter.alias for parameter in parameters):
            if len(set(values := given.getlist(name))) > 1:
                raise ParameterError(f"{name}: it is given {len(values)} times; give one value")


Service = Annotated[AppState, Depends(_app_state)]
routes = APIRouter(dependencies=[Depends(_refuse_repeats)])


@routes.post(
    "/v1/jobs",
    status_code=201,
    responses=problems(409, 413, 429)
    | {200: {"model": JobDetail, "description": "The job that this key made earlier."}},
    openapi_extra=JOB_BODY,
)
def submit_job(
    service: Service,
    body: Annotated[bytes, Depends(_body)],
    response: Response,
    key: Annotated[
        str | None,
        Header(
            alias="Idempotency-Key",
            pattern=IDEMPOTENCY_KEY,
            description="A request that is repeated with the same key makes no second job.",
        ),
    ] = None,
) -> JobDetail:
    """Queue a job, given in JSON or YAML. It is on the disk before this answers."""
    fields = read_fields(body)
    job, new = service.store.find_by_key(key, fields), False
    if job is None:
        admit(fields, service.roots, service.folder, service.store)
        job, new = service.store.add(fields, key, service.max_queued)
        service.dispatcher.wake()
    response.status_code = 201 if new else 200
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@routes.get("/v1/jobs", responses=problems())
def list_jobs(
    service: Service,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)] = 50,
    cursor: Annotated[int | None, Query(ge=1, le=MAX_ROW_ID)] = None,
    state: State | None = None,
) -> JobPage:
    """Newest first. For the next page, give the last one's `next` as `cursor`."""
    return service.store.page(limit, cursor, state)


@routes.get("/v1/jobs/{id}", responses=problems(404))
def get_job(service: Service, id: str) -> JobDetail:
    return service.store.get(id)


@routes.get(
    "/v1/jobs/{id}/events",
    response_class=StreamingResponse,
    responses=problems(404) | content("text/event-stream", "Events: state, progress and log."),
)
def follow_job(
    service: Service,
    id: str,
    follow: bool = True,
    after: Annotated[int, Header(alias="Last-Event-ID", ge=0, le=MAX_ROW_ID)] = 0,
) -> Response:
    """The job's events from the start and, unless `follow` is false, on until it has finished."""
    service.store.get(id)
    events = event_stream(service.store, id, after, lambda: follow and service.serving())
    unbuffered = {"X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type="text/event-stream", headers=unbuffered)


@routes.get(
    "/v1/jobs/{id}/model",
    response_class=FileResponse,
    responses=problems(404, 409) | content("application/json", "The model, in XGBoost's format."),
)
def get_model(service: Service, id: str) -> Response:
    return _result(service, id, MODEL, "application/json")


@routes.get(
    "/v1/jobs/{id}/predictions",
    response_class=FileResponse,
    responses=problems(404, 409) | content("text/csv", "One row for each row of the data."),
)
def get_predictions(service: Service, id: str) -> Response:
    """The result of a prediction job that names no `out`."""
    return _result(service, id, PREDICTIONS, "text/csv")


def _result(service: AppState, id: str, file: str, media_type: str) -> Response:
    # Asked first: once the dispatcher has let go of a model, the store has it.
    model = service.dispatcher.unstored_model(id) if file == MODEL else None
    job = service.store.get(id)
    what, _, suffix = file.partition(".")
    name = "-".join(re.findall(r"[A-Za-z0-9_]+", job.name or ""))[:60] or job.id
    if model is not None:
        headers = {"Content-Disposition": f'attachment; filename="{name}.{suffix}"'}
        return Response(model, media_type=media_type, headers=headers)
    if job.result is None:
        raise Conflict(f"job {id} has no {what}: its state is {job.state}")
    if job.result.file is None:
        raise Conflict(f"job {id} wrote its predictions to {job.result.out}")
    if job.result.file != file:
        raise Conflict(f"job {id} is a {job.kind} job, and has no {what}")
    path = service.folder.job_folder(job.id) / file
    if not path.is_file():
        raise NoSuchJob(f"the {what} of job {id} was removed from the state folder")
    return FileResponse(path, media_type=media_type, filename=f"{name}.{suffix}")


@routes.post("/v1/jobs/{id}/cancel", responses=problems(404, 409))
def cancel_job(service: Service, id: str) -> JobDetail:
    """A queued job is cancelled at once, and a running one as soon as it has stopped."""
    job = _even_on_a_full_disk(service, service.store.cancel, id)
    service.dispatcher.wake()
    return job


@routes.delete("/v1/jobs/{id}", status_code=204, responses=problems(404, 409))
def delete_job(service: Service, id: str) -> None:
    """Forget a finished job, with its events and the result that the service holds."""
    service.store.check_finished(id)
    if service.folder.problem() == "full":
        service.folder.discard(id)  # which makes room for the store's write
    _even_on_a_full_disk(service, service.store.delete, id)
    service.folder.discard(id)
    service.dispatcher.wake()


def _even_on_a_full_disk(service: AppState, change: Callable[[str], Any], id: str) -> Any:
    try:
        return change(id)
    except StorageError:
        service.folder.release_reserve()
        return change(id)


@routes.get("/healthz", response_model_exclude_none=True)
async def get_health(service: Service) -> Health:
    """Also 200 when degraded: a restart would not help, and jobs must stay open to deletion."""
    status, storage = service.dispatcher.cluster.latest, service.dispatcher.storage_problem
    return Health(
        status="degraded" if storage else "ok",
        cluster="ready" if status and len(status.workers) > len(status.paused) else "waiting",
        storage=storage,
    )


@routes.get(
    "/metrics",
    response_class=Response,
    responses=problems() | content("text/plain", "Prometheus's text format."),
)
def get_metrics(service: Service) -> Response:
    return Response(service.metrics.text(), media_type="text/plain; version=0.0.4")


@routes.get("/", include_in_schema=False)
def get_page() -> Response:
    html, policy = page.build_page()
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})
