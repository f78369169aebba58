"""The interface between the grower and a tree method."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.records import BestSplits, TreeState
from gpuhist_dist.collective.group import Group
from gpuhist_dist.tree.schedule import Step

# Arrays on the device, each with the contents [tree, ...] that it must have for the next trees.
PlannedInputs = list[tuple[Array, NDArray[Any]]]


class SplitFinder(ABC):
    candidates: Candidates
    totals: Array  # (g, h) pairs that add up to the root's sums, once its histograms are built
    max_summed_words = 0  # in a step's sum over the ranks

    def plan(self, features: NDArray[np.bool_] | None) -> PlannedInputs:
        """The inputs of the next trees, given their features [tree, feature] if those vary."""
        return []

    def prepare(self) -> None:  # noqa: B027
        """The host's work just before a tree, which only the approx method has."""

    def reserve(self, capacity: int) -> None:  # noqa: B027
        """Make room for this many nodes, keeping the state of the present ones."""

    def sums_to_clear(self, step: Step) -> Array:
        """What the step before this one must leave as zeros."""
        return self.totals[:0]

    @abstractmethod
    def begin_tree(self, tree: TreeState) -> None: ...

    @abstractmethod
    def build_histograms(self, tree: TreeState, step: Step) -> None:
        """Sum the gradients of the frontier's rows, over all ranks that share the columns."""

    @abstractmethod
    def evaluate_splits(self, tree: TreeState, step: Step) -> None:
        """Fill `candidates`."""

    def accept_splits(  # noqa: B027
        self, tree: TreeState, step: Step, best: BestSplits, peers: Group
    ) -> None:
        """Note what the children of the best splits need beyond their `Split` records."""
