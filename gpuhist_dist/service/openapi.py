"""The parts of the OpenAPI description that FastAPI cannot infer."""

from typing import Any

from gpuhist_dist.jobs.documents import MAX_JOB_BYTES
from gpuhist_dist.jobs.spec import JOB_KINDS
from gpuhist_dist.service.auth import OPEN_PATHS
from gpuhist_dist.service.records import Problem

STATUS_DESCRIPTIONS = {
    401: "The token is missing, wrong or revoked.",
    403: "The token is read-only, or the job is another user's.",
    404: "There is no such job.",
    409: "The request does not suit the job's state, or its key was used for another job.",
    413: f"The body is over {MAX_JOB_BYTES:,} bytes.",
    422: "The request is not valid. `field` names the field, if one is at fault.",
    429: "The queue is full.",
    503: "The job store cannot be used at present.",
}
JOB_TYPES = tuple(JOB_KINDS.values())
_JOB = {"anyOf": [{"$ref": f"#/components/schemas/{kind.__name__}"} for kind in JOB_TYPES]}
JOB_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": _JOB}, "application/yaml": {"schema": _JOB}},
    }
}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    schema = {"$ref": f"#/components/schemas/{Problem.__name__}"}
    return {
        status: {
            "description": STATUS_DESCRIPTIONS[status],
            "content": {"application/json": {"schema": schema}},
        }
        for status in (401, 422, 503, *statuses)
    }


def content(media_type: str, meaning: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"description": meaning, "content": {media_type: {}}}}


def add_schemas_and_security(description: dict[str, Any]) -> None:
    components = description["components"]
    for kind in (*JOB_TYPES, Problem):
        components["schemas"][kind.__name__] = kind.model_json_schema()
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in description["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in OPEN_PATHS else [{"token": []}]
