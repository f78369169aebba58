"""DART: each round leaves some earlier trees out of its gradients, and then lowers their weights.

A round walks only those trees and its new ones. Taking a tree out of a float sum would leave a
rounding error behind, which a resumed run could not reproduce. So a row's trees are summed in
fixed point, and its margin depends on the model's trees and weights alone, however they came about.
"""

import collections
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.packed import FixedPointMargins
from gpuhist_dist.data.loading import BatchLoader
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.encoding.base import Encoding
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.tree import LEAF, Tree
from gpuhist_dist.objectives import Loss
from gpuhist_dist.params import Params
from gpuhist_dist.predict.drops import draw_dropped, normalisation
from gpuhist_dist.predict.growing_forest import GrowingForest
from gpuhist_dist.training.evaluation import model_margins
from gpuhist_dist.training.round_grower import RoundGrower
from gpuhist_dist.training.timing import PhaseTimer

SUM_BITS = 62
# A new scale takes a pass over all trees, so it changes only as the leaves' sum grows 256-fold.
SCALE_STEP_BITS = 8
MAX_SCALE_BITS = 126  # the scale and its inverse are float32


def check_dropout(params: Params) -> None:
    if not params.drops_trees:
        return
    cause = f"rate_drop={params.rate_drop}" if params.rate_drop else "one_drop=True"
    if params.process_type == "update":
        raise ParameterError(
            f"{cause} cannot work with process_type='update', which adds no trees to make up for "
            "the dropped ones; pass rate_drop=0 and one_drop=False"
        )
    if params.lambdarank_unbiased and params.objective.startswith("rank:"):
        raise ParameterError(
            f"{cause} cannot work with lambdarank_unbiased=True, whose estimate of the bias "
            "needs each earlier round's margins"
        )


class Dropout:
    """Keeps the margins of each data set. In each round `draw`, `drop`, grow trees and `add` them.

    It may be ahead of the model, which gets each round's weights from `take_weights`.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        encoding: Encoding,
        rows: Sequence[tuple[Shard, Array]],
        loss: Loss,
        timer: PhaseTimer,
    ) -> None:
        """`rows` has the data sets with their margins, and the training rows first."""
        self._backend = backend = loss.backend
        self._encoding, self._timer = encoding, timer
        trained, training_rows = encoding.as_trained(ensemble)
        rows = [(training_rows, rows[0][1]), *rows[1:]]
        self._sets = sets = [_open(ensemble, *each, loss) for each in rows]
        # Cross-fitted training rows go down other trees than the model's.
        by_model = [(ensemble, sets)]
        if trained is not ensemble:
            by_model = [(ensemble, sets[1:]), (trained, sets[:1])]
        self._forests = [
            (GrowingForest(model.schema.n_features, model.n_outputs, backend), own)
            for model, own in by_model
        ]
        self._weights, self._largest_leaves, self._scale = ensemble.all_weights(), np.empty(0), 0.0
        self._summed = np.empty(0, np.float32)  # the weights that the sums hold at present
        self._finished: collections.deque[dict[int, float]] = collections.deque()
        self._include(ensemble.trees, ensemble.tree_outputs)

    def draw(self, round: int, params: Params) -> None:
        """This needs only weights, so it may come before the last round's `add`."""
        self._dropped = draw_dropped(params, round, self._weights)
        self._factor, self._new_weight = normalisation(params, len(self._dropped))

    def drop(self, n_new: int) -> None:
        """The dropped trees get their new weights at once, so that they are walked only once."""
        self._weights[self._dropped] *= self._factor
        shown = self._weights.copy()
        shown[self._dropped] = 0
        with self._timer("dropping trees"):
            self._walk(shown)
        self._weights = np.append(self._weights, [self._new_weight] * n_new)
        changed = self._dropped.tolist()
        changed += range(len(shown), len(self._weights)) if changed else ()
        self._finished.append(dict(zip(changed, self._weights[changed].tolist(), strict=True)))

    def add(self, trees: Sequence[Tree], outputs: Sequence[int]) -> None:
        """The margins have these trees after the next `drop` or `settle`."""
        self._include(list(map(self._encoding.stored, trees)), outputs)

    def settle(self) -> None:
        """Make the margins those of the whole model."""
        with self._timer("updating margins"):
            self._walk(self._weights)

    def take_weights(self) -> dict[int, float]:
        """The weights that the oldest round set, by tree number."""
        return self._finished.popleft()

    def _include(self, trees: Sequence[Tree], outputs: Sequence[int]) -> None:
        forms = trees, map(self._encoding.as_grown, trees)
        for (forest, _), form in zip(self._forests, forms, strict=False):
            forest.append(list(form), outputs)
        largest = [abs(tree.leaf_values[tree.left == LEAF]).max() for tree in trees]
        self._largest_leaves = np.append(self._largest_leaves, largest)
        self._summed = np.append(self._summed, np.zeros(len(trees), np.float32))
        if (scale := _scale(self._largest_leaves * np.maximum(self._weights, 1))) != self._scale:
            self._summed[:], self._scale = 0, scale
            for _, margins in self._sets:
                self._backend.clear(margins.sums)

    def _walk(self, shown: NDArray[np.float32]) -> None:
        """Bring the sums up to date, and set the margins as if the trees had these weights."""
        numbers = np.flatnonzero((self._summed != self._weights) | (shown != self._weights))
        if not len(numbers):
            return
        weights = np.array([self._summed, shown, self._weights]).T[numbers]
        self._summed[:] = self._weights
        for forest, sets in self._forests:
            change = *forest.select(numbers, weights), self._scale
            for loader, margins in sets:
                for first_row, _, rows in loader:
                    self._backend.kernels.reweight_trees(rows, *change, margins, first_row)


class DartGrower:
    """A `RoundGrower` whose trees the host reads before the next round, which may drop them.

    Unless each round is `scored`, it reads them only then. The host does its other work while they
    grow, and one walk both adds them and drops the next round's.
    """

    never_waits = in_one_wave = False

    def __init__(
        self, grower: RoundGrower, dropout: Dropout, outputs: list[int], scored: bool
    ) -> None:
        self._grower, self._dropout, self._outputs = grower, dropout, outputs
        self.max_rounds, self.begin_window = grower.max_rounds, grower.begin_window
        self.report, self.close = grower.report, grower.close
        self.take_weights, self._scored, self._unread = dropout.take_weights, scored, False
        self._finished: collections.deque[list[Tree]] = collections.deque()

    def drop(self, round: int, params: Params) -> None:
        self._dropout.draw(round, params)
        if self._unread:
            self._read()
        self._dropout.drop(len(self._outputs))

    def queue_round(self) -> None:
        self._grower.queue_round()
        self._grower.download_round()
        self._unread = True
        if self._scored:
            self._read()
            self._dropout.settle()

    def _read(self) -> None:
        self._finished.append(trees := self._grower.take_round())
        self._dropout.add(trees, self._outputs)
        self._unread = False

    def end_window(self) -> None:
        pass

    def take_round(self) -> list[Tree]:
        if not self._finished:
            self._read()
            self._dropout.settle()
        return self._finished.popleft()


def _open(
    ensemble: Ensemble, shard: Shard, values: Array, loss: Loss
) -> tuple[BatchLoader, FixedPointMargins]:
    backend, paged = loss.backend, shard.binned and not shard.binned.resident
    keep = loss.params.external_memory in ("auto", "off") and not paged
    starts = model_margins(ensemble, shard, backend, rounds=0)
    margins = FixedPointMargins(values, starts, backend.empty(values.shape, np.int64), shard.n_rows)
    return BatchLoader(shard, backend, keep=keep), margins


def _scale(largest_terms: NDArray[np.float64]) -> float:
    """A power of two with which no row's sum of one term from each tree can overflow."""
    bits = math.frexp(largest_terms.cumsum()[-1])[1] if len(largest_terms) else 0
    bits += -bits % SCALE_STEP_BITS
    return math.ldexp(1, min(SUM_BITS - bits, MAX_SCALE_BITS))
