"""Several jobs side by side: their learning curves, and the settings in which they differ."""

import json
import math
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from gpuhist_dist.jobs.spec import parse_job
from gpuhist_dist.params import parse_params
from gpuhist_dist.service.reading import StoreReader
from gpuhist_dist.service.records import Comparison, JobDetail, LearningCurve

MAX_JOBS = 8
MAX_POINTS = 1000
NO_SETTINGS = {"name", "params", "version", "out", "checkpoint_dir", "priority"}


def compare(store: StoreReader, ids: Sequence[str]) -> Comparison:
    jobs = [store.get(job) for job in dict.fromkeys(ids)]
    curves = [curve for job in jobs for curve in _curves(store, job)]
    return Comparison(jobs=jobs, curves=curves, differences=_differences(jobs))


def _curves(store: StoreReader, job: JobDetail) -> list[LearningCurve]:
    whole: dict[tuple[str, str], list[float | None]] = {}
    after = 0
    while events := store.events(job.id, after):
        after = events[-1].number
        for progress in (json.loads(event.data) for event in events if event.kind == "progress"):
            for data, metrics in progress["history"].items():
                for metric, scores in metrics.items():
                    whole.setdefault((data, metric), [])[progress["first"] :] = scores
    curves = []
    for (data, metric), scores in whole.items():
        count, last_kept = len(scores), (job.model_rounds or 0) - job.base_rounds
        spaced = range(1, count, math.ceil(count / MAX_POINTS) or 1)
        rounds = sorted(each for each in {*spaced, last_kept, count} if 0 < each <= count)
        points = [scores[each - 1] for each in rounds]
        curves.append(
            LearningCurve(job=job.id, data=data, metric=metric, rounds=rounds, scores=points)
        )
    return curves


def _differences(jobs: Sequence[JobDetail]) -> dict[str, list[Any]]:
    """Of values as training sees them: `learning_rate` is `eta`, and 0.3 is its default."""
    params = [parse_params(job.job.get("params", {})) for job in jobs]
    given = sorted({name for each in params for name in each.given()} - NO_SETTINGS)
    settings = []
    for job, own in zip(jobs, params, strict=True):
        values = parse_job(job.job).model_dump(exclude=NO_SETTINGS)
        values |= {f"params.{name}": getattr(own, name) for name in given}
        if "objective" not in own.given():  # it is chosen from the labels
            values["params.objective"] = job.result and job.result.objective
        settings.append(to_jsonable_python(values, inf_nan_mode="null", fallback=str))
    names = dict.fromkeys(name for values in settings for name in values)
    columns = {name: [values.get(name) for values in settings] for name in names}
    if "objective" not in given and None in columns["params.objective"]:
        del columns["params.objective"]  # not yet known
    return {name: row for name, row in columns.items() if any(one != row[0] for one in row)}
