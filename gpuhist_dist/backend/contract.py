"""The arguments of every kernel. mypy checks both back ends and all callers against this.

A kernel is queued on the back end's stream, and writes its results into arrays that it is given.
`gpairs` is float32 [rows, 2]: gradients and hessians. records.py defines the words of a tree.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.chunks import Chunk
from gpuhist_dist.backend.packed import FixedPointMargins, PackedCovers, PackedForest
from gpuhist_dist.backend.pairing import Pairing
from gpuhist_dist.backend.records import (
    BestSplits,
    Edges,
    Histograms,
    Page,
    RawRows,
    RowLists,
    SortedColumns,
    TreeState,
)
from gpuhist_dist.backend.vectors import VectorState


class Candidates(NamedTuple):
    """The best split of each column for each item, or of each chunk for the exact method."""

    splits: Array  # [item][per_item]
    per_item: int
    sorted_keys: Array  # [item][keys_per_item]: sorted categories, into which a split may point
    keys_per_item: int


class WideGroups(NamedTuple):
    """Runs of two-byte columns whose histograms are built in one launch."""

    runs: list[tuple[int, int, int]]  # first column, columns, bins in shared memory or 0
    starts: Array  # int32: each column's first bin within its run


# fmt: off
class Kernels(Protocol):
    # common/bounds.cu
    def first_outside(self, values: Array, low: float, high: float, whole: bool,
                      ceilings: Array | None, first: Array) -> None:
        """Lower first[0] to the flat index of the first value that is NaN or out of bounds."""

    # common/exact_sum.cu
    def exact_sum(self, terms: Array, weights: Array | None, total: Array) -> None:
        """Add the terms, times their weights in float32, to the limbs of exact_sums.py."""

    # common/packing.cu
    def bound_runs(self, words: Array, runs: Array, bounds: Array, set_bits: Array) -> None:
        """Write each run's least and greatest word. OR even runs' words into set_bits[0], and odd
        ones' into set_bits[1]. `runs` is int64 [run, 5]: see collective/packing.py."""

    def pack_runs(self, words: Array, runs: Array, bounds: Array, payload: int,
                  packed: Array) -> None:
        """Write the runs' words as fields, in the low `payload` bits of each packed word."""

    def unpack_runs(self, packed: Array, runs: Array, bounds: Array, payload: int,
                    words: Array) -> None:
        """The inverse, given the ranks' sums of `packed` and of `bounds`."""

    # common/tables.cu
    def copy_next_row(self, table: Array, arrays: Sequence[Array], to_table: bool) -> None:
        """Copy up to four int64 arrays to or from a table's next row: see backend/tables.py."""

    # binning/convert.cu
    def convert_chunks(self, chunks: Sequence[Chunk], missing: np.float32, cells: Array) -> None:
        """Fill float32 `cells` from host chunks, with NaN for nulls and `missing`, and wait."""

    # binning/ellpack.cu
    def fill_dense(self, rows: RawRows, edges: Edges, features_by_column: Array, page: Page,
                   first_row: int) -> None:
        """Write the rows' bins from `first_row` on. See `PageLayout.features_by_column`."""

    def fill_sparse(self, rows: RawRows, edges: Edges, page: Page, first_row: int,
                    first_value: int) -> None:
        """Write CSR rows' bins, from the page's row `first_row` and entry `first_value` on."""

    def copy_by_column(self, page: Page) -> None:
        """Fill `page.by_column` from the page's bins. Only a GPU's pages are ever coarse."""

    def pack_lanes(self, page: Page, columns: Array, packed: Page) -> None:
        """Copy lane `columns[i].source` of `page` to lane i of `packed`."""

    def decode_page(self, page: Page, edges: Edges, first: int, values: Array) -> None:
        """Fill `values` with each bin's lowest value, from cell or sparse entry `first` on."""

    # binning/sketch.cu
    def summarise_columns(self, rows: RawRows, first_row: int, weights: Array | None,
                          weight_scale: float, categorical: Array, totals: Array) -> None:
        """Update int64 totals[count | weight | highest code | first bad row][feature]."""

    def sample_values(self, rows: RawRows, first_row: int, weights: Array | None,
                      weight_scale: float, rates: Array, key: int, max_copies: int, keys: Array,
                      key_rows: Array | None, count: Array) -> None:
        """Append sampled values' keys (see sketch.cu) and rows. `count` may exceed `keys`."""

    def find_unseen_values(self, rows: RawRows, weights: Array | None, edges: Edges, checked: Array,
                           keys: Array, count: Array) -> None:
        """Likewise append every value of a `checked` feature that is not one of its edges."""

    def choose_edges(self, keys: Array, features: range, max_values: int, max_bins: int,
                     edges: Edges, all_distinct_fit: Array) -> None:
        """From sorted keys, write these features' edges, and whether each value got its own."""

    # tree/expand.cu
    def select_best_splits(self, tree: TreeState, candidates: Candidates,
                           best_splits: BestSplits) -> None:
        """Write each item's best candidate at this rank's index, and zeros at the others."""

    def expand_depthwise(self, tree: TreeState, best_splits: BestSplits, max_builds: int,
                         sums: Array) -> None:
        """Store the best splits, split nodes in order, and write the next step's lists.

        Also clear that step's int64 `sums`, which saves a launch.
        """

    def expand_leafwise(self, tree: TreeState, best_splits: BestSplits, max_builds: int,
                        sums: Array) -> None:
        """Likewise by highest gain. The next step gets at most `max_builds` builds."""

    def finish_tree(self, tree: TreeState) -> None:
        """Prune, and convert the nodes' gain, cover, weight and value to real units."""

    # tree/export.cu
    def export_trees(self, pools: Array, categories: Array, out: Array) -> None:
        """From int64 [tree, word] of nodes and categories, fill zeroed int32 [row, tree, node]."""

    # tree/histogram.cu
    def build_narrow(self, tree: TreeState, page: Page, lists: RowLists, gpairs: Array,
                     hist: Histograms) -> None:
        """Add the lanes of the page's rows of one stage of `tree.builds` to `hist.built`.

        With `hist.short_in_built`, write them instead: `hist.built` may hold anything before.
        """

    # tree/wide_histogram.cu
    def group_wide_columns(self, bins: Sequence[int]) -> WideGroups:
        """On the host: group consecutive wide columns whose bins fit shared memory together."""

    def build_wide(self, tree: TreeState, page: Page, lists: RowLists, gpairs: Array,
                   hist: Histograms, wide: WideGroups) -> None:
        """Add the wide columns, as `build_narrow` does the lanes."""

    def build_sparse(self, tree: TreeState, page: Page, lists: RowLists, gpairs: Array,
                     hist: Histograms) -> None:
        """Likewise the entries of a sparse page."""

    # tree/partition.cu
    def partition_rows(self, tree: TreeState, page: Page, lists: RowLists, positions: Array | None,
                       max_builds: int) -> None:
        """Divide the rows of `tree.to_partition` between their children, in `lists`."""

    # tree/root.cu
    def count_exponents(self, gpairs: Array, counts: Array) -> None:
        """Add to int64 counts[g | h][256] by each float's exponent.

        `gpairs` may be [outputs, rows, 2], and `counts` then shared or one for each output.
        """

    def choose_scales(self, tree: TreeState, counts: Array, scaled: Array) -> None:
        """From each output's counts, fill its ScaledParams."""

    def begin_tree(self, tree: TreeState, counts: Array) -> None:
        """From those counts choose the fixed-point scales, and reset `tree` to a root."""

    def list_root_rows(self, tree: TreeState, gpairs: Array, lists: RowLists,
                       totals: Array | None) -> None:
        """Write the root's rows to `lists`, and add their fixed-point sums to `totals`."""

    def set_root_sums(self, tree: TreeState, totals: Array) -> None:
        """Set the root's sums, weight and score from (g, h) pairs that add up to its sums."""

    # tree/row_sample.cu
    def sample_uniformly(self, params: Array, gpairs: Array, first_row: int,
                         sampled: Array) -> None:
        """Copy `gpairs` to `sampled`, with zeros for the rows that are not drawn."""

    def count_magnitudes(self, gpairs: Array, counts: Array) -> None:
        """Add to int64 counts[MAGNITUDE_BUCKETS] by each row's sqrt(g**2 + 0.1 * h**2)."""

    def find_keep_threshold(self, params: Array, counts: Array, threshold: Array) -> None:
        """From those counts, write the magnitude from which a row is always kept."""

    def sample_by_gradient(self, params: Array, threshold: Array, gpairs: Array, first_row: int,
                           sampled: Array) -> None:
        """Keep a row with probability min(1, magnitude / threshold), and divide it by that."""

    # tree/row_mask.cu
    def spread_gradients(self, mask: Array, gpairs: Array, spread: Array) -> None:
        """Put the pairs of the mask's rows in their places among all rows, and zeros elsewhere."""

    def pick_leaves(self, tree: TreeState, mask: Array, leaves: Array, out: Array) -> None:
        """From the `leaves` of all rows, do for the mask's rows what `traverse_tree` does."""

    # tree/traverse.cu
    def traverse_tree(self, tree: TreeState, source: Page | RawRows, lists: RowLists | None,
                      out: Array) -> None:
        """Add each row's leaf value to float32 `out`, or write its leaf to int32 `out`.

        `lists` are the page's, if the tree was grown on it. They spare most of the walk.
        """

    def resolve_leaves(self, tree: TreeState, positions: Array, out: Array) -> None:
        """Likewise from each row's node in `positions`, which may have been pruned."""

    def mark_left_rows(self, tree: TreeState, source: Page | RawRows, first_row: int,
                       features: range, positions: Array, bits: Array) -> None:
        """Set the bit of each row whose node splits on one of `features` and sends it left."""

    def advance_positions(self, tree: TreeState, bits: Array, positions: Array) -> None:
        """Move each row whose node was split to the child that its bit names."""

    # splits/feature_sampling.cu
    def select_features(self, tree: TreeState, in_tree: Array, weights: Array, per_level: int,
                        per_node: int, members: Array, max_frontier: int) -> None:
        """Fill `tree.allowed`. A count of 0 means all; `members` is [interaction set][feature]."""

    # splits/exact_splits.cu
    def pack_row_states(self, tree: TreeState, gpairs: Array, positions: Array,
                        row_states: Array) -> None:
        """Fill int32 [rows, 4] with fixed-point g and h, and the row's item or -1."""

    def evaluate_exact(self, tree: TreeState, columns: SortedColumns, row_states: Array,
                       in_tree: Array, candidates: Array, max_frontier: int) -> None:
        """Write the best splits of the columns `in_tree` to candidates[item][chunk]."""

    # splits/numeric_splits.cu
    def evaluate_numeric(self, tree: TreeState, hist: Histograms, edges: Array,
                         candidates: Candidates, max_frontier: int) -> None:
        """Subtract and cache the numeric columns' histograms, and write their best splits."""

    # splits/categorical_splits.cu
    def evaluate_categorical(self, tree: TreeState, hist: Histograms, onehot_below: int,
                             listed_below: int, candidates: Candidates, max_frontier: int) -> None:
        """Likewise for the categorical columns. Must follow `evaluate_numeric`."""

    # vector/output_gradients.cu. In vector/, `gpairs` is [outputs, rows, 2].
    def find_norms(self, gpairs: Array, norms: Array) -> None:
        """Fill [rows, 2] with the Euclidean norms of each row's gradients and of its hessians."""

    def follow_sample(self, gpairs: Array, norms: Array, sampled_norms: Array,
                      sampled: Array) -> None:
        """Scale each row's pairs by the factor that sampling has put on its norms."""

    def project_gradients(self, gpairs: Array, order: Array, projected: Array) -> None:
        """Deal out the outputs in `order`, as `VectorSample.plan` says. Hessians are averaged."""

    # vector/vector_splits.cu
    def evaluate_vector(self, tree: TreeState, hist: Histograms, vector: VectorState, edges: Array,
                        category_limits: tuple[int, int], candidates: Candidates,
                        max_frontier: int) -> None:
        """`evaluate_numeric` and `evaluate_categorical`, by the sum of the outputs' gains."""

    def sum_left_sides(self, tree: TreeState, hist: Histograms, vector: VectorState,
                       best: BestSplits) -> None:
        """Fill `vector.left` for the items whose best split is this rank's, and zero the rest."""

    def store_children(self, tree: TreeState, hist: Histograms, vector: VectorState,
                       best: BestSplits) -> None:
        """From `vector.left`, fill the items' part of `vector.children`."""

    # vector/vector_leaves.cu
    def sum_outputs(self, gpairs: Array, leaves: Array | None, scaled: Array, sums: Array) -> None:
        """Add each row to int64 sums[its leaf, or 0][output][g | h], by one scale or one each."""

    def fit_vectors(self, tree: TreeState, scaled: Array, leaf_sums: Array, limited: Array,
                    nodes: Array, vectors: Array) -> None:
        """Fill `NodePool.vectors`, and zero the scalar values. `nodes` is scratch OutputSums.

        uint8 `limited` marks the outputs that the tree's `leaf_limit` applies to.
        """

    def swap_values(self, tree: TreeState, values: Array) -> None:
        """Exchange one output's values with the nodes' scalar ones."""

    def add_vectors(self, values: Array, leaves: Array, margins: Array) -> None:
        """Add values[output][the row's leaf] to margins[output][row]."""

    # objectives/expectile.cu
    def cumulative_softplus(self, margins: Array, out: Array) -> None:
        """Each output is the one before it plus the softplus of its own margin."""

    def expectile_chain_rule(self, margins: Array, gap_scale: float, hessian_scale: float,
                             gradients: Array) -> None:
        """Turn derivatives with respect to the expectiles into those for the margins.

        Those of the gaps are multiplied by `gap_scale`, and all hessians by `hessian_scale`.
        """

    # objectives/leaf_quantiles.cu
    def count_digits(self, labels: Array, margins: Array, weights: Array | None,
                     weight_scale: float, leaves: Array, searches: Array, shift: int, bits: int,
                     counts: Array) -> None:
        """Histogram the next digit of the residuals that match their leaf's prefix.

        `counts` is [leaves, 2, 2**bits].
        """

    def choose_digits(self, counts: Array, alpha: float, weighted: bool, shift: int, bits: int,
                      searches: Array) -> None:
        """Append to each prefix the digit whose count holds its rank, and clear `counts`."""

    def set_leaves(self, tree: TreeState, searches: Array, state: Array | None) -> None:
        """Give each node its step, bounded and times eta, unless `state` is for Newton steps."""

    # objectives/robust.cu
    def choose_width(self, sums: Array, total_weight: float, slope: float, tests_tail: bool,
                     states: Array) -> None:
        """Update each output's state from exact sums[output][root of |residual| | loss].

        With `tests_tail`, a mean loss that shows a heavy tail also ends the Newton steps.
        """

    def follow_gradient(self, tree: TreeState, state: Array, slope: float, searches: Array) -> None:
        """Once the width is down to the slope, a step within it becomes the grown leaf's."""

    # objectives/links.cu
    def apply_link(self, link: str, margins: Array, out: Array) -> None:
        """`link` is "sigmoid32", "exp32" or "step"."""

    def sort_outputs(self, margins: Array, out: Array) -> None:
        """Put each row's outputs in ascending order, so that quantiles never cross."""

    # objectives/pointwise_gradients.cu
    def pointwise_gradients(self, loss: str, parameter: float, margins: Array, labels: Array,
                            weights: Array | None, gradients: Array) -> None:
        """Fill one output's `gradients` [rows, 2]. A loss takes one `parameter`."""

    def robust_gradients(self, slope: float, state: Array, margins: Array, labels: Array,
                         weights: Array | None, gradients: Array) -> None:
        """Likewise for "pseudo_huber", or for "absolute" once `state` has a width."""

    # objectives/softmax.cu
    def softmax_probabilities(self, margins: Array, out: Array) -> None: ...

    def softmax_gradients(self, margins: Array, labels: Array, weights: Array | None,
                          gradients: Array) -> None: ...

    def best_class(self, scores: Array, out: Array) -> None:
        """The first class with the highest score."""

    def true_class_score(self, scores: Array, labels: Array, out: Array) -> None: ...

    def class_totals(self, labels: Array, weights: Array | None, weight_scale: float,
                     totals: Array) -> None:
        """Add each row's scaled and rounded weight to totals[its class, row % 32]."""

    # ranking/lambdarank.cu
    def sum_top_pairs(self, metric: str, pairing: Pairing, scores: Array) -> None:
        """Fill `sums`, and add to `costs`, from all pairs with a row among a query's top ones."""

    def sum_sampled_pairs(self, metric: str, pairing: Pairing, scores: Array, key: int,
                          first_row: int) -> None:
        """Likewise from sampled pairs: each row draws partners whose label differs from its own."""

    def scale_pair_sums(self, metric: str, pairing: Pairing, query_weights: Array | None,
                        scale: float, normalised: bool, gradients: Array) -> None:
        """From `sums` to gradients. If normalised, a query's total lambda s becomes log2(1 + s)."""

    def update_bias(self, metric: str, pairing: Pairing, power: float) -> None:
        """Each position's cost, relative to the first position's, to the given power."""

    # ranking/query_order.cu
    def order_by_counting(self, scores: Array, starts: Array, order: Array) -> None:
        """Fill `order` with row numbers, in time that grows with the square of a query's size."""

    def sort_keys(self, scores: Array, starts: Array, keys: Array) -> None:
        """Integers whose stable argsort is the order that `order_by_counting` gives."""

    # ranking/query_scores.cu
    def fill_discounts(self, discounts: Array) -> None:
        """1 / log2(position + 2)."""

    def discounted_gains(self, gains: Array, order: Array, starts: Array, discounts: Array,
                         cutoff: int, ideal_dcgs: Array | None, if_empty: float,
                         terms: Array) -> None:
        """DCG of the first `cutoff` positions, or NDCG if the ideal ones are given."""

    def precisions(self, labels: Array, order: Array, starts: Array, cutoff: int, averaged: bool,
                   if_empty: float, terms: Array) -> None:
        """Precision, or average precision, of the first `cutoff` positions."""

    def cumulative_relevance(self, labels: Array, order: Array, starts: Array,
                             running: Array) -> None:
        """Up to each position: the number of relevant rows, and the sum of one over their ranks."""

    def concordances(self, scores: Array, by_label: Array, starts: Array, terms: Array,
                     counted: Array) -> None:
        """Each query's share of pairs whose scores agree with `by_label`, if it has 3 rows."""

    def precision_recall_areas(self, scores: Array, labels: Array, order: Array, starts: Array,
                               terms: Array, counted: Array) -> None:
        """Queries with only one kind of label do not count."""

    # survival/aft.cu
    def aft_gradients(self, distribution: str, scale: float, margins: Array, lower: Array,
                      upper: Array, weights: Array | None, gradients: Array) -> None: ...

    def aft_terms(self, distribution: str, scale: float, margins: Array, lower: Array, upper: Array,
                  terms: Array) -> None:
        """Each row's negative log-likelihood."""

    def within_bounds(self, margins: Array, lower: Array, upper: Array, terms: Array) -> None: ...

    # survival/cox.cu
    def hazards_by_falling_time(self, scores: Array, are_margins: bool, order: Array,
                                hazards: Array) -> None: ...

    def inverse_risks(self, times: Array, order: Array, n_not_earlier: Array, at_risk: Array,
                      inverses: Array) -> None:
        """In time order: 1 / (hazard of the risk set) for an event, else 0; and its square."""

    def cox_gradients(self, margins: Array, times: Array, weights: Array | None, n_not_later: Array,
                      inverses: Array, gradients: Array) -> None:
        """`inverses` holds the running sums of `inverse_risks`."""

    def cox_terms(self, hazards: Array, times: Array, n_not_earlier: Array, at_risk: Array,
                  terms: Array) -> None: ...

    # survival/running_sums.cu
    def running_sums(self, values: Array) -> None:
        """Replace each value by the sum of those up to it."""

    # metrics/score_order.cu
    def sort_scores(self, scores: Array, keys: Array, spare: Array, counts: Array) -> None:
        """Sorted integers that rise as the score falls, with the row number in their lowest bits.

        `spare`, which is as long as `keys`, and `counts`, of at least 128 int64, are scratch.
        """

    # metrics/curves.cu
    def running_weights(self, keys: Array, labels: Array, positive_class: int,
                        weights: Array | None, weight_scale: float, positives: Array,
                        negatives: Array, totals: Array) -> None:
        """The cumulative weights in the order of `keys`. `totals` is int64 scratch.

        With a class of -1, a label is the positive share of its row.
        """

    def curve_area(self, keys: Array, positives: Array, negatives: Array, precision_recall: bool,
                   result: Array) -> None:
        """From cumulative weights, fill `result` with three integers.

        They are the area in units of 2**-60, and the weights of all positives and all negatives.
        """

    def best_ams(self, keys: Array, positives: Array, negatives: Array, weight_scale: float,
                 positions: range, only_between_ties: bool, best: Array) -> None:
        """The highest approximate median significance of a cut after one of the positions."""

    # metrics/pointwise_terms.cu
    def pointwise_terms(self, term: str, parameter: float, scores: Array, labels: Array,
                        terms: Array) -> None:
        """`terms` may be `scores`. A term takes one `parameter`."""

    # predict/predict.cu
    def add_margins(self, rows: RawRows, forest: PackedForest, margins: Array,
                    first_row: int) -> None:
        """Add each output's trees, in order, to margins [outputs, rows] from `first_row` on."""

    def find_leaves(self, rows: RawRows, forest: PackedForest, leaves: Array) -> None:
        """Fill float32 [rows, trees] with the number of the node that each row ends in."""

    # predict/reweight.cu
    def reweight_trees(self, rows: RawRows, forest: PackedForest, weights: Array, scale: float,
                       margins: FixedPointMargins, first_row: int) -> None:
        """Change each tree's weight in the sums; `weights` is [tree][before | shown | after].

        The margins' values are set to what they would be with the weights that are `shown`.
        """

    # predict/leaf_sums.cu
    def sum_by_leaf(self, leaves: Array, gpairs: Array, g_scale: float, h_scale: float,
                    sums: Array) -> None:
        """Add to int64 [node][g | h] in fixed point, by the leaves that `find_leaves` gave."""

    # predict/leaf_vectors.cu
    def add_leaf_vectors(self, leaves: Array, spans: Array, values: Array, margins: Array,
                         first_row: int) -> None:
        """Add the leaves that `find_leaves` gave, in order, to margins from `first_row` on.

        int64 `spans` has for each tree: where its values [node, output] start, its first output,
        and its number of outputs.
        """

    # predict/shap.cu
    def gather_columns(self, rows: RawRows, forest: PackedForest, values: Array) -> None:
        """Fill float32 [slots, rows] with the columns that the forest tests."""

    def add_shap(self, forest: PackedForest, covers: PackedCovers, values: Array, sums: Array,
                 pairs: bool) -> None:
        """Add to int64 [outputs, slots, rows], or with `pairs` to [outputs, pairs of slots, rows].

        The cell that pairs a slot with itself gets its whole SHAP value.
        """

    def add_path_changes(self, forest: PackedForest, covers: PackedCovers, values: Array,
                         sums: Array) -> None:
        """Saabas's approximation: each split on the row's own path gets the change in the mean."""

    def write_shap(self, forest: PackedForest, covers: PackedCovers, sums: Array, starts: Array,
                   results: Array) -> None:
        """Into zeros of [rows, outputs, terms], or [..., terms, terms]. The bias is last."""
