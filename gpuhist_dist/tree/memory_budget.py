"""How many histograms a step builds and the cache holds. Neither changes the tree."""

from gpuhist_dist.backend import Backend
from gpuhist_dist.backend.records import Split
from gpuhist_dist.collective.group import Group
from gpuhist_dist.data.binning.binned import Binned
from gpuhist_dist.data.binning.cuts import MAX_KEYS_AT_ONCE, sample_size
from gpuhist_dist.errors import DeviceError
from gpuhist_dist.host_memory import require_host_bytes
from gpuhist_dist.params import Params
from gpuhist_dist.tree import exact_finder
from gpuhist_dist.tree.histogram_layout import BIN_BYTES, HistogramLayout
from gpuhist_dist.tree.schedule import MAX_BUILDS, Schedule, TreeLimits

MAX_BYTES = {"cuda": 3 << 30, "cpu": 1 << 30}
# Above this, each rank receives and evaluates only its own part of a histogram. That halves the
# bytes sent, at the price of a second, small collective for the best splits.
SCATTER_ABOVE_BYTES = 1 << 20


def histogram_parts(layout: HistogramLayout, row_peers: Group) -> int:
    wide = layout.part_bytes > SCATTER_ABOVE_BYTES
    return row_peers.size if wide and layout.n_columns >= 8 * row_peers.size else 1


def fit_histograms(
    layout: HistogramLayout,
    limits: TreeLimits,
    params: Params,
    backend: Backend,
    world: Group,
    categories: bool,
) -> tuple[int, int]:
    """The most builds in a step, and the number of cache slots, which all ranks agree on."""
    per_slot = layout.part_bytes
    per_build = _bytes_per_build(layout, categories)
    free = backend.free_bytes()
    budget = min(free // 2, MAX_BYTES[backend.name])
    wanted_builds = min(-(-limits.max_nodes_per_step // 2), MAX_BUILDS)
    builds = min(wanted_builds, budget // (per_build + per_slot))
    slots = max(0, budget - builds * per_build) // per_slot
    if params.max_cached_hist_node is not None:
        slots = min(slots, params.max_cached_hist_node)
    slots = min(slots, limits.useful_slots)
    # Two siblings without a cached parent are built together.
    builds = max(2, max(0, budget - slots * per_slot) // per_build)
    needed = min(builds, limits.max_nodes_per_step, MAX_BUILDS) * per_build + slots * per_slot
    advice = "lower max_bin or colsample_bytree, or use data_split_mode='col'"
    if layout.n_outputs > 1:
        advice = f"set split_outputs below {layout.n_outputs}, {advice}"
    _require(needed, free, backend, "building histograms", advice)
    all_builds, all_slots = zip(*world.gather_json([builds, slots]), strict=True)
    return min(all_builds), min(all_slots)


def _require(needed: int, free: int, backend: Backend, purpose: str, advice: str) -> None:
    if backend.name == "cpu":
        require_host_bytes(needed, purpose, advice)
    elif needed > free:
        raise DeviceError(
            f"{purpose} needs at least {needed:,} bytes of GPU memory, and {free:,} are free; "
            f"{advice}"
        )


def _bytes_per_build(layout: HistogramLayout, categories: bool) -> int:
    """A histogram, and the sorted categories and candidate splits of two siblings."""
    sums = layout.part_bytes * layout.parts + BIN_BYTES * layout.part_bins * categories
    return sums + 2 * Split.itemsize * layout.n_columns


def estimate_peak(
    binned: Binned, layout: HistogramLayout, schedule: Schedule, params: Params, row_bytes: int
) -> int:
    """The device memory that a fit takes on this rank, beyond its input."""
    pages = sorted(map(binned.layout.n_bytes, binned.page_ranges))
    n_rows = sum(page_range.n_rows for page_range in binned.page_ranges)
    working = n_rows * row_bytes + _histogram_bytes(binned, layout, schedule)
    sampled = min(binned.row_location[1], sample_size(params.max_bin)) * len(binned.cuts.counts)
    keys = 8 * min(sampled, MAX_KEYS_AT_ONCE)  # freed, but the allocator keeps them
    return sum(pages if binned.resident else pages[-2:]) + working + keys


def grower_bytes(
    binned: Binned, layout: HistogramLayout, schedule: Schedule, params: Params
) -> int:
    """What a further grower on the same bins takes."""
    n_rows = sum(page_range.n_rows for page_range in binned.page_ranges)
    row_bytes = 16 + 8 * (params.subsample < 1)  # two row lists, and copies of the gradients
    return n_rows * row_bytes + _histogram_bytes(binned, layout, schedule)


def _histogram_bytes(binned: Binned, layout: HistogramLayout, schedule: Schedule) -> int:
    """The built and the cached histograms, and a page's copy of the sampled columns."""
    n_rows = sum(page_range.n_rows for page_range in binned.page_ranges)
    packed = min(n_rows, binned.page_rows) * layout.n_lanes * layout.packs
    built = schedule.max_builds * _bytes_per_build(layout, bool(binned.cuts.categorical.any()))
    return packed + built + schedule.n_slots * layout.part_bytes


def require_room_to_sort(n_values: int, backend: Backend) -> None:
    purpose = f"sorting {n_values:,} values for tree_method='exact'"
    advice = "use tree_method='hist', more workers or fewer rows"
    _require(n_values * exact_finder.SORTING_BYTES, backend.free_bytes(), backend, purpose, advice)


def fit_exact(n_chunks: int, backend: Backend, world: Group) -> int:
    budget = min(backend.free_bytes() // 2, MAX_BYTES[backend.name])
    max_frontier = budget // (exact_finder.BYTES_PER_CHUNK_AND_NODE * max(n_chunks, 1))
    return int(min(world.gather_json(min(max(max_frontier, 2), exact_finder.MAX_FRONTIER))))
