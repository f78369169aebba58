"""HTTP requests to the service, with its refusals as our errors."""

import contextlib
import json
import math
import re
import ssl
import time
from collections.abc import Callable, Iterator
from os import PathLike
from typing import IO, Any

import httpx

from gpuhist_dist.client.errors import InvalidRequest, ServiceError, Unreachable
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.service.records import FINISHED

TIMEOUT_SECONDS = 60
RETRY_SECONDS = 0.5
# How long a caller that has reached the service waits for it to come back, as from a restart.
MAX_OUTAGE_SECONDS = 120

Json = dict[str, Any]


class ServiceConnection:
    def __init__(self, url: str, token: str, ca_cert: str | PathLike[str] | None) -> None:
        self.url = url
        if not re.fullmatch(r"https?://(\[[^]]+]|[^\s/:]+)(:\d+)?(/\S*)?", url):
            raise ParameterError(f"the service's URL must be like http://HOST:PORT, not {url!r}")
        try:
            trusted = ssl.create_default_context(cafile=ca_cert)
        except OSError as error:
            raise ParameterError(f"{ca_cert} must be a certificate, in PEM: {error}") from None
        headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(
            base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, verify=trusted
        )

    def close(self) -> None:
        self._http.close()

    @contextlib.contextmanager
    def _response(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """Its body is yet to be read."""
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    response.read()
                    raise self._refusal(response)
                yield response
        except httpx.TransportError as error:
            raise Unreachable(f"cannot reach the service at {self.url}: {error}") from error

    def _refusal(self, response: httpx.Response) -> ServiceError:
        status = response.status_code
        if status == 401:
            error = ServiceError(f"the service at {self.url} does not accept this token")
        elif response.headers.get("content-type") == "application/json":
            problem = response.json()
            kind = InvalidRequest if status in (413, 422) else ServiceError
            error = kind(problem.get("detail", response.text))
            error.field = problem.get("field")
        else:  # from a proxy
            kind = Unreachable if response.is_server_error else ServiceError
            error = kind(f"{self.url} answered {status} {response.reason_phrase}")
        error.status = status
        return error

    def json(self, method: str, path: str, **options: Any) -> Any:
        with self._response(method, path, **options) as response:
            try:
                return json.loads(response.read() or "null")
            except ValueError:
                raise ServiceError(f"{self.url} does not answer as a gpuhist service") from None

    def download(self, path: str, file: IO[bytes]) -> None:
        with self._response("GET", path) as response:
            file.writelines(response.iter_bytes())

    def events(self, path: str, follow: bool, deadline: float = math.inf) -> Iterator[Json]:
        """When following, this reconnects after a restart of the service, and repeats no event.

        Raises TimeoutError when `time.monotonic()` passes the deadline.
        """
        last, finished, heard = "0", False, time.monotonic()
        # A read cannot be cut short without losing the stream, so a deadline makes this poll.
        query = {"follow": follow and deadline == math.inf}
        while True:
            seconds = min(max(deadline - time.monotonic(), 1), TIMEOUT_SECONDS)
            options = {"headers": {"Last-Event-ID": last}, "params": query, "timeout": seconds}
            try:
                with self._response("GET", path, **options) as response:
                    try:
                        for last, event in _parse_events(response.iter_lines()):  # noqa: B007
                            if event["event"] == "state":
                                finished = event["state"] in FINISHED
                            yield event
                    finally:
                        heard = time.monotonic()
                # Only the end of the stream tells: a job that was retried has finished before.
                if finished or not follow:
                    return
            except Unreachable:
                if not follow or time.monotonic() - heard > MAX_OUTAGE_SECONDS:
                    raise
            if time.monotonic() >= deadline:
                raise TimeoutError
            time.sleep(RETRY_SECONDS)


def _parse_events(lines: Iterator[str]) -> Iterator[tuple[str, Json]]:
    fields: dict[str, str] = {}
    for line in lines:
        name, _, value = line.partition(": ")
        if line:
            fields[name] = value
        elif "data" in fields:
            yield fields["id"], {"event": fields["event"], **json.loads(fields.pop("data"))}


def through_outage(request: Callable[[], Any]) -> Any:
    """Repeat a request until the service answers."""
    deadline = time.monotonic() + MAX_OUTAGE_SECONDS
    while True:
        try:
            return request()
        except Unreachable:
            if time.monotonic() > deadline:
                raise
        time.sleep(RETRY_SECONDS)
