"""Jobs that keep their model and their predictions in a test's folder."""

import pandas as pd

from gpuhist_dist.jobs.runner import run_job
from gpuhist_dist.jobs.spec import parse_job


def run(client=None, monitor=None, **fields):
    fields = {name: str(v) if hasattr(v, "exists") else v for name, v in fields.items()}
    return run_job(parse_job(fields), client, monitor, "flag")


def train(tmp_path, data, client=None, monitor=None, **fields):
    run(client, monitor, data=data, out=tmp_path / "model.json", **{"rounds": 3, **fields})
    return (tmp_path / "model.json").read_bytes()


def predict(tmp_path, data, client=None, **fields):
    out = tmp_path / "scores.parquet"
    run(client, data=data, model=tmp_path / "model.json", out=out, **fields)
    return pd.read_parquet(out)
