"""A rank's part in `train`: its shards go through the one boosting loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuhist_dist.backend import Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.dask.matrix import shard_cache
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.params import Params
from gpuhist_dist.training.progress import Progress


@dataclass(frozen=True)
class MatrixShards:
    keys: list[Any]  # of each rank's shard
    # The earlier matrix whose cuts bin this one, or its own number, if only bins are to be kept.
    binned_like: int | None


@dataclass(frozen=True)
class Fit:
    params: Params
    matrices: list[MatrixShards]
    training: int
    evals: list[tuple[int, str]]
    rounds: int
    options: dict[str, Any]
    resume: Progress | None

    def __call__(self, group: Group, backend: Backend, emit: Callable[[Any], None]) -> Any:
        from gpuhist_dist.training.loop import run

        shards = [shard_cache.load(placed.keys[group.rank]) for placed in self.matrices]
        with backend:
            self._keep_only_bins(shards, group, backend)
        matrices = list(map(DMatrix._wrap, shards))
        booster = run(
            self.params,
            matrices[self.training],
            self.rounds,
            group=group,
            backend=backend,
            evals=[(matrices[index], name) for index, name in self.evals],
            resume=self.resume,
            emit=emit,
            **self.options,
        )
        # As its parts, since a pickled Booster is a model file, to be written and checked again.
        return (booster._ensemble, booster._params, booster._history) if group.rank == 0 else None

    def _keep_only_bins(self, shards: list[Shard], group: Group, backend: Backend) -> None:
        from gpuhist_dist.data.binning.binned import quantise

        for shard, placed in zip(shards, self.matrices, strict=True):
            if placed.binned_like is not None:
                like = shards[placed.binned_like]
                cuts = None if like is shard else quantise(like, self.params, backend, group).cuts
                quantise(shard, self.params, backend, group, cuts=cuts, release_raw=True)
