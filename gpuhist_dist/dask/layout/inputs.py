"""A fit's matrices, as the cost model sees them."""

from collections.abc import Iterable

from gpuhist_dist.dask.layout.choice import RowLocations
from gpuhist_dist.dask.layout.work import FitShape
from gpuhist_dist.dask.matrix.dmatrix import DaskDMatrix
from gpuhist_dist.data.binning.paging import count_outputs
from gpuhist_dist.params import Params


def shape_of(
    params: Params, rounds: int, dtrain: DaskDMatrix, matrices: Iterable[DaskDMatrix]
) -> FitShape:
    rows, columns, sample = dtrain.num_row(), dtrain.num_col(), dtrain._sample
    bins = sample.count_bins(dtrain._schema, rows, params.max_bin)
    return FitShape(
        params,
        rounds,
        max(rows, 1),
        max(columns, 1),
        entries_per_row=sample.entries_per_row or columns,
        bins=1 if params.process_type == "update" else bins,  # an updater sums only each node
        outputs=count_outputs(params, dtrain._label_columns()),
        eval_rows=sum(matrix.num_row() for matrix in matrices if matrix is not dtrain),
        sparse=sample.entries_per_row is not None,
    )


def locations_of(dtrain: DaskDMatrix, shape: FitShape) -> RowLocations:
    placed = {frozenset(each.workers): each.binning is not None for each in dtrain._placements}
    sizes, holders = dtrain._sizes["data"], dtrain._located_on
    if dtrain._files:
        return RowLocations(sizes, holders, read_bytes=shape.raw_bytes, placed=placed)
    infos = dtrain._infos["data"]
    on_host, on_gpu = sum(info.host_bytes for info in infos), sum(info.gpu_bytes for info in infos)
    return RowLocations(sizes, holders, on_host, on_gpu, placed=placed)
