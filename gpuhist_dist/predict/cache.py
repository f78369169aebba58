"""What predictions derive from a model, worked out once for all the calls that follow.

Threads share the entries without a lock. At worst two of them pack the same trees.
"""

import threading
import weakref

from gpuhist_dist.backend import Backend
from gpuhist_dist.backend.packed import PackedCovers
from gpuhist_dist.errors import ModelError
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.nodes import Nodes
from gpuhist_dist.model.tree import with_scalar_leaves
from gpuhist_dist.objectives import objective_for
from gpuhist_dist.predict.covers import pack_covers
from gpuhist_dist.predict.forest import DeviceForest, upload

MAX_FORESTS_PER_MODEL = 4

# Kept outside the model, so that no copy or pickle holds device memory.
_cache: "weakref.WeakKeyDictionary[Ensemble, CachedModel]" = weakref.WeakKeyDictionary()


class CachedForest(DeviceForest):
    """Some of a model's trees, packed on one device. SHAP's kernels need `scalar_leaves`."""

    def __init__(
        self, ensemble: Ensemble, span: slice, backend: Backend, scalar_leaves: bool
    ) -> None:
        self.key = span, backend.device_name, scalar_leaves
        self.trees = ensemble.weighted_trees(span)
        self.outputs = ensemble.tree_outputs[span]
        if scalar_leaves:
            if any(len(tree) > 1 and not tree.cover.any() for tree in self.trees):
                raise ModelError(
                    "the model has no covers, which SHAP values need: XGBoost stores them with "
                    "vector leaves only from 3.2"
                )
            self.trees, self.outputs = with_scalar_leaves(self.trees, self.outputs)
        super().__init__(self.trees, self.outputs, ensemble.n_outputs, backend)
        backend.wait()  # other threads will read it from their own streams
        self._covers: PackedCovers | None = None

    def covers(self, backend: Backend) -> PackedCovers:
        if self._covers is None:
            packed = pack_covers(Nodes(self.trees), self.outputs, self.forest.n_outputs)
            covers = upload(packed, backend)
            backend.wait()
            self._covers = covers
        return self._covers


class CachedModel:
    def __init__(self, ensemble: Ensemble) -> None:
        self._snapshot = snapshot = ensemble.copy()
        self.objective = objective_for(snapshot.objective, snapshot.objective_params)
        self.intercepts = self.objective.base_margins(snapshot.base_score)
        self._forests: list[CachedForest] = []
        self._has_vectors = any(tree.vectors is not None for tree in snapshot.trees)
        self._packing = threading.Lock()

    def is_current(self, ensemble: Ensemble) -> bool:
        """Trees are immutable and compare by identity, so this is quick."""
        snapshot = self._snapshot
        return (
            snapshot.trees == ensemble.trees
            and snapshot.tree_outputs == ensemble.tree_outputs
            and snapshot.tree_weights == ensemble.tree_weights
            and snapshot.base_score is ensemble.base_score
            and snapshot.objective == ensemble.objective
            and snapshot.objective_params == ensemble.objective_params
        )

    def forest(self, span: slice, backend: Backend, for_shap: bool = False) -> CachedForest:
        scalar_leaves = for_shap and self._has_vectors
        with self._packing:  # threads that predict side by side would each pack the trees
            for cached in self._forests:
                if cached.key == (span, backend.device_name, scalar_leaves):
                    return cached
            cached = CachedForest(self._snapshot, span, backend, scalar_leaves)
            self._forests = [cached, *self._forests][:MAX_FORESTS_PER_MODEL]
            return cached


def cached_model(ensemble: Ensemble) -> CachedModel:
    cached = _cache.get(ensemble)
    if cached is None or not cached.is_current(ensemble):
        cached = _cache[ensemble] = CachedModel(ensemble)
    return cached
