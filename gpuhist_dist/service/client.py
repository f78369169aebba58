"""The HTTP client of the `submit` and `jobs` commands."""

import contextlib
import json
import re
import ssl
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

import httpx

from gpuhist_dist.errors import GPUHistError, ParameterError
from gpuhist_dist.service.records import FINISHED, IDEMPOTENCY_KEY, MAX_PAGE_SIZE

TIMEOUT_SECONDS = 60
RETRY_SECONDS = 0.5
# How long a command that has reached the service waits for it to come back, as from a restart.
MAX_OUTAGE_SECONDS = 120

Json = dict[str, Any]


class Unreachable(GPUHistError):
    pass


class ServiceClient:
    def __init__(self, url: str, token: str, ca_cert: Path | None = None) -> None:
        self.url = url
        if not re.fullmatch(r"https?://(\[[^]]+]|[^\s/:]+)(:\d+)?(/\S*)?", url):
            raise ParameterError(f"the service's URL must be like http://HOST:PORT, not {url!r}")
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=TIMEOUT_SECONDS,
            verify=ssl.create_default_context(cafile=ca_cert),
        )

    def close(self) -> None:
        self._http.close()

    @contextlib.contextmanager
    def _transport_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            raise Unreachable(f"cannot reach the service at {self.url}: {error}") from error

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """A response whose body is yet to be read."""
        request = self._http.build_request(method, path, **options)
        with self._transport_errors():
            response = self._http.send(request, stream=True)
            if response.is_success:
                return response
            response.read()
        if response.status_code == 401:
            raise GPUHistError(f"the service at {self.url} does not accept this token")
        if response.headers.get("content-type") == "application/json":
            raise GPUHistError(response.json().get("detail", response.text))
        kind = Unreachable if response.is_server_error else GPUHistError
        raise kind(f"{self.url} answered {response.status_code} {response.reason_phrase}")

    def _json(self, method: str, path: str, **options: Any) -> Any:
        with self._transport_errors():
            return json.loads(self._send(method, path, **options).read() or "null")

    def submit(self, fields: Json, key: str | None = None) -> Json:
        """If the answer is lost the request is repeated, and its key keeps it to one job."""
        if key and not re.fullmatch(IDEMPOTENCY_KEY, key):
            raise ParameterError("a key is up to 200 ASCII characters, with no space at either end")
        headers = {"Idempotency-Key": key or uuid.uuid4().hex, "Content-Type": "application/json"}
        body = json.dumps(fields, default=str)

        def post() -> Json:
            return self._json("POST", "/v1/jobs", content=body, headers=headers)

        try:
            return post()
        except Unreachable as error:
            if isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout):
                raise
        return _retry(post)

    def job(self, job: str) -> Json:
        return self._json("GET", _path(job))

    def jobs(self, state: str | None = None, limit: int | None = None) -> list[Json]:
        found: list[Json] = []
        query: Json = {"state": state} if state else {}
        query["limit"] = min(limit or MAX_PAGE_SIZE, MAX_PAGE_SIZE)
        while True:
            page = self._json("GET", "/v1/jobs", params=query)
            found += page["jobs"]
            if page["next"] is None or (limit and len(found) >= limit):
                return found[:limit]
            query["cursor"] = page["next"]

    def cancel(self, job: str) -> Json:
        return self._json("POST", f"{_path(job)}/cancel")

    def delete(self, job: str) -> None:
        self._json("DELETE", _path(job))

    def download(self, job: str, what: str, file: IO[bytes]) -> None:
        with self._transport_errors():
            file.writelines(self._send("GET", f"{_path(job)}/{what}").iter_bytes())

    def events(self, job: str, follow: bool) -> Iterator[Json]:
        """When following, this reconnects after a restart of the service, and repeats no event."""
        last = "0"

        def connect() -> httpx.Response:
            headers, query = {"Last-Event-ID": last}, {"follow": follow}
            return self._send("GET", f"{_path(job)}/events", headers=headers, params=query)

        response = connect()
        while True:
            try:
                with self._transport_errors(), contextlib.closing(response):
                    for last, event in _parse_events(response.iter_lines()):  # noqa: B007
                        yield event
                        if event["event"] == "state" and event["state"] in FINISHED:
                            return
            except Unreachable:
                if not follow:
                    raise
            if not follow:
                return
            time.sleep(RETRY_SECONDS)
            response = _retry(connect)


def _path(job: str) -> str:
    if not job.strip("."):
        raise ParameterError(f"there is no job {job!r}")
    return f"/v1/jobs/{quote(job, safe='')}"


def _parse_events(lines: Iterator[str]) -> Iterator[tuple[str, Json]]:
    fields: dict[str, str] = {}
    for line in lines:
        name, _, value = line.partition(": ")
        if line:
            fields[name] = value
        elif "data" in fields:
            yield fields["id"], {"event": fields["event"], **json.loads(fields.pop("data"))}


def _retry(request: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + MAX_OUTAGE_SECONDS
    while True:
        try:
            return request()
        except Unreachable:
            if time.monotonic() > deadline:
                raise
        time.sleep(RETRY_SECONDS)
