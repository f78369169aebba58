"""A prediction job: from a model and files to a file of predictions."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuhist_dist.booster import Booster
from gpuhist_dist.data.convert.to_shard import make_shard
from gpuhist_dist.data.files import libsvm
from gpuhist_dist.data.files.advice import advise
from gpuhist_dist.data.files.column_types import ExpectedType, expected_by_model
from gpuhist_dist.data.files.conversion import ColumnTypes, TypedBatch
from gpuhist_dist.data.files.lines import SplitInsideCell
from gpuhist_dist.data.files.pieces import SourcePiece
from gpuhist_dist.data.files.plan import ENTRIES
from gpuhist_dist.data.files.source import DataSource
from gpuhist_dist.data.files.survey import Survey
from gpuhist_dist.errors import GPUHistError, ParameterError
from gpuhist_dist.executor import Executor, Handle
from gpuhist_dist.jobs import matching
from gpuhist_dist.jobs.ids import as_type, common_type
from gpuhist_dist.jobs.outcome import Outcome
from gpuhist_dist.jobs.output import Destination
from gpuhist_dist.jobs.spec import PredictJob
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.model import attributes
from gpuhist_dist.monitor import Monitor, Update
from gpuhist_dist.pipeline import Calls

# An id is copied as it is written, but its column may also be converted as a feature. So it is
# read under a second name, with this prefix, which no file's own column has.
ID = "\0id "
MAX_EXPECTED_COLUMNS = 50


def run(job: PredictJob, executor: Executor, destination: Destination) -> Outcome:
    destination.check_table_format()
    booster = Booster(job.params, model_file=job.model)
    model, schema = booster._ensemble, booster._ensemble.schema
    source = DataSource(
        executor, job.data, job, [*(schema.names or ())[:MAX_EXPECTED_COLUMNS], *job.id]
    )
    source.check_named_fields(job, "id", "ignore")
    ids = list(dict.fromkeys(source.find(name, "id") for name in job.id))
    ranges = None
    if source.sparse:
        matching.check_sparse(source, schema)
        features = [ENTRIES]
    elif matching.by_name(job, source, model):
        features = matching.named_features(job, source, model)
    else:
        features = matching.features_by_position(job, source, model, ids)
        executor.monitor.note(f"The features, by position, are columns {matching.listed(features)}")
        ranges = matching.threshold_ranges(model)
    expected_types = {
        name: expected_by_model(schema, feature) for feature, name in enumerate(features)
    }
    aliases = {ID + name: name for name in ids}
    expected_types |= dict.fromkeys(aliases, ExpectedType.TEXT)
    rounds = model.n_rounds if job.all_rounds else model.n_best_rounds
    if rounds < model.n_rounds:
        executor.monitor.note(
            f"Using the best {rounds:,} of the model's {model.n_rounds:,} rounds, as early "
            + advise("stopping chose; {all_rounds} uses them all")
        )
    predictor = BatchPredictor(
        tuple(features),
        dict.fromkeys(ids),
        source.sparse,
        job.output,
        rounds,
        ranges,
        advise(matching.IGNORE_THE_REST),
    )
    counter, shared = _RowCounter(executor.monitor), executor.broadcast(booster)
    survey = Survey(source, expected_types, aliases)
    try:
        destination.write_tables(_in_one_pass(survey, predictor, shared, counter, source.n_rows))
    except (_NeedsSurvey, SplitInsideCell):
        survey = Survey(source, expected_types, aliases)
        survey.run()
        id_types = {name: common_type(executor, survey, ID + name, name) for name in ids}
        calls = functools.partial(
            _calls, dataclasses.replace(predictor, ids=id_types), survey.types
        )
        tables = executor.stream(calls, survey.pieces, [shared] * len(survey.pieces), lazy=True)
        destination.write_tables(counter.counted(tables, lambda: survey.n_rows))
    source.warn_of_unseen_indices(survey.width, schema.n_features)
    return Outcome(destination.location, survey.n_rows, model.objective, rounds)


class _NeedsSurvey(GPUHistError):
    """A batch was refused, or the types that it showed are not those of all the files."""


def _in_one_pass(
    survey: Survey,
    predictor: "BatchPredictor",
    booster: Handle,
    counter: "_RowCounter",
    n_rows: int | None,
) -> Iterator[pa.Table]:
    def total() -> int:
        """Text files do not tell their rows, which are estimated from the bytes read so far."""
        return n_rows or survey.n_rows * sum(survey.sizes) // max(survey.n_bytes, 1)

    def tables() -> Iterator[pa.Table]:
        for table in survey.stream(predictor, [booster] * len(survey.pieces), lazy=True):
            if table is None or any(len(types) > 1 for types in survey.stored_types.values()):
                raise _NeedsSurvey
            yield table
        if not survey.guessed_right:
            raise _NeedsSurvey

    return counter.counted(tables(), total)


def _calls(
    predictor: "BatchPredictor", types: ColumnTypes, piece: SourcePiece, booster: Booster
) -> Calls:
    return piece.calls(lambda batch: predictor(batch, booster), types)


class _RowCounter:
    def __init__(self, monitor: Monitor) -> None:
        self._report, self._started = monitor.report, False

    def counted(self, tables: Iterator[pa.Table], total: Callable[[], int]) -> Iterator[pa.Table]:
        done = 0
        for table in tables:
            if not self._started:
                self._started = True
                self._report(Update("start", unit="row", total=total()))
            yield table
            done += len(table)
            self._report(Update("advance", unit="row", done=done, total=total()))


@dataclass(frozen=True)
class BatchPredictor:
    """Makes one batch's output rows."""

    features: tuple[str, ...]
    ids: Mapping[str, pa.DataType | None]  # None keeps the type that the batch has
    sparse: bool
    output: str
    rounds: int
    ranges: NDArray[np.float32] | None  # of the thresholds, for columns matched by position
    shift_advice: str

    def __call__(self, batch: TypedBatch, booster: Booster) -> pa.Table:
        schema = booster._ensemble.schema
        rows = batch.features(self.features, schema.categories)
        if self.sparse:
            rows = libsvm.sparse_rows(rows, schema.n_features)
        missing = attributes.data_settings(booster._ensemble).get("missing")  # an estimator's
        shard = make_shard([{"data": rows}], schema, missing=missing, by_name=False)
        if self.ranges is not None:
            for cells in shard.converted_batches():
                matching.warn_of_shift(cells, self.ranges, batch.origin.path, self.shift_advice)
        scores = booster.predict(
            DMatrix._wrap(shard),
            output_margin=self.output == "margin",
            pred_contribs=self.output == "contributions",
            iteration_range=(0, self.rounds),
            strict_shape=True,
        )
        columns = _output_columns(booster, np.asarray(scores), self.output)
        if clash := columns.keys() & self.ids:
            raise ParameterError(f"id: the output has its own column named {min(clash)!r}")
        ids = {name: batch.table[ID + name] for name in self.ids}
        ids |= {
            name: as_type(ids[name], kind) for name, kind in self.ids.items() if kind is not None
        }
        return pa.table(ids | columns)


def _output_columns(booster: Booster, scores: Any, output: str) -> dict[str, Any]:
    ensemble = booster._ensemble
    classes = attributes.classes(ensemble) or list(range(ensemble.num_class))
    outputs = classes if ensemble.num_class else range(ensemble.n_outputs)
    suffixes = [f"_{name}" for name in outputs] if ensemble.n_outputs > 1 else [""]
    if output == "contributions":
        names = ensemble.schema.names or range(ensemble.schema.n_features)
        terms = [*(f"contribution_{name}" for name in names), "bias"]
        return {
            term + suffix: scores[:, position, feature]
            for position, suffix in enumerate(suffixes)
            for feature, term in enumerate(terms)
        }
    if output == "margin" or not classes or ensemble.objective == "binary:logitraw":
        return {output + suffix: scores[:, position] for position, suffix in enumerate(suffixes)}
    if ensemble.objective in ("multi:softmax", "binary:hinge"):
        return {"prediction": pa.array(classes).take(scores[:, 0].astype(np.int64))}
    probabilities = scores if ensemble.num_class else np.hstack([1 - scores, scores])
    columns = {
        f"probability_{name}": probabilities[:, position] for position, name in enumerate(classes)
    }
    return {"prediction": pa.array(classes).take(probabilities.argmax(axis=1)), **columns}
