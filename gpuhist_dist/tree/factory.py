"""Builds a grower for the tree method and split mode, and refuses what cannot work."""

from typing import NamedTuple

from gpuhist_dist.backend import Array, Backend
from gpuhist_dist.backend.records import MAX_STORED_DEPTH, TreeState
from gpuhist_dist.collective.group import Group, SingleRank
from gpuhist_dist.data.binning.binned import Binned, keeps_rows, quantise
from gpuhist_dist.data.binning.column_shard import exchange_columns, own_columns
from gpuhist_dist.data.binning.column_stats import column_stats
from gpuhist_dist.data.binning.cuts import Cuts
from gpuhist_dist.data.binning.paging import bytes_per_row
from gpuhist_dist.data.loading import BatchLoader
from gpuhist_dist.data.row_subset import shared_bins
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.params import GROWING_UPDATERS, Params
from gpuhist_dist.tree import exact_finder
from gpuhist_dist.tree.approx import Rebinner
from gpuhist_dist.tree.counting_group import CountingGroup
from gpuhist_dist.tree.features import FeatureChoice
from gpuhist_dist.tree.gradients import AllRows, GradientSample, OutputGradients, UniformSample
from gpuhist_dist.tree.grower import Grower
from gpuhist_dist.tree.histogram_finder import HistogramFinder
from gpuhist_dist.tree.histogram_layout import HistogramLayout
from gpuhist_dist.tree.margin_updaters import (
    MarginUpdater,
    PositionRouter,
    RowRouter,
    Sources,
    from_loader,
    from_pages,
)
from gpuhist_dist.tree.masks import MaskedRouter
from gpuhist_dist.tree.memory_budget import (
    estimate_peak,
    fit_exact,
    fit_histograms,
    grower_bytes,
    histogram_parts,
    require_room_to_sort,
)
from gpuhist_dist.tree.node_pool import NodePool
from gpuhist_dist.tree.schedule import Schedule, TreeLimits
from gpuhist_dist.tree.split_finder import SplitFinder
from gpuhist_dist.tree.vector_finder import VectorFinder
from gpuhist_dist.tree.vector_gradients import VectorSample

# Steps between two reads of the "done" flag. An idle step in a graph costs less than a read.
STEPS_IN_A_BLOCK = 3
MAX_ROWS = 2**32  # 64-bit sums of 31-bit terms


def make_grower(
    params: Params, shard: Shard, backend: Backend, group: Group, gradients: Array
) -> Grower:
    """`gradients` is float32 [outputs, rows, 2]. Callers see only their own rows, in any mode."""
    refuse_impossible(params, shard)
    builder = _Builder(params, shard, backend, CountingGroup(group, backend), gradients)
    method = builder.exact() if params.tree_method == "exact" else builder.histograms()
    post_prunes = params.tree_method == "exact"  # as XGBoost's exact method does
    limits, features, n_categories = builder.limits, builder.features, method.max_categories
    shape = limits, method.schedule, features, n_categories, post_prunes
    n_outputs = len(gradients) * builder.has_vectors
    vectors = n_outputs, n_outputs / len(builder.sample.by_output)
    builder.pool = NodePool(backend, *shape, group.check, *vectors)
    kernels = backend.kernels
    return Grower(
        backend=backend,
        row_peers=builder.row_peers,
        split_peers=method.split_peers,
        total_rows=builder.total_rows,
        gradients=builder.output,
        sample=builder.sample,
        features=features,
        router=method.router,
        finder=method.finder,
        pool=builder.pool,
        schedule=method.schedule,
        expand=kernels.expand_leafwise if limits.leafwise else kernels.expand_depthwise,
        world=builder.world,
        captures=method.captures,
        needs_host=bool(method.schedule.repeated) or params.tree_method == "approx",
        own_bytes=method.own_bytes,
        margin_updater=lambda rows: (
            method.router if rows is shard else builder.eval_updater(rows, method)
        ),
        figures=method.figures,
    )


def takes_masks(params: Params, group: Group) -> bool:
    """Whether a subset of a shard's rows is trained on that shard's bins, or else finds its own."""
    return (
        params.tree_method in ("auto", "hist")
        and params.multi_strategy == "one_output_per_tree"
        and (params.data_split_mode != "col" or group.size == 1)
    )


def refuse_impossible(params: Params, shard: Shard) -> None:
    method, schema = params.tree_method, shard.schema
    chosen = f"tree_method={method!r}"
    if GROWING_UPDATERS.keys() & params.updaters:
        chosen += f" (which updater={params.updater!r} stands for)"
    if params.multi_strategy == "multi_output_tree":
        if method in ("approx", "exact"):
            raise ParameterError(
                f"multi_strategy='multi_output_tree' cannot work with {chosen}; "
                "use tree_method='hist'"
            )
    elif params.split_outputs:
        raise ParameterError(
            f"split_outputs={params.split_outputs} cannot work with multi_strategy="
            f"{params.multi_strategy!r}, whose trees have one output; use 'multi_output_tree'"
        )
    if method in ("approx", "exact") and shard.binned and shard.binned.raw_released:
        raise ParameterError(
            f"{chosen} needs the raw values, and a quantile matrix keeps only their "
            "bins; use a DMatrix, or tree_method='hist'"
        )
    if method != "exact":
        return
    if params.external_memory in ("host", "disk"):
        raise ParameterError(
            f"{chosen} keeps its sorted columns in memory, so it cannot work with "
            f"external_memory={params.external_memory!r}; use tree_method='hist'"
        )
    if "c" in (types := schema.types or ()):
        raise ParameterError(
            f"{chosen} cannot split on categories, and "
            f"{schema.column(types.index('c'))} is categorical; use tree_method='hist' or 'approx'"
        )


class _Method(NamedTuple):
    finder: SplitFinder
    router: RowRouter
    schedule: Schedule
    split_peers: Group
    captures: bool
    figures: dict[str, int | str]
    max_categories: int = 0
    cuts: Cuts | None = None  # the cuts of all columns, if every tree uses the same
    own_bytes: int | None = None


class _Builder:
    """What all tree methods share.

    Ranks form a row group and a column group. The split that is not in use has a group of one.
    """

    pool: NodePool
    output: OutputGradients | VectorSample
    sample: AllRows

    def __init__(
        self, params: Params, shard: Shard, backend: Backend, world: CountingGroup, gradients: Array
    ) -> None:
        whole = shared_bins(shard) if takes_masks(params, world) else None
        self.subset = shard if whole else None
        self.params, self.shard, self.backend, self.world = params, whole or shard, backend, world
        by_column = params.data_split_mode == "col" or params.tree_method == "exact"
        self.row_peers: Group = SingleRank() if by_column else world
        self.column_peers: Group = world if by_column else SingleRank()
        self.own_features = own_columns(shard.schema.n_features, self.column_peers)
        self.features = FeatureChoice(params, shard.schema, shard.feature_weights, backend)

        first_row, self.total_rows = world.locate(gradients.shape[1])
        max_rows = 2**31 - 1 if params.tree_method == "exact" else MAX_ROWS
        if self.total_rows > max_rows:
            raise DataError(f"the data has {self.total_rows:,} rows; the limit is {max_rows:,}")
        self.limits = TreeLimits.of(params, self.total_rows)
        sampler = UniformSample if params.sampling_method == "uniform" else GradientSample
        sampler_type = sampler if params.subsample < 1 else AllRows
        self.has_vectors = params.has_vector_leaves(len(gradients))
        if self.has_vectors:
            groups = world, self.column_peers
            self.output = self.sample = VectorSample(
                params, backend, *groups, gradients, sampler_type
            )
        else:
            self.output = OutputGradients(backend, self.column_peers, gradients)
            first_row = 0 if by_column else first_row
            self.sample = sampler_type(backend, self.row_peers, self.output.gpairs, first_row)

    def histograms(self) -> _Method:
        params, backend, shard = self.params, self.backend, self._own_columns()
        rebin, whole = None, self.shard.binned
        if params.tree_method == "approx":
            rebin = Rebinner(shard, params, backend, self.row_peers, self.output.gpairs)
            binned: Binned = rebin.binned
        elif shard is not self.shard and whole and whole.raw_released:
            cuts = whole.cuts.columns(self.own_features)
            binned = quantise(shard, params, backend, self.row_peers, cuts=cuts)
        else:
            binned = quantise(shard, params, backend, self.row_peers)
            whole = binned if shard is self.shard else None
        pages = binned.pages(backend, self.world.check)
        router = self._router(
            from_pages(pages, binned.resident), tracked=self.column_peers.size > 1
        )

        geometry = (
            binned,
            self.own_features.start,
            self.features.per_tree,
            len(self.sample.by_output),
        )
        layout = HistogramLayout(*geometry, 1)
        if (parts := histogram_parts(layout, self.row_peers)) > 1:
            layout = HistogramLayout(*geometry, parts)
        categories = binned.cuts.max_counts[binned.cuts.categorical].max(initial=0)
        max_categories = max(self.world.gather_json(int(categories)))
        captures, repeats = self._capture(binned.resident)
        fit = fit_histograms(layout, self.limits, params, backend, self.world, max_categories > 0)
        schedule = Schedule.of(self.limits, *fit, repeats)
        sample, masked = self.sample, None
        if self.subset:
            chosen = self.subset, shard.n_rows, sample
            masked = MaskedRouter(backend, self.row_peers, self._tree, router, *chosen)
            sample = masked.spread
        rows = sample, router.positions
        by_level = router.positions is None and self._partitions_by_level(binned, schedule, sample)
        finder = (VectorFinder if self.has_vectors else HistogramFinder)(
            params, backend, self.row_peers, binned, pages, layout, schedule, *rows, rebin, by_level
        )
        router.row_lists = finder.row_lists
        row_bytes = bytes_per_row(params, self.shard, by_level)
        figures: dict[str, int | str] = {
            "pages": len(binned.page_ranges),
            "external_memory": binned.store.kind,
            "bytes_of_bins": sum(map(binned.layout.n_bytes, binned.page_ranges)),
            "cached_histograms": schedule.n_slots,
            "estimated_peak_bytes": estimate_peak(binned, layout, schedule, params, row_bytes),
        }
        split_peers = self.row_peers if parts > 1 else self.column_peers
        cuts_for_all = whole.cuts if whole and not rebin else None
        router = masked or router
        method = _Method(finder, router, schedule, split_peers, captures, figures, max_categories)
        own_bytes = grower_bytes(binned, layout, schedule, params)
        # `Lockstep` can postpone no other collectives than the exponents' and the histograms'.
        more_sums = split_peers.size > 1 or isinstance(self.sample, GradientSample)
        alone = not binned.resident or self.has_vectors or (more_sums and self.world.size > 1)
        return method._replace(cuts=cuts_for_all, own_bytes=None if alone else own_bytes)

    def exact(self) -> _Method:
        backend, shard = self.backend, self._own_columns()
        loader = BatchLoader(shard, backend, keep=True)
        stats = column_stats(loader, shard.n_rows, shard.schema, None, backend, SingleRank())
        chunks = exact_finder.cut_into_chunks(stats.counts, self.own_features.start)
        require_room_to_sort(stats.own_values, backend)
        cells = exact_finder.sort_values(loader, stats, backend)
        router = self._router(from_loader(loader), tracked=True)
        captures, repeats = self._capture(loader.resident)
        schedule = Schedule.of(self.limits, fit_exact(len(chunks), backend, self.world), 0, repeats)
        rows = self.sample.gpairs, router.positions, self.features.in_tree
        finder = exact_finder.ExactFinder(backend, cells, chunks, schedule, *rows)
        figures: dict[str, int | str] = {"sorted_values": stats.own_values}
        return _Method(finder, router, schedule, self.column_peers, captures, figures)

    def eval_updater(self, shard: Shard, method: _Method) -> MarginUpdater:
        backend, binned, cuts = self.backend, shard.binned, method.cuts
        if isinstance(method.router, MaskedRouter) and shared_bins(shard) is self.shard:
            return method.router.updater(shard)
        if binned and binned.raw_released:
            if not (cuts and binned.cuts.same_as(cuts)):
                raise DataError(
                    "a quantile matrix for evaluation must share the training matrix's bins: "
                    "build it with ref=dtrain and use tree_method='hist', or use a DMatrix"
                )
            if binned.backend.device_name == backend.device_name:
                pages = binned.pages(backend, self.world.check)
                return MarginUpdater(backend, self._tree, from_pages(pages, binned.resident))
        loader = BatchLoader(shard, backend, keep=keeps_rows(self.params, backend))
        column_stats(loader, shard.n_rows, shard.schema, None, backend, self.world)
        return MarginUpdater(backend, self._tree, from_loader(loader))

    def _tree(self) -> TreeState:
        return self.pool.tree

    def _own_columns(self) -> Shard:
        shard, backend = self.shard, self.backend
        if self.column_peers.size == 1:
            return shard
        # Check the values before the exchange, so that every rank raises the same error.
        loader = BatchLoader(shard, backend, keep=False)
        stats = column_stats(loader, shard.n_rows, shard.schema, None, backend, self.world)
        cells = stats.counts.sum() if shard.sparse else self.total_rows * shard.schema.n_features
        fits = 8 * cells // self.world.size < backend.free_bytes() // 2
        on_host = not (fits and keeps_rows(self.params, backend))
        return exchange_columns(shard, backend, self.world, on_host=on_host)

    def _router(self, sources: Sources, *, tracked: bool) -> RowRouter:
        if not tracked:
            return RowRouter(self.backend, self._tree, sources)
        columns = self.column_peers, self.own_features
        rows = self.total_rows, self.output.own_rows
        return PositionRouter(self.backend, self._tree, sources, *columns, *rows)

    def _partitions_by_level(self, binned: Binned, schedule: Schedule, sample: AllRows) -> bool:
        """Whether each step moves all rows by thresholds on lanes."""
        return (
            self.backend.name == "cuda"
            and not (sample.drops_rows or schedule.repeated or binned.cuts.categorical.any())
            and not (binned.layout.sparse or binned.layout.n_wide)
            and self.limits.max_depth <= MAX_STORED_DEPTH + 2
        )

    def _capture(self, resident: bool) -> tuple[bool, int]:
        """Whether work is recorded, which NCCL needs of all ranks or none, and a block's steps."""
        captures = self.world.all(
            resident and self.world.capturable and self.backend.name == "cuda"
        )
        return captures, STEPS_IN_A_BLOCK if captures else 1
