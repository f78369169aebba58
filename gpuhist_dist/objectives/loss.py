"""An objective together with one rank's training rows."""

from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.collective.sums import exact_sums
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.objectives.labels import Labels
from gpuhist_dist.params import Params

if TYPE_CHECKING:
    from gpuhist_dist.objectives.catalogue import Objective


class GrownTree(Protocol):
    """What refitting asks of the grower."""

    def node_count(self) -> int: ...
    def leaf_values(self) -> NDArray[np.float32]: ...
    def set_leaf_values(self, values: NDArray[np.float32]) -> None: ...


class TrainingRows(Protocol):
    def find_leaves(self, leaves: Array) -> None: ...


class Loss:
    """All ranks make the same calls, inside `with backend:`.

    Margins are float32 [outputs, rows] and gradients float32 [outputs, rows, 2], both contiguous.
    As it stands this serves a custom objective, whose gradients come from elsewhere.
    """

    # Whether `gradients` learns from each call. To continue a model exactly, first call it with
    # the margins of each earlier round.
    has_memory = False

    def __init__(self, objective: "Objective", params: Params, labels: Labels) -> None:
        self.objective, self.params, self.labels = objective, params, labels
        self.backend, self.group = labels.backend, labels.group
        # As the model stores them.
        self.num_class = params.num_class if params.num_class > 1 else 0
        self.num_target = len(objective.alphas) or labels.n_targets
        self.prepare()

    @property
    def n_outputs(self) -> int:
        return max(self.num_class, self.num_target)

    def prepare(self) -> None:
        """Check the labels, and allocate what rounds need."""

    def gradients(self, margins: Array, out: Array, round: int) -> None:
        """Queue the weighted gradients and hessians of all outputs."""
        raise NotImplementedError("a custom objective computes its own gradients")

    def refit_leaves(
        self, grower: GrownTree, rows: TrainingRows, margins: Array, output: int, params: Params
    ) -> None:
        """Call between `grower.grow` and `add_leaf_values`."""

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
        return [0.5]

    def newton_steps(self, gradients: Array) -> list[float]:
        """For each output, the constant that these gradients of all ranks ask for."""
        parts = [(pairs[:, part].copy(), None) for pairs in gradients for part in (0, 1)]
        sums = exact_sums(self.backend, self.group, parts)
        return [0 - g / max(h, 1e-6) for g, h in zip(sums[::2], sums[1::2], strict=True)]

    def steps_from_zero(self) -> list[float]:
        shape = (self.n_outputs, self.labels.n_rows)
        gradients = self.backend.empty((*shape, 2), np.float32)
        self.gradients(self.backend.zeros(shape, np.float32), gradients, 0)
        return self.newton_steps(gradients)
