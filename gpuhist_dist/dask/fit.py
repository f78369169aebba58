"""A rank's part in `train`: its shards go through the one boosting loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpuhist_dist.backend import Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.dask.matrix import shard_cache
from gpuhist_dist.dask.worker_callbacks import warning_of_lost_results
from gpuhist_dist.matrix import DMatrix
from gpuhist_dist.params import Params
from gpuhist_dist.training.progress import RunState


@dataclass(frozen=True)
class MatrixShards:
    keys: list[Any]  # of each rank's shard
    # The earlier matrix whose cuts bin this one, or its own index. None keeps the raw rows.
    binned_like: int | None


@dataclass(frozen=True)
class Fit:
    params: Params
    matrices: list[MatrixShards]
    training: int  # an index into `matrices`, as in `evals`
    evals: list[tuple[int, str]]
    rounds: int
    options: dict[str, Any]
    resume: RunState | None

    def __call__(self, group: Group, backend: Backend, emit: Callable[[Any], None]) -> Any:
        from gpuhist_dist.training.loop import run

        matrices = load_matrices(self.matrices, self.params, group, backend)
        with warning_of_lost_results(self.options.get("callbacks") or (), group.rank):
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
        # Not the Booster itself: pickling one writes a model file, and unpickling checks it again.
        return (booster._ensemble, booster._params, booster._history) if group.rank == 0 else None


def load_matrices(
    placed: list[MatrixShards], params: Params, group: Group, backend: Backend
) -> list[DMatrix]:
    """This rank's rows of each matrix. Those that keep only their bins are binned now."""
    from gpuhist_dist.data.binning.binned import quantise

    shards = [shard_cache.load(matrix.keys[group.rank]) for matrix in placed]
    with backend:
        for shard, matrix in zip(shards, placed, strict=True):
            if matrix.binned_like is not None:
                like = shards[matrix.binned_like]
                cuts = None if like is shard else quantise(like, params, backend, group).cuts
                quantise(shard, params, backend, group, cuts=cuts, release_raw=True)
    return list(map(DMatrix._wrap, shards))
