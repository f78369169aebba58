"""A job's text, in JSON or YAML, as plain values."""

import collections
import json
from pathlib import Path
from typing import Any

import yaml

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.jobs.spec import PATH_FIELDS

MAX_JOB_BYTES = 2**20
MAX_NESTING = 16


def read_document(text: str | bytes) -> Any:
    """JSON or YAML as plain values, within the limits on size and nesting."""
    if len(text) > MAX_JOB_BYTES:
        raise ParameterError(f"a job is at most {MAX_JOB_BYTES:,} bytes")
    try:
        try:  # YAML does not allow all JSON, such as tabs before a key
            document = json.loads(text, object_pairs_hook=unique_keys)
        except json.JSONDecodeError:
            _check_yaml(text)
            document = yaml.load(text, _Loader)
    except RecursionError:
        raise _too_deep() from None
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).split())
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
            reason = f"line {error.problem_mark.line + 1}: {error.problem}"
        raise ParameterError(f"the job cannot be read as JSON or YAML: {reason}") from None
    _check_depth(document, 0)
    return document


def unique_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Both parsers would let a second `params` silently replace the first."""
    for key, count in collections.Counter(str(key) for key, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f"{key!r} is given {count} times")
    return dict(pairs)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        unique_keys([(key.value, None) for key, _ in node.value])
        return mapping


def _check_yaml(text: str | bytes) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):  # a few of them can stand for gigabytes
            raise ValueError("aliases are not allowed")
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            raise _too_deep()


def _check_depth(value: Any, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth == MAX_NESTING:
            raise _too_deep()
        for inner in value.values() if isinstance(value, dict) else value:
            _check_depth(inner, depth + 1)


def _too_deep() -> ParameterError:
    return ParameterError(f"a job nests at most {MAX_NESTING} levels deep")


def read_job_file(path: str) -> dict[str, Any]:
    """The fields in a file, not yet checked. Relative paths in it count from its folder."""
    try:
        with Path(path).open("rb") as file:
            fields = read_document(file.read(MAX_JOB_BYTES + 1))
    except (OSError, ParameterError) as error:
        raise ParameterError(f"{path}: {getattr(error, 'strerror', error)}") from None
    if not isinstance(fields, dict):
        raise ParameterError(f"{path} must hold a job's fields, such as data, label and rounds")
    for field in PATH_FIELDS:
        location = fields.get(field)
        if isinstance(location, str) and location and "://" not in location:
            fields[field] = str(Path(path).absolute().parent / Path(location).expanduser())
    return fields
