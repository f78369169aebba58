"""A prediction job: from a model and files to a file of predictions."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpuhist_dist.booster import Booster
from gpuhist_dist.data.convert import make_shard
from gpuhist_dist.data.files import libsvm
from gpuhist_dist.data.files.kinds import Hint
from gpuhist_dist.data.files.plan import ENTRIES
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.jobs.labels import CLASSES_ATTRIBUTE
from gpuhist_dist.jobs.models import load_booster
from gpuhist_dist.jobs.monitor import Outcome
from gpuhist_dist.jobs.output import Destination
from gpuhist_dist.jobs.places import Place
from gpuhist_dist.jobs.source import Origin, Read, Recipe, Source
from gpuhist_dist.jobs.spec import PredictJob
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.model.schema import Schema

ID = "\0id "  # an id is read apart, as it is written, since its column may be a feature too
PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")
LANDMARKS = 50


def predict_job(job: PredictJob, place: Place, destination: Destination) -> Outcome:
    destination.check_table_format()
    booster = load_booster(job.model, job.params)
    schema = booster._ensemble.schema
    source = Source(place, job.data, job, [*(schema.names or ())[:LANDMARKS], *job.id])
    if source.sparse and job.id:
        raise ParameterError("id names columns, which a LIBSVM file does not have")
    ids = list(dict.fromkeys(source.find(name, "id") for name in job.id))
    features = [ENTRIES] if source.sparse else _feature_columns(source, schema, ids)
    hints = {name: _hint(schema, feature) for feature, name in enumerate(features)}
    aliases = {ID + name: name for name in ids}
    data = source.load(hints | dict.fromkeys(aliases, Hint.TEXT), aliases, keep=False)
    scorer = Scorer(data.recipe, tuple(features), tuple(ids), source.sparse, job.output)
    models = [place.share(booster)] * len(data.pieces)
    n_rows = data.n_rows

    def tables() -> Iterator[pa.Table]:
        done = 0
        place.monitor.start(done, n_rows, {})
        for table in place.stream(scorer, models, data.pieces, data.origins):
            yield table
            done += len(table)
            place.monitor.advance(done, n_rows, {})

    destination.write_tables(tables())
    ensemble = booster._ensemble
    return Outcome(destination.location, n_rows, ensemble.objective, ensemble.n_rounds)


def _feature_columns(source: Source, schema: Schema, ids: list[str]) -> list[str]:
    """By name where the model and the file both have names, and otherwise by position."""
    others = [name for name in source.columns if name not in ids]
    names = list(schema.names or ())
    if source.named and names:
        return names
    # Training on a file without a header numbered the columns, the label's among them.
    numbered = bool(names) and all(map(str.isdigit, names))
    for columns in (list(source.columns), others):
        lacking = schema.n_features - len(columns)
        if not 0 <= lacking <= len(source.blank):
            continue
        columns = [*columns, *source.blank[:lacking]]
        if numbered and columns != names and names[-1] in source.blank[lacking:]:
            raise DataError(
                f"every row of {source.location} ends in a separator, so it is unclear whether "
                "the label's column is there; remove the separator, or write NA after it"
            )
        return columns
    if numbered:
        return names
    reason = "the model does not name its columns" if source.named else "it has no header"
    raise DataError(
        f"{source.location} has {len(others)} columns and the model {schema.n_features}, "
        f"and they cannot be matched by name, since {reason}"
    )


def _hint(schema: Schema, feature: int) -> Hint:
    names = schema.categories.get(feature)
    if names is None:
        return Hint.NUMBER
    numbers = all(PLAIN_NUMBER.fullmatch(str(name)) for name in names)
    return Hint.CATEGORY if numbers else Hint.TEXT


@dataclass(frozen=True)
class Scorer:
    """Reads one piece and makes its output rows."""

    recipe: Recipe
    features: tuple[str, ...]
    ids: tuple[str, ...]
    sparse: bool
    output: str

    def __call__(self, booster: Booster, read: Read, origin: Origin) -> pa.Table:
        raw, schema = read(), booster._ensemble.schema
        if self.sparse:
            rows = libsvm.sparse_rows(raw, schema.n_features)
        else:
            rows = self.recipe.features(raw, self.features, origin)
        scores = booster.predict(
            DMatrix._wrap(make_shard([{"data": rows}], schema, by_name=False)),
            output_margin=self.output == "margin",
            pred_contribs=self.output == "contributions",
            strict_shape=True,
        )
        columns = _named(booster, np.asarray(scores), self.output)
        if clash := columns.keys() & self.ids:
            raise ParameterError(f"id: the output has its own column named {min(clash)!r}")
        ids = {name: raw[ID + name] for name in self.ids}
        return pa.table(ids | columns)


def _named(booster: Booster, scores: Any, output: str) -> dict[str, Any]:
    ensemble = booster._ensemble
    stored = booster.attr(CLASSES_ATTRIBUTE)
    classes = json.loads(stored) if stored else list(range(ensemble.num_class))
    outputs = classes if ensemble.num_class else range(ensemble.n_outputs)
    endings = [f"_{name}" for name in outputs] if ensemble.n_outputs > 1 else [""]
    if output == "contributions":
        names = ensemble.schema.names or range(ensemble.schema.n_features)
        terms = [*(f"contribution_{name}" for name in names), "bias"]
        return {
            term + ending: scores[:, place, feature]
            for place, ending in enumerate(endings)
            for feature, term in enumerate(terms)
        }
    if output == "margin" or not classes or ensemble.objective == "binary:logitraw":
        return {output + ending: scores[:, place] for place, ending in enumerate(endings)}
    if ensemble.objective in ("multi:softmax", "binary:hinge"):
        return {"prediction": pa.array(classes).take(scores[:, 0].astype(np.int64))}
    shares = scores if ensemble.num_class else np.hstack([1 - scores, scores])
    columns = {f"probability_{name}": shares[:, place] for place, name in enumerate(classes)}
    return {"prediction": pa.array(classes).take(shares.argmax(axis=1)), **columns}
