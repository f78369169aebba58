"""An objective together with one rank's training rows."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.records import MIN_GAIN, TreeState
from gpuhist_dist.collective.sums import exact_sums
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.objectives.labels import Labels
from gpuhist_dist.params import Params

if TYPE_CHECKING:
    from gpuhist_dist.objectives.catalogue import Objective


class LeafRefit(Protocol):
    """Replaces the leaf values of one grower's trees. It owns the scratch memory for that."""

    capturable: bool
    leaves: Array  # int32, to be filled with each training row's leaf before a call

    def __call__(self, tree: TreeState, n_nodes: int, margins: Array, output: int) -> None: ...


class Loss:
    """All ranks make the same calls, inside `with backend:`.

    Margins are float32 [outputs, rows] and gradients float32 [outputs, rows, 2], both contiguous.
    This base class serves a custom objective, whose gradients come from elsewhere.
    """

    # Whether `gradients` keeps state between rounds. To continue a model exactly, first call it
    # with the margins of each earlier round.
    has_memory = False
    min_gain = MIN_GAIN
    # Whether a CUDA graph can hold `gradients`: it must queue the same work in every round,
    # whatever the parameters that may change, and neither allocate nor wait.
    capturable = False

    def __init__(self, objective: "Objective", params: Params, labels: Labels) -> None:
        self.objective, self.params, self.labels = objective, params, labels
        self.backend, self.group = labels.backend, labels.group
        # As the model stores them.
        self.num_class = params.num_class if params.num_class > 1 else 0
        self.num_target = len(objective.alphas) or labels.n_targets
        if params.num_target > 1 and params.num_target != self.num_target:
            if type(self) is not Loss or self.num_class or self.num_target > 1:
                raise ParameterError(
                    f"num_target={params.num_target}, but these labels and {objective.name} make "
                    f"{self.num_target}; only a custom objective can have more targets than labels"
                )
            self.num_target = params.num_target
        self.prepare()

    @property
    def n_outputs(self) -> int:
        return max(self.num_class, self.num_target)

    @property
    def start_is_given(self) -> bool:
        return self.params.base_score is not None or "base_margin" in self.labels.widths

    def prepare(self) -> None:
        """Check the labels, and allocate what rounds need."""

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        """Queue the weighted gradients and hessians of all outputs."""
        raise NotImplementedError("a custom objective computes its own gradients")

    def leaf_limit(self, output: int, params: Params) -> float:
        """The most that a tree may add to a margin. Clipping keeps any monotone constraints."""
        return math.inf

    def leaf_refit(self, n_nodes: int) -> LeafRefit | None:
        """For a loss whose leaves are not Newton steps, in trees of usually this many nodes."""
        return None

    def intercept(self) -> tuple[float, ...]:
        """The model's base_score, one float32 value per output: as given, or else estimated."""
        given = self.params.base_score
        if given is not None and len(given) not in (1, self.n_outputs):
            raise ParameterError(
                f"base_score has {len(given)} values, and the model has {self.n_outputs} outputs"
            )
        with np.errstate(over="ignore"):
            values = np.array(self.estimate() if given is None else given, np.float32)
        needed = self.objective.link.broken_range(values) if np.isfinite(values).all() else "finite"
        if needed and given is not None:
            raise ParameterError(
                f"base_score={list(given)}: for {self.objective.name} it must be {needed}"
            )
        if needed:
            raise DataError("the labels and weights are too large for float32; scale them down")
        return tuple(np.broadcast_to(values, self.n_outputs).tolist())

    def estimate(self) -> list[float]:
        """The best constant prediction of each output, or one for all of them."""
        return [0.5]

    def sums_at(
        self, constants: Sequence[float], fill: Callable[[Array, Array], None], part: int = 0
    ) -> list[float]:
        """Each output's sum over all ranks of the gradients (part 0) or the hessians (part 1)
        that `fill(margins, out)` gives, when all its margins are one constant."""
        margins = self.backend.empty((self.n_outputs, self.labels.n_rows), np.float32)
        for own, constant in zip(margins, constants, strict=True):
            own.fill(constant)
        out = self.backend.empty((*margins.shape, 2), np.float32)
        fill(margins, out)
        return exact_sums(self.backend, self.group, [(own[:, part].copy(), None) for own in out])


class EmptyLoss(Loss):
    """Any objective on no rows at all. The intercept is a margin of 0."""

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        pass

    def estimate(self) -> list[float]:
        if self.num_class:
            return [0.0]
        margins = self.backend.zeros((1, 1), np.float32)
        return self.backend.read(self.objective.predictions(self.backend, margins))[0].tolist()


def bisect(
    rising: Callable[[list[float]], list[float]], limits: Sequence[tuple[float, float]]
) -> list[float]:
    """For each output, the lowest float32 within its limits at which `rising` is not negative.

    It halves the number of floats between the limits, not the distance, so 32 steps always do.
    """
    bits = np.array(limits, np.float32).view(np.int32).astype(np.int64)
    low, high = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits).T  # in the order of the floats

    def floats(keys: NDArray[np.int64]) -> list[float]:
        magnitudes = np.abs(keys).astype(np.int32).view(np.float32)
        values: list[float] = np.copysign(magnitudes, keys).tolist()
        return values

    while (low < high).any():
        middle = (low + high) // 2
        below = (np.array(rising(floats(middle))) < 0) & (low < high)
        low, high = np.where(below, middle + 1, low), np.where(below, high, middle)
    return floats(high)
