"""What is checked before a job is accepted, beyond its own fields."""

import glob
import json
import os
import re
from pathlib import PurePosixPath
from typing import Any

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.jobs.documents import read_document
from gpuhist_dist.jobs.spec import TABLE_SUFFIXES, Job, ModelJob, parse_job
from gpuhist_dist.metrics import names as metric_names
from gpuhist_dist.params import parse_params
from gpuhist_dist.service.data_roots import DataRoots
from gpuhist_dist.service.state_folder import MODEL, StateFolder
from gpuhist_dist.service.store import Submission

JOB_SCHEME = "job://"
MODEL_FIELDS = ("model", "base_model")


def read_fields(body: bytes) -> dict[str, Any]:
    """A request's job, as the JSON that is stored."""
    document = read_document(body)
    try:
        text = json.dumps(document, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError):  # such as a date, infinity or half a surrogate pair
        need = "must be plain text or finite numbers; put quotes around a date"
        raise ParameterError(f"{_non_json_field(document)} {need}") from None
    job = parse_job(json.loads(text))
    stored = job.model_fields_set | {"kind", "rounds", "trials"}
    return job.model_dump(mode="json", include=stored, exclude_none=True)


def _non_json_field(document: Any) -> str:
    for field, value in document.items() if isinstance(document, dict) else ():
        try:
            json.dumps({field: value}, ensure_ascii=False, allow_nan=False).encode()
        except (TypeError, ValueError):
            return f"{ascii(str(field))[1:-1]}: its values"
    return "a job's values"


def confined(job: Job, roots: DataRoots, folder: StateFolder) -> Job:
    """The job with absolute locations. Raises if one is outside the data roots.

    This is done at submission and again when the job starts, since links can change.
    """
    changes: dict[str, Any] = {}
    needs = _needs(job)
    for field, location in job.locations().items():
        if needs and field == needs[0]:
            changes[field] = str(folder.job_folder(needs[1]) / MODEL)
        elif field.startswith("params."):
            resolved = {field.removeprefix("params."): roots.confine(location, field)}
            changes["params"] = changes.get("params", job.params) | resolved
        else:
            changes[field] = roots.confine(location, field)
    return job.model_copy(update=changes)


def _needs(job: Job) -> tuple[str, str] | None:
    """The field that names another job's model, and that job."""
    for field, location in job.locations().items():
        if field in MODEL_FIELDS and location.startswith(JOB_SCHEME):
            return field, location.removeprefix(JOB_SCHEME)
    return None


def admit(submitted: Submission, roots: DataRoots, folder: StateFolder) -> Submission:
    """Refuse now what would otherwise fail after a wait in the queue.

    The job that a `job://` names is checked by the store, in the transaction that adds this one.
    """
    given = parse_job(submitted.fields)
    job, needs = confined(given, roots, folder), _needs(given)
    for field, path in job.locations().items():
        to_come = needs and field == needs[0]
        if "://" not in path and not to_come and (problem := _path_problem(field, path)):
            raise ParameterError(f"{field}: {path!r} {problem}")
    if job.out and list(job.locations().values()).count(job.out) > 1:
        raise ParameterError(f"out: {job.out!r} is an input of this job")
    if isinstance(job, ModelJob):
        _check_training(job)
    elif job.out and PurePosixPath(job.out).suffix.lower() not in TABLE_SUFFIXES:
        raise ParameterError("out: predictions go in a file that ends in .csv, .tsv or .parquet")
    return submitted._replace(out=job.out, needs=needs)


def _path_problem(field: str, path: str) -> str | None:
    # For a name that is too long, these return False where Path's methods would raise.
    exists, is_folder = os.path.exists, os.path.isdir
    if field in ("data", "valid", *MODEL_FIELDS):
        return None if exists(path) or glob.has_magic(path) else "does not exist"
    if field != "out":
        return None
    if is_folder(path):
        return "is a folder"
    return None if is_folder(PurePosixPath(path).parent) else "is in a folder that does not exist"


def _check_training(job: ModelJob) -> None:
    for metric in parse_params(job.params).eval_metric:
        try:
            metric_names.parse(metric)
        except ParameterError as error:
            raise ParameterError(f"params: {error}") from None
    sparse = job.format == "libsvm" or re.search(r"\.(lib)?svm(\.\w+)?$", job.data.lower())
    if job.label is None and not sparse:
        raise ParameterError("label: name the column to predict, or set format to libsvm")
