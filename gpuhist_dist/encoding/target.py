"""Target encoding of one set of training rows, and of the evaluation sets that go with it."""

import dataclasses

import numpy as np

from gpuhist_dist.backend import Array
from gpuhist_dist.data.binning.binned import quantise
from gpuhist_dist.data.binning.cuts import Cuts
from gpuhist_dist.data.loading import BatchLoader
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.encoding.base import Encoding
from gpuhist_dist.encoding.codes import draw_folds
from gpuhist_dist.encoding.rows import RowEncoder
from gpuhist_dist.encoding.splits import SplitTranslator
from gpuhist_dist.encoding.statistics import derived_tables
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.tree import LEAF, Tree
from gpuhist_dist.objectives import Loss
from gpuhist_dist.params import Params
from gpuhist_dist.tree.features import interaction_sets, monotone_directions


class TargetEncoding(Encoding):
    """Replaces each categorical column by its cross-fitted target statistics and its counts."""

    def __init__(self, shard: Shard, loss: Loss, residuals: list[Array]) -> None:
        self._source, self._params = shard, loss.params
        self._backend, self._group = loss.backend, loss.group
        self._folds = draw_folds(shard, loss.params.seed, loss.labels)
        tables, n_features = (
            derived_tables(shard, loss, residuals, self._folds),
            shard.schema.n_features,
        )
        self._encoder = RowEncoder(tables, loss.backend)
        self._translator = SplitTranslator(tables, n_features)
        self._kept = [feature for feature in range(n_features) if feature not in tables]
        derived = range(n_features, n_features + len(self._encoder.origins))
        self._column_numbers = np.array([*self._kept, *derived], np.int32)
        self._evaluation_rows: dict[Shard, Shard] = {}
        self.training_rows = self._encoder.encode(shard, self._kept, self._folds)
        if shard.binned and shard.binned.raw_released:
            self._keep_only_bins(self.training_rows, shard.binned.cuts.max_bin, None)

    def _keep_only_bins(self, rows: Shard, max_bin: int, cuts: Cuts | None) -> None:
        """A quantile matrix stays one, so that what it cannot do is refused as it always is."""
        params = self._params.updated({"max_bin": max_bin})
        quantise(rows, params, self._backend, self._group, cuts=cuts, release_raw=True)

    def grower_params(self, params: Params) -> Params:
        schema, origins = self._source.schema, np.array([*self._kept, *self._encoder.origins])
        sets = list(interaction_sets(params, schema)[:, origins])
        if sets:  # a feature may always follow itself
            sets += [origins == feature for feature in dict.fromkeys(self._encoder.origins)]
        constraints = {
            "monotone_constraints": tuple(monotone_directions(params, schema)[origins].tolist()),
            "interaction_constraints": tuple(tuple(np.flatnonzero(own).tolist()) for own in sets),
        }
        return params.model_copy(update=constraints)

    def evaluation_rows(self, shard: Shard) -> Shard:
        if shard in self._evaluation_rows:
            return self._evaluation_rows[shard]
        rows = self._evaluation_rows[shard] = self._encoder.encode(shard, self._kept)
        if shard.binned and shard.binned.raw_released:
            cuts, source, training = (
                shard.binned.cuts,
                self._source.binned,
                self.training_rows.binned,
            )
            shared = source and training and source.cuts.same_as(cuts)
            shared = shared and training.cuts.max_bin == cuts.max_bin
            self._keep_only_bins(rows, cuts.max_bin, training.cuts if shared else None)
        elif self._params.external_memory in ("auto", "off"):  # every tree reads them
            loader = BatchLoader(dataclasses.replace(rows), self._backend, keep=True)
            rows.batches = lambda: (loaded.batch for loaded in loader)
        return rows

    def stored(self, tree: Tree) -> Tree:
        columns = self._column_numbers[tree.feature] * (tree.left != LEAF)
        return self._translator.stored(tree, columns)

    def as_grown(self, tree: Tree) -> Tree:
        return self._translator.as_grown(tree)

    def as_trained(self, ensemble: Ensemble) -> tuple[Ensemble, Shard]:
        return self._with_derived_columns(ensemble, self._source, self._folds)

    def as_evaluated(self, ensemble: Ensemble, shard: Shard) -> tuple[Ensemble, Shard]:
        return self._with_derived_columns(ensemble, shard, None)

    def _with_derived_columns(
        self, ensemble: Ensemble, shard: Shard, folds: Array | None
    ) -> tuple[Ensemble, Shard]:
        rows = self._encoder.encode(shard, range(shard.schema.n_features), folds)
        trees = list(map(self.as_grown, ensemble.trees))
        return dataclasses.replace(ensemble, schema=rows.schema, trees=trees), rows
