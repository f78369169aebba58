"""Schemathesis sends what the description allows, and what it does not."""

import json

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.jobs.spec import JOB_KINDS, PredictJob, TrainJob
from gpuhist_dist.params import ALIASES, Params
from gpuhist_dist.service.admission import admit, read_fields
from gpuhist_dist.service.data_roots import DataRoots
from gpuhist_dist.service.records import JobSummary
from gpuhist_dist.service.state_folder import StateFolder
from gpuhist_dist.service.store import Submission
from tests.service.servers import ENDLESS, JOB

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


@pytest.fixture(scope="module")
def known(shared_server):
    """Jobs that have finished in each way, since invented ids only ever meet a 404."""
    jobs = [shared_server.submit(), shared_server.submit(label="absent")]
    jobs.append(shared_server.submit(ENDLESS))
    shared_server.cancel(jobs[-1])
    return [shared_server.finished(job)["id"] for job in jobs]


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_no_request_gives_a_server_error(server, known, mode):
    description = schemathesis.openapi.from_dict(server.http.get("/openapi.json").json())
    options = {"base_url": server.url, "headers": {"Authorization": f"Bearer {server.token}"}}
    tried = set()

    @settings(max_examples=25)
    @given(data=st.data())
    def send(operation, cases, data):
        case = data.draw(cases)
        case.call_and_validate(checks=CHECKS, **options)
        tried.add(operation.label)
        if case.path_parameters and case.method != "DELETE" and "retry" not in case.path:
            case.path_parameters["id"] = data.draw(st.sampled_from(known))
            case.call_and_validate(checks=CHECKS, **options)

    for found in description.get_all_operations():
        operation = found.ok()
        if operation.path == "/v1/events":  # which has no end
            continue
        # The health check takes nothing, not even a token, so no request for it is invalid.
        if mode.is_positive or operation.query or operation.headers:
            send(operation, operation.as_strategy(generation_mode=mode))
    assert len(tried) == (13 if mode.is_positive else 12)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.text("(){}[]1,:'-e"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=1000)
@given(
    st.sampled_from(sorted({*TrainJob.model_fields, *PredictJob.model_fields})),
    st.sampled_from([*Params.model_fields, *ALIASES]),
    VALUES,
)
def test_a_job_with_one_odd_value_is_admitted_or_refused(tmp_path_factory, field, name, value):
    """Invented jobs fail on their first field, so these are whole but for one."""
    root = tmp_path_factory.getbasetemp()
    folder, roots = StateFolder(root / "state"), DataRoots.from_options([str(root)], root / "state")
    for change in ({field: value}, {"params": {name: value}}):
        try:
            fields = read_fields(json.dumps(JOB | {"data": "*"} | change).encode())
            admit(Submission(fields), roots, folder)
        except ParameterError:
            continue
        assert read_fields(json.dumps(fields).encode()) == fields


def test_the_responses_allow_every_kind_of_job():
    """One stored job of another kind would make every listing of the jobs fail."""
    assert JobSummary.model_json_schema()["properties"]["kind"]["enum"] == list(JOB_KINDS)
