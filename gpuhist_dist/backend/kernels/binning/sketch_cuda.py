"""Launches sketch.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.records import Edges, RawRows
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def summarise_columns(
    gpu: CudaLauncher,
    rows: RawRows,
    first_row: int,
    weights: Array | None,
    weight_scale: float,
    categorical: Array,
    totals: Array,
) -> None:
    if rows.sparse:
        grid = gpu.grid(32 * rows.n_rows)
    else:
        grid = max(gpu.grid(rows.n_rows * rows.n_features // 64), -(-rows.n_features // 256))
    args = rows, first_row, weights, weight_scale, categorical, totals
    gpu.launch("sketch.summarise_columns", grid, 256, *args)


def sample_values(
    gpu: CudaLauncher,
    rows: RawRows,
    first_row: int,
    weights: Array | None,
    weight_scale: float,
    rates: Array,
    key: int,
    max_copies: int,
    keys: Array,
    key_rows: Array | None,
    count: Array,
) -> None:
    rows_per_warp = min(32, max(1, rows.n_rows // (64 * gpu.multiprocessors)))
    args = rows, first_row, weights, weight_scale, rates, key, max_copies, keys, key_rows
    grid = gpu.grid(32 * -(-rows.n_rows // rows_per_warp))
    gpu.launch("sketch.sample_values", grid, 256, *args, len(keys), count, rows_per_warp)


def find_unseen_values(
    gpu: CudaLauncher,
    rows: RawRows,
    weights: Array | None,
    edges: Edges,
    checked: Array,
    keys: Array,
    count: Array,
) -> None:
    args = rows, weights, edges, checked, keys, len(keys), count
    gpu.launch("sketch.find_unseen_values", gpu.grid(32 * rows.n_rows), 256, *args)


def choose_edges(
    gpu: CudaLauncher,
    keys: Array,
    features: range,
    max_values: int,
    max_bins: int,
    edges: Edges,
    all_distinct_fit: Array,
) -> None:
    args = (
        keys,
        len(keys),
        features.start,
        len(features),
        max_values,
        max_bins,
        edges,
        all_distinct_fit,
    )
    gpu.launch("sketch.choose_edges", gpu.grid(len(features), 32), 32, *args)
