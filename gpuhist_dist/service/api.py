"""The HTTP routes."""

import unicodedata
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.jobs.documents import MAX_JOB_BYTES
from gpuhist_dist.service import comparison
from gpuhist_dist.service.admission import admit, read_fields
from gpuhist_dist.service.auth import Caller
from gpuhist_dist.service.data_roots import DataRoots
from gpuhist_dist.service.database import MAX_ROW_ID
from gpuhist_dist.service.dispatcher import Dispatcher
from gpuhist_dist.service.errors import Conflict, Forbidden, NoSuchJob, TooLarge
from gpuhist_dist.service.live import LiveFeed
from gpuhist_dist.service.openapi import JOB_BODY, content, problems
from gpuhist_dist.service.prometheus import ServiceMetrics
from gpuhist_dist.service.reading import JobFilter
from gpuhist_dist.service.records import (
    IDEMPOTENCY_KEY,
    MAX_PAGE_SIZE,
    Comparison,
    Health,
    JobDetail,
    JobPage,
    State,
    User,
)
from gpuhist_dist.service.state_folder import MODEL, PREDICTIONS, StateFolder
from gpuhist_dist.service.store import Store, Submission
from gpuhist_dist.service.stream import event_stream


@dataclass(frozen=True)
class AppState:
    store: Store
    dispatcher: Dispatcher
    roots: DataRoots
    folder: StateFolder
    metrics: ServiceMetrics
    live: LiveFeed
    max_queued: int
    serving: Callable[[], bool]  # false once the service is asked to stop


async def _app_state(request: Request) -> AppState:
    return request.app.state.service


async def _caller(request: Request) -> Caller:
    return request.scope["auth"]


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
Auth = Annotated[Caller, Depends(_caller)]
routes = APIRouter(dependencies=[Depends(_refuse_repeats)])


def _search_term(meaning: str) -> Any:
    return Query(max_length=200, description=meaning)


def _owned(service: AppState, caller: Caller, id: str, action: str) -> JobDetail:
    job = service.store.get(id)
    if caller.user.role != "administrator" and caller.user.name != job.owner:
        raise Forbidden(f"only {job.owner} or an administrator can {action} job {id}")
    return job


def _changed(service: AppState, job: JobDetail) -> JobDetail:
    service.dispatcher.add_waiting(job)
    service.dispatcher.wake()
    return job


def _stream(events: AsyncIterator[str]) -> Response:
    unbuffered = {"X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type="text/event-stream", headers=unbuffered)


@routes.post(
    "/v1/jobs",
    status_code=201,
    responses=problems(403, 409, 413, 429)
    | {200: {"model": JobDetail, "description": "The job that this key made earlier."}},
    openapi_extra=JOB_BODY,
)
def submit_job(
    service: Service,
    caller: Auth,
    body: Annotated[bytes, Depends(_body)],
    response: Response,
    key: Annotated[
        str | None,
        Header(
            alias="Idempotency-Key",
            pattern=IDEMPOTENCY_KEY,
            description="A user's request that is repeated with the same key makes no second job.",
        ),
    ] = None,
) -> JobDetail:
    """Queue a job, given in JSON or YAML. It is on the disk before this answers."""
    submitted = Submission(read_fields(body), caller.user.name, key)
    job, new = service.store.find_by_key(submitted), False
    if job is None:
        admitted = admit(submitted, service.roots, service.folder)
        job, new = service.store.add(admitted, service.max_queued)
    response.status_code = 201 if new else 200
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return _changed(service, job)


@routes.get("/v1/jobs", responses=problems())
def list_jobs(
    service: Service,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)] = 50,
    cursor: Annotated[int | None, Query(ge=1, le=MAX_ROW_ID)] = None,
    state: State | None = None,
    owner: Annotated[str | None, _search_term("A user's whole name.")] = None,
    name: Annotated[str | None, _search_term("A part of the name, in any case; or an id.")] = None,
    metric: Annotated[str | None, _search_term("That of the job's `score`, such as auc.")] = None,
    sort: Literal["newest", "score"] = "newest",
) -> JobPage:
    """For the next page, give the last one's `next` as `cursor`.

    By score, jobs are grouped by metric with the best first. Scores on held-out rows come before
    those on training rows, and jobs without a score come last.
    """
    found = service.store.page(limit, cursor, JobFilter(state, owner, name, metric, sort))
    service.dispatcher.add_waiting(*found.jobs)
    return found


@routes.get("/v1/jobs/{id}", responses=problems(404))
def get_job(service: Service, id: str) -> JobDetail:
    service.dispatcher.add_waiting(job := service.store.get(id))
    return job


@routes.get(
    "/v1/jobs/{id}/events",
    response_class=StreamingResponse,
    responses=problems(404) | content("text/event-stream", "Events: state, progress and log."),
)
def follow_job(
    service: Service,
    caller: Auth,
    id: str,
    follow: bool = True,
    after: Annotated[int, Header(alias="Last-Event-ID", ge=0, le=MAX_ROW_ID)] = 0,
) -> Response:
    """The job's events from the start and, unless `follow` is false, on until it has finished."""
    service.store.get(id)
    return _stream(
        event_stream(
            service.store, id, after, lambda: follow and service.serving(), caller.still_valid
        )
    )


@routes.get(
    "/v1/events",
    response_class=StreamingResponse,
    responses=problems()
    | content("text/event-stream", "Events: state, progress, log, job, changed and health."),
)
def follow_all_jobs(service: Service, caller: Auth) -> Response:
    """What happens to any job from now on. The stream has no end."""
    return _stream(service.live.stream(lambda: service.serving() and caller.still_valid()))


@routes.get("/v1/comparison", responses=problems(404))
def compare_jobs(
    service: Service, jobs: Annotated[str, Query(description="Ids, with commas between.")]
) -> Comparison:
    """The jobs, their learning curves, and the fields and parameters in which they differ."""
    if len(ids := jobs.split(",")) > comparison.MAX_JOBS:
        raise ParameterError(f"jobs: at most {comparison.MAX_JOBS} can be compared")
    found = comparison.compare(service.store, ids)
    service.dispatcher.add_waiting(*found.jobs)
    return found


@routes.get("/v1/user", responses=problems())
async def get_user(caller: Auth) -> User:
    """Whose the token is."""
    return caller.user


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
    headers = {"Content-Disposition": _attachment(job, suffix)}
    if model is not None:
        return Response(model, media_type=media_type, headers=headers)
    if job.result is None:
        why = f"it failed: {job.error}" if job.error else f"its state is {job.state}"
        raise Conflict(f"job {id} has no {what}: {why}")
    if job.result.file is None:
        raise Conflict(f"job {id} wrote its predictions to {job.result.out}")
    if job.result.file != file:
        raise Conflict(f"job {id} is a {job.kind} job, and has no {what}")
    path = service.folder.job_folder(job.id) / file
    if not path.is_file():
        raise NoSuchJob(f"the {what} of job {id} was removed from the state folder")
    return FileResponse(path, media_type=media_type, headers=headers)


def _attachment(job: JobDetail, suffix: str) -> str:
    """The job's name, with letters of any script, and in ASCII for clients that know no more."""

    def file_name(text: str) -> str:
        kept = "".join(c if unicodedata.category(c)[0] in "LMN" or c == "_" else " " for c in text)
        return f"{'-'.join(kept.split())[:60] or job.id}.{suffix}"

    name = file_name(unicodedata.normalize("NFC", job.name or ""))
    plain = file_name(
        unicodedata.normalize("NFKD", job.name or "").encode("ascii", "ignore").decode()
    )
    return f'attachment; filename="{plain}"' + f"; filename*=utf-8''{quote(name)}" * (name != plain)


@routes.post("/v1/jobs/{id}/cancel", responses=problems(403, 404, 409))
def cancel_job(service: Service, caller: Auth, id: str) -> JobDetail:
    """A queued job is cancelled at once, and a running one as soon as it has stopped."""
    _owned(service, caller, id, "cancel")
    job = service.folder.even_when_full(lambda: service.store.cancel(id, caller.user.name))
    return _changed(service, job)


@routes.post("/v1/jobs/{id}/retry", responses=problems(403, 404, 409, 429))
def retry_job(service: Service, caller: Auth, id: str, from_start: bool = False) -> JobDetail:
    """Queue a failed or cancelled job again, under its id. It goes on from its checkpoint."""
    job = _owned(service, caller, id, "retry")
    if from_start:
        service.store.check_retry(id, service.max_queued)
        if named := job.job.get("checkpoint_dir") or job.job.get("params", {}).get(
            "checkpoint_dir"
        ):
            raise Conflict(f"job {id} keeps its checkpoints in {named}; empty that, and retry")
        service.folder.discard_checkpoints(id)
    return _changed(
        service, service.store.retry(id, caller.user.name, service.max_queued, from_start)
    )


@routes.delete("/v1/jobs/{id}", status_code=204, responses=problems(403, 404, 409))
def delete_job(service: Service, caller: Auth, id: str) -> None:
    """Forget a finished job, with its events and the result that the service holds."""
    _owned(service, caller, id, "delete")
    service.store.check_deletable(id)
    if service.folder.problem() == "full":
        service.folder.discard(id)  # which makes room for the store's write
    service.folder.even_when_full(lambda: service.store.delete(id))
    service.folder.discard(id)
    service.dispatcher.wake()


@routes.get("/healthz", response_model_exclude_none=True)
async def get_health(service: Service) -> Health:
    """Also 200 when degraded: a restart would not help, and jobs must stay open to deletion."""
    return service.dispatcher.health()


@routes.get(
    "/metrics",
    response_class=Response,
    responses=problems() | content("text/plain", "Prometheus's text format."),
)
def get_metrics(service: Service) -> Response:
    return Response(service.metrics.text(), media_type="text/plain; version=0.0.4")
