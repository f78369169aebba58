"""A model's trees, packed and put on a device once for all the predictions that follow."""

import weakref

from gpuhist_dist.backend import Backend
from gpuhist_dist.backend.packed import PackedCovers
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.nodes import Nodes
from gpuhist_dist.predict.covers import pack_covers
from gpuhist_dist.predict.forest import pack_forest, upload

PLANS_PER_MODEL = 4

# Beside the model rather than in it, so that no copy or pickle holds device memory.
_plans: "weakref.WeakKeyDictionary[Ensemble, list[Plan]]" = weakref.WeakKeyDictionary()


class Plan:
    def __init__(self, ensemble: Ensemble, span: slice, backend: Backend) -> None:
        self.trees = ensemble.trees[span]
        self.outputs = ensemble.tree_outputs[span]
        self.place = _place(backend)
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


def plan_for(ensemble: Ensemble, span: slice, backend: Backend) -> Plan:
    """Trees never change and compare by identity, so a plan for the same ones is up to date."""
    wanted = _place(backend), ensemble.trees[span], ensemble.tree_outputs[span]
    kept = _plans.get(ensemble, [])
    for plan in kept:
        if (plan.place, plan.trees, plan.outputs) == wanted:
            return plan
    plan = Plan(ensemble, span, backend)
    _plans[ensemble] = [plan, *kept][:PLANS_PER_MODEL]
    return plan


def _place(backend: Backend) -> int | None:
    return backend.device.id if hasattr(backend, "device") else None
