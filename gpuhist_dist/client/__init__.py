"""The training service, from Python.

client = Client("http://gpu-box:8765", token="...")
booster = client.submit({"data": "flights/", "label": "arr_delay"}).wait().model()
"""

import builtins
import os
import re
import uuid
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import httpx

from gpuhist_dist.client.connection import Json, ServiceConnection, through_outage
from gpuhist_dist.client.encoding import job_as_json
from gpuhist_dist.client.errors import InvalidRequest, ServiceError, Unreachable
from gpuhist_dist.client.job import RemoteJob, job_path
from gpuhist_dist.errors import GPUHistWarning, ParameterError
from gpuhist_dist.service.records import IDEMPOTENCY_KEY, MAX_PAGE_SIZE
from gpuhist_dist.service.state_folder import checked_token
from gpuhist_dist.storage import reason

__all__ = ["Client", "InvalidRequest", "RemoteJob", "ServiceError", "Unreachable"]

DEFAULT_URL = "http://127.0.0.1:8765"


class Client:
    """A connection to the service. Safe in any thread.

    Args:
        url: `GPUHIST_URL` when unset, or else http://127.0.0.1:8765.
        token: From `gpuhist tokens create`. `GPUHIST_TOKEN` when unset.
        token_file: A file that holds it instead. `GPUHIST_TOKEN_FILE` when both are unset.
        ca_cert: The certificate to trust for HTTPS. `GPUHIST_CA_CERT` when unset.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        token_file: str | os.PathLike[str] | None = None,
        ca_cert: str | os.PathLike[str] | None = None,
    ) -> None:
        self._connection = ServiceConnection(
            url or os.environ.get("GPUHIST_URL") or DEFAULT_URL,
            _token(token, token_file),
            ca_cert or os.environ.get("GPUHIST_CA_CERT") or None,
        )

    def __repr__(self) -> str:
        return f"<Client of {self._connection.url}>"

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def submit(
        self, job: Mapping[str, Any] | str | os.PathLike[str], key: str | None = None
    ) -> RemoteJob:
        """Queue a job, given as its fields or as a file in YAML or JSON.

        Relative paths count from the file's folder or, in a dict, from the first data root.
        Submitting again with the same `key` makes no second job.
        """
        if isinstance(job, str | os.PathLike):
            from gpuhist_dist.jobs.documents import read_job_file

            job = read_job_file(os.fspath(job))
        elif not isinstance(job, Mapping):
            raise TypeError(f"a job is a dict or the name of a file, not {type(job).__name__}")
        if key and not re.fullmatch(IDEMPOTENCY_KEY, key):
            raise ParameterError("a key is up to 200 ASCII characters, with no space at either end")
        headers = {"Idempotency-Key": key or uuid.uuid4().hex, "Content-Type": "application/json"}
        body = job_as_json(job)

        def post() -> Json:
            return self._connection.json("POST", "/v1/jobs", content=body, headers=headers)

        try:
            record = post()
        except Unreachable as error:
            if isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout):
                raise
            record = through_outage(post)  # the answer was lost; the key keeps it to one job
        for text in record["warnings"]:
            warnings.warn(text, GPUHistWarning, stacklevel=2)
        return RemoteJob(self._connection, record)

    def get(self, id: str) -> RemoteJob:
        """The job with this id, whoever owns it."""
        return RemoteJob(self._connection, self._connection.json("GET", job_path(id)))

    def list(
        self,
        state: str | None = None,
        *,
        owner: str | None = None,
        name: str | None = None,
        metric: str | None = None,
        sort: str = "newest",
        limit: int | None = None,
    ) -> builtins.list[RemoteJob]:
        """The jobs that match, newest first or, with `sort="score"`, best first for each metric.

        `name` is a part of a job's name, in any letter case.
        """
        given = {"state": state, "owner": owner, "name": name, "metric": metric, "sort": sort}
        query: Json = {key: value for key, value in given.items() if value}
        query["limit"] = min(limit or MAX_PAGE_SIZE, MAX_PAGE_SIZE)
        found: dict[str, RemoteJob] = {}  # by id, since a new score can shift the pages
        while True:
            page = self._connection.json("GET", "/v1/jobs", params=query)
            found |= {record["id"]: RemoteJob(self._connection, record) for record in page["jobs"]}
            if page["next"] is None or (limit is not None and len(found) >= limit):
                return [*found.values()][:limit]
            query["cursor"] = page["next"]


def _token(token: str | None, file: str | os.PathLike[str] | None) -> str:
    if token is not None and file:
        raise ParameterError("give either token or token_file, not both")
    if token is not None:
        return checked_token(token, "token")
    if file := file or os.environ.get("GPUHIST_TOKEN_FILE"):
        try:
            return checked_token(Path(file).read_text(errors="replace"), str(file))
        except OSError as error:
            raise ParameterError(f"cannot read the token in {file}: {reason(error)}") from None
    if given := os.environ.get("GPUHIST_TOKEN"):
        return checked_token(given, "GPUHIST_TOKEN")
    raise ParameterError(
        "give a token, or set GPUHIST_TOKEN or GPUHIST_TOKEN_FILE; gpuhist tokens create makes "
        "one, and the administrator's is in STATE/token"
    )
