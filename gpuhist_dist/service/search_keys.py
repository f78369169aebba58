"""What is stored beside a job's name and scores, so that an index can search and sort them."""

import unicodedata
from collections.abc import Mapping

from gpuhist_dist.callback import MAXIMISED
from gpuhist_dist.service.records import FINISHED, Score

Metrics = Mapping[str, Mapping[str, float | None]]


def folded(text: str) -> str:
    """SQLite itself knows the letter case of ASCII only."""
    return unicodedata.normalize("NFKC", text).casefold()


def main_score(state: str, has_result: bool, metrics: Metrics) -> Score | None:
    """The last metric of the last data set, which is also the one that early stopping follows."""
    if state in FINISHED and not has_result:
        return None
    for data in list(metrics)[-1:]:
        for metric, value in list(metrics[data].items())[-1:]:
            return Score(data=data, metric=metric, value=value)
    return None


def score_groups(metric: str) -> tuple[str, str]:
    """Only scores of one group can be compared: one metric, on held-out rows or training rows."""
    return f"valid {metric}", f"train {metric}"


def score_key(state: str, has_result: bool, metrics: Metrics) -> tuple[str | None, float | None]:
    """The score's group, and a number that is lower for a better score."""
    score = main_score(state, has_result, metrics)
    if score is None or score.value is None:
        return None, None
    group = score_groups(score.metric)[score.data == "train"]
    maximised = score.metric.partition("@")[0].removesuffix("-") in MAXIMISED
    return group, -score.value if maximised else score.value
