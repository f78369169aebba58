"""Which of a file's columns are a model's features, above all where there are no names to go by."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.data.files.advice import ReadError, advise
from gpuhist_dist.data.files.source import DataSource
from gpuhist_dist.data.files.training_files import FileColumns
from gpuhist_dist.errors import DataError, GPUHistWarning, ParameterError
from gpuhist_dist.jobs.spec import PredictJob
from gpuhist_dist.model import attributes
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.nodes import Nodes
from gpuhist_dist.model.schema import Schema

COLUMNS_SHOWN = 12
IGNORE_THE_REST = "name the columns that are no features in {ignore}"
MIN_ROWS = 10  # fewer can lie outside a feature's thresholds by chance
MIN_COLUMNS_OUT_OF_RANGE = 2  # one column can simply have drifted, as a year does


def by_name(job: PredictJob, source: DataSource, model: Ensemble) -> bool:
    names = model.schema.names
    if not (source.named and names):
        return False
    if not _training_file(model):
        return True
    # A header of 0, 1, 2 and so on counts this file's columns, not those of training.
    if source.columns == tuple(map(str, range(len(source.columns)))):
        return False
    if set(names) <= set(source.columns):
        return True
    if source.format == "csv" and job.header is None:
        raise ReadError(
            f"{source.location} seems to have a header, which the training file had not",
            "say which is so, with {header} or {no_header}",
        )
    return False


def named_features(job: PredictJob, source: DataSource, model: Ensemble) -> list[str]:
    names = list(model.schema.names or ())
    if needed := {source.find(name, "ignore") for name in job.ignore}.intersection(names):
        raise ParameterError(f"ignore: the model needs column {min(needed)!r}")
    return names


def features_by_position(
    job: PredictJob, source: DataSource, model: Ensemble, ids: Sequence[str]
) -> list[str]:
    """The features, told by the number of columns alone. Two possible answers are an error."""
    ignored = {source.find(name, "ignore") for name in job.ignore}
    n_features, layouts = model.schema.n_features, _layouts(model)
    kept = [name for name in source.columns if name not in ignored]
    candidates: dict[tuple[str, ...], bool] = {}  # True if the ids are taken for no features
    # What follows a last separator may be nothing, or a column without values.
    for blank in range(len(source.blank) + 1):
        columns = [*kept, *source.blank[:blank]]
        if positions := layouts.get(len(columns)):
            candidates[tuple(columns[position] for position in positions)] = False
        if len(others := tuple(name for name in columns if name not in ids)) == n_features:
            candidates.setdefault(others, True)
    if not candidates:
        raise ReadError(
            f"{source.location} has {len(kept)} columns{' beside those ignored' * bool(ignored)}, "
            f"which cannot be matched by name to the model's {n_features} features"
            f"{_other_layouts(model)}",
            "name any that are no features in {ignore}",
        )
    features, *alternatives = candidates
    if alternatives:
        advice = IGNORE_THE_REST
        if source.blank:
            advice += "; and remove the separator that ends every row, or write NA after it"
        raise ReadError(
            f"the features in {source.location} could be columns {listed(features)} "
            f"or {listed(alternatives[0])}",
            advice,
        )
    if candidates[features]:
        extra = ",".join(name for name in ids if name not in ignored)
        advice = advise("{ignore} confirms that", ignore=extra)
        source.runner.warn(f"{source.location}: took id {extra} for no feature; {advice}")
    return list(features)


def check_sparse(source: DataSource, schema: Schema) -> None:
    if described := {*schema.categories, *schema.times}:
        raise DataError(
            f"{source.location} is in the LIBSVM format, which cannot hold the names or times "
            f"that the model has in {schema.column(min(described))}"
        )


def _training_file(model: Ensemble) -> FileColumns | None:
    key, names = attributes.FILE_COLUMNS, model.schema.names
    if key not in model.attributes or not names:
        return None
    file = attributes.decode(key, model.attributes[key], FileColumns)
    renamed = not all(name.isdecimal() and int(name) < file.count for name in names)
    return None if renamed else file


def _layouts(model: Ensemble) -> dict[int, Sequence[int]]:
    """The features' positions, for each number of columns that a file may have."""
    layouts: dict[int, Sequence[int]] = {}
    if file := _training_file(model):
        layouts[file.count] = positions = list(map(int, model.schema.names or ()))
        labels = (file.label, *file.more_labels)
        layouts[file.count - len(labels)] = [
            position - sum(position > label for label in labels) for position in positions
        ]
    return layouts | {model.schema.n_features: range(model.schema.n_features)}


def _other_layouts(model: Ensemble) -> str:
    file = _training_file(model)
    return f" (the training file had {file.count}, with its label)" if file else ""


def listed(columns: Sequence[str]) -> str:
    if len(columns) <= COLUMNS_SHOWN:
        return ", ".join(columns)
    return f"{', '.join(columns[: COLUMNS_SHOWN - 1])}, ..., {columns[-1]}"


def threshold_ranges(model: Ensemble) -> NDArray[np.float32]:
    """Each feature's lowest and highest threshold, or NaN, as [2, features]."""
    nodes = Nodes(model.trees)
    features, values = nodes.joined("feature", np.int64), nodes.joined("value", np.float32)
    # The lowest float is no value of a feature: it separates missing values from all others.
    numeric = nodes.is_split & (values > np.finfo(np.float32).min)
    numeric[list(nodes.categories())] = False
    ranges = np.full((2, model.schema.n_features), np.nan, np.float32)
    np.fmin.at(ranges[0], features[numeric], values[numeric])
    np.fmax.at(ranges[1], features[numeric], values[numeric])
    return ranges


def warn_of_shift(rows: Array, ranges: NDArray[np.float32], path: str, advice: str) -> None:
    """A file of the right width can still have gained a column at one end and lost one."""
    if len(rows) < MIN_ROWS:
        return
    lows, highs = np.fmin.reduce(rows), np.fmax.reduce(rows)

    def out_of_range(columns: slice, features: slice) -> int:
        outside = (highs[columns] < ranges[0, features]) | (lows[columns] > ranges[1, features])
        return int(outside.sum())

    every, earlier, later = slice(None), slice(None, -1), slice(1, None)
    as_matched = out_of_range(every, every)
    shifted, side = min(
        (out_of_range(later, earlier), "right"), (out_of_range(earlier, later), "left")
    )
    if as_matched >= MIN_COLUMNS_OUT_OF_RANGE and 2 * shifted < as_matched:
        warnings.warn(
            f"{path}: by their values, the features are one column further {side} than they were "
            f"taken to be; {advice}",
            GPUHistWarning,
            stacklevel=1,
        )
