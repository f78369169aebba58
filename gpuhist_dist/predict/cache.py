"""A model's trees, packed and put on a device once for all the predictions that follow."""

import weakref

from gpuhist_dist.backend import Backend
from gpuhist_dist.backend.packed import PackedCovers
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.nodes import Nodes
from gpuhist_dist.predict.covers import pack_covers
from gpuhist_dist.predict.forest import pack_forest, upload

MAX_FORESTS_PER_MODEL = 4

# Kept outside the model, so that no copy or pickle holds device memory.
_cache: "weakref.WeakKeyDictionary[Ensemble, list[CachedForest]]" = weakref.WeakKeyDictionary()


class CachedForest:
    def __init__(self, ensemble: Ensemble, span: slice, backend: Backend) -> None:
        self.trees = ensemble.trees[span]
        self.outputs = ensemble.tree_outputs[span]
        self.device_id = _device_id(backend)
        packed = pack_forest(Nodes(self.trees), self.outputs, ensemble.n_outputs)
        self.forest = upload(packed, backend)
        backend.wait()  # other threads will read it from their own streams
        self._covers: PackedCovers | None = None

    def covers(self, backend: Backend) -> PackedCovers:
        if self._covers is None:
            packed = pack_covers(Nodes(self.trees), self.outputs, self.forest.n_outputs)
            covers = upload(packed, backend)
            backend.wait()
            self._covers = covers
        return self._covers


def cached_forest(ensemble: Ensemble, span: slice, backend: Backend) -> CachedForest:
    """Trees are immutable and compare by identity, so an entry with the same ones is current."""
    wanted = _device_id(backend), ensemble.trees[span], ensemble.tree_outputs[span]
    entries = _cache.get(ensemble, [])
    for cached in entries:
        if (cached.device_id, cached.trees, cached.outputs) == wanted:
            return cached
    cached = CachedForest(ensemble, span, backend)
    _cache[ensemble] = [cached, *entries][:MAX_FORESTS_PER_MODEL]
    return cached


def _device_id(backend: Backend) -> int | None:
    return backend.device.id if hasattr(backend, "device") else None
