import json
from pathlib import Path

import pytest

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.jobs.documents import read_document, read_job_file
from gpuhist_dist.jobs.spec import PredictJob, parse_job

JOB = {"data": "rows.csv", "label": "y", "params": {"eta": 0.001}, "ignore": ["a", "3"]}


def test_yaml_and_json_give_one_job_with_paths_from_the_files_folder(write, tmp_path):
    as_yaml = "data: rows.csv\nlabel: y\nignore: [a, 3]\nparams: {eta: 0.001}\nvalid: s3://b/k\n"
    as_json = "\ufeff" + json.dumps({**JOB, "valid": "s3://b/k"}, indent="\t")
    first, second = (
        parse_job(read_job_file(write(text, name)))
        for text, name in [(as_yaml, "job.yaml"), (as_json, "job.json")]
    )
    assert first == second == parse_job(json.loads(first.model_dump_json()))
    assert first.locations() == {"data": str(tmp_path / "rows.csv"), "valid": "s3://b/k"}


def test_the_first_format_is_still_read():
    for fields in read_document(Path(__file__).with_name("format-1.yaml").read_bytes()):
        assert parse_job(fields).model_dump(mode="json", exclude_unset=True) == fields


def test_a_job_with_a_model_is_a_prediction():
    assert isinstance(parse_job({"data": "d", "model": "m"}), PredictJob)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"trials": 3}, "trials: no such field in a job of kind train, only in tune"),
        ({"output": "m.json"}, "only in predict; the file to write is named by out"),
        ({"round": 3}, "round: no such field; did you mean 'rounds'"),
        ({"rounds": -1}, "rounds: Input should be greater than or equal to 0"),
        ({"data": None}, "data: "),
        ({"params": {"max_dept": 3}}, "params: .*did you mean 'max_depth'"),
        ({"encoding": "zip"}, "encoding: "),
        ({"delimiter": "::"}, "delimiter: "),
        ({"version": 2, "novelty": 1}, "version: the job has 2, .* upgrade"),
        ({"label": False}, "label: .* YAML needs quotes"),
        ({"kind": "other"}, "kind: "),
        ({"early_stopping_rounds": 5}, "early_stopping_rounds needs valid"),
        ({"valid": "v", "valid_fraction": 0.1}, "either valid or valid_fraction"),
    ],
)
def test_a_bad_job_is_refused_by_field(change, message):
    with pytest.raises(ParameterError, match=message):
        parse_job(JOB | change)


@pytest.mark.parametrize(
    "text, message",
    [
        ("data: !!python/name:os.getcwd ''", "cannot be read"),
        ("a: &a [1]\nb: [*a, *a]", "aliases are not allowed"),
        ("[" * 17 + "]" * 17, "16 levels"),
        ("[" * 100_000, "16 levels"),
        ("a: " + "[" * 100_000, "16 levels"),
        (" " * (2**20 + 1), "at most 1,048,576 bytes"),
        (b"data: \xff", "cannot be read"),
        ("data: a\ndate_format: %d/%m", "YAML: line 2: found character '%'"),
        ("params: {eta: 1}\nparams: {seed: 1}", "'params' is given 2 times"),
        ('{"params": {"eta": 1, "eta": 2}}', "'eta' is given 2 times"),
    ],
    ids=range(10),
)
def test_a_document_is_plain_data_within_limits(text, message):
    with pytest.raises(ParameterError, match=message):
        read_document(text)
