"""A job that was written in Python, as the JSON that means the same."""

import datetime
import json
import os
from collections.abc import KeysView, Mapping
from typing import Any

from gpuhist_dist.client.errors import InvalidRequest
from gpuhist_dist.client.job import RemoteJob


def job_as_json(job: Mapping[str, Any]) -> str:
    fields = dict(job)
    if isinstance(space := fields.get("space"), Mapping):
        from gpuhist_dist.tuning.space import range_as_mapping

        fields["space"] = {name: range_as_mapping(values) for name, values in space.items()}
    return json.dumps({field: _plain(value, field) for field, value in fields.items()})


def _plain(value: Any, field: str) -> Any:
    if isinstance(value, RemoteJob):
        return f"job://{value.id}"
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays, and pandas's Index
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike | datetime.date):
        return str(value)
    if isinstance(value, Mapping):
        return {str(name): _plain(each, field) for name, each in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)  # so that the same job has the same JSON
    if isinstance(value, list | tuple | range | KeysView):
        return [_plain(each, field) for each in value]
    advice = "; write it to a file under a data root, and give that file's name"
    error = InvalidRequest(
        f"{field}: a {type(value).__name__} cannot be sent to the service"
        + advice * (field in ("data", "valid", "model", "base_model"))
    )
    error.field = field
    raise error
