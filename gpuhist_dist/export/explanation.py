"""SHAP values as the `Explanation` that shap's plots take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import to_host
from gpuhist_dist.data.convert.sparse import entry_rows
from gpuhist_dist.data.shard import Batch, Shard, SparseBatch
from gpuhist_dist.extras import import_extra
from gpuhist_dist.model import attributes
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.objectives import objective_for
from gpuhist_dist.params import Params
from gpuhist_dist.predict.predictor import PredictOptions, predict

MISSING_CATEGORY = "(missing)"


def explain(ensemble: Ensemble, shard: Shard, params: Params, iteration_range: Any) -> Any:
    """The shard has the model's schema."""
    shap = import_extra("shap", "shap", "explain")
    schema = ensemble.schema
    terms = predict(ensemble, shard, params, PredictOptions("contributions", iteration_range))
    none = np.empty((0, schema.n_features), np.float32)
    cells = np.concatenate([none, *map(_dense, shard.converted_batches())])
    return shap.Explanation(
        np.moveaxis(terms[..., :-1], -1, 1),  # shap puts the outputs last
        base_values=terms[..., -1],
        data=cells,
        display_data=_with_category_names(cells, schema) if schema.categories else None,
        feature_names=list(schema.names or (f"f{f}" for f in range(schema.n_features))),
        output_names=_output_names(ensemble) if ensemble.n_outputs > 1 else None,
    )


def _dense(batch: Batch) -> NDArray[np.float32]:
    if not isinstance(batch, SparseBatch):
        return to_host(batch)
    cells = np.full((len(batch), batch.n_features), np.nan, np.float32)
    cells[to_host(entry_rows(batch.row_start)), to_host(batch.features)] = to_host(batch.values)
    return cells


def _with_category_names(cells: NDArray[np.float32], schema: Schema) -> NDArray[np.object_]:
    shown = cells.astype(object)
    for feature, names in schema.categories.items():
        codes = cells[:, feature]
        known = (codes >= 0) & (codes < len(names))
        table = np.array([*map(str, names), MISSING_CATEGORY], object)
        shown[:, feature] = table[np.where(known, codes, -1).astype(np.intp)]
    return shown


def _output_names(ensemble: Ensemble) -> list[str]:
    labels = attributes.classes(ensemble) if ensemble.num_class else None
    alphas = objective_for(ensemble.objective, ensemble.objective_params).alphas
    return list(map(str, labels or [f"{alpha:g}" for alpha in alphas] or range(ensemble.n_outputs)))
