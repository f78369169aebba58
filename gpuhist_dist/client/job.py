"""A job of the service, as the client gives it."""

import contextlib
import io
import math
import time
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any, Self
from urllib.parse import quote

from gpuhist_dist.booster import Booster
from gpuhist_dist.client.connection import Json, ServiceConnection, through_outage
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.monitor import Update
from gpuhist_dist.progress_bar import ProgressBar
from gpuhist_dist.service.records import FINISHED

if TYPE_CHECKING:
    import pandas as pd


UNITS = {"predict": "row", "tune": "trial"}


def job_path(job: str) -> str:
    if not isinstance(job, str):
        raise TypeError(f"a job's id is a str, not {type(job).__name__}")
    job = job.removeprefix("job://")
    if not job.strip(".") or "/" in job:
        raise ParameterError(f"there is no job {job!r}")
    return f"/v1/jobs/{quote(job, safe='')}"


class RemoteJob:
    """Made by a `Client`. As a job's `model` or `base_model`, it stands for `job://ID`."""

    def __init__(self, _connection: ServiceConnection, _record: Json) -> None:
        self._connection, self._record = _connection, _record
        self._path = job_path(_record["id"])

    def __repr__(self) -> str:
        name = f" {self._record['name']!r}" if self._record["name"] else ""
        return f"<Job {self.id}{name} of {self._record['owner']}: {self._record['state']}>"

    @property
    def id(self) -> str:
        return self._record["id"]

    @property
    def record(self) -> dict[str, Any]:
        """The service's description of the job, as last fetched. A list's has no `result`."""
        return self._record

    @property
    def state(self) -> str:
        """queued, running, succeeded, failed or cancelled. That of an unfinished job is fetched."""
        if self._record["state"] not in FINISHED:
            self.refresh()
        return self._record["state"]

    def refresh(self) -> Self:
        """Fetch `record` again."""
        self._record = self._connection.json("GET", self._path)
        return self

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> Self:
        """Return the job once it has finished, in whichever state.

        Progress is shown on standard error. A service that restarts is waited for, up to two
        minutes each time. After `timeout` seconds this raises TimeoutError, and the job goes on.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        try:
            with contextlib.closing(ProgressBar(quiet=not progress)) as bar:
                for event in self._connection.events(f"{self._path}/events", True, deadline):
                    if update := self._update_for(event):
                        bar.show(update)
        except TimeoutError:
            raise TimeoutError(f"job {self.id} has not finished after {timeout:g} s") from None
        return through_outage(self.refresh)

    def _update_for(self, event: Json) -> Update | None:
        if event["event"] == "progress":
            unit: Any = UNITS.get(self._record["kind"], "round")
            counts = (event["done"], event["total"], event["history"], event.get("best_round"))
            return Update("advance", "", unit, *counts)
        if event["event"] == "log":
            return Update("info", "warning: " * (event["level"] == "warning") + event["text"])
        if event["state"] == "running":
            return None
        text, waiting = f"Job {self.id}: {event['state']}", self._record["waiting"]
        if event["state"] == "queued" and waiting:
            text += f" at place {waiting['place']:,}; {waiting['text']}"
            self._record = self._record | {"waiting": None}  # which is soon out of date
        return Update("info", f"{text}: {event['error']}" if event["error"] else text)

    def events(self, follow: bool = False) -> Iterator[dict[str, Any]]:
        """What has happened to the job and, with `follow`, what happens until it has finished."""
        return self._connection.events(f"{self._path}/events", follow)

    def cancel(self) -> Self:
        """Return the job once it has stopped. Its checkpoint is kept, for `retry`."""
        self._record = self._connection.json("POST", f"{self._path}/cancel")
        return self if self._record["state"] in FINISHED else self.wait(progress=False)

    def retry(self, from_start: bool = False) -> Self:
        """Queue a failed or cancelled job again, under its id. It goes on from its checkpoint."""
        query = {"from_start": from_start}
        self._record = self._connection.json("POST", f"{self._path}/retry", params=query)
        return self

    def delete(self) -> None:
        """Have the service forget a finished job and its result."""
        self._connection.json("DELETE", self._path)

    def download(self, file: IO[bytes]) -> None:
        """Write the result to an open file: a model as JSON, or predictions as CSV."""
        what = "predictions" if self._record["kind"] == "predict" else "model"
        self._connection.download(f"{self._path}/{what}", file)

    def _content(self, what: str) -> bytes:
        self._connection.download(f"{self._path}/{what}", buffer := io.BytesIO())
        return buffer.getvalue()

    def model(self) -> Booster:
        """The model of a job that has finished."""
        return Booster(model_file=bytearray(self._content("model")))

    def predictions(self) -> "pd.DataFrame":
        """The rows of a prediction job that has finished, and that named no `out`."""
        from gpuhist_dist.client.predictions import read_predictions

        content = self._content("predictions")
        record = self._record if "job" in self._record else self.refresh().record
        return read_predictions(content, record["job"].get("id", ()))
