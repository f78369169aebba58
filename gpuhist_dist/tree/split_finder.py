"""The interface between the grower and a tree method."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.contract import Candidates
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.tree.schedule import Step


class SplitFinder(ABC):
    candidates: Candidates
    totals: Array  # (g, h) pairs that add up to the root's sums, once its histograms are built

    def prepare(self, features: NDArray[np.bool_] | None, output_changed: bool) -> None:  # noqa: B027
        """The host's work before a tree, given its features if they are a sample."""

    def reserve(self, capacity: int) -> None:  # noqa: B027
        """Make room for this many nodes, keeping the state of the present ones."""

    @abstractmethod
    def begin_tree(self, tree: TreeState) -> None: ...

    @abstractmethod
    def build_histograms(self, tree: TreeState, step: Step) -> None:
        """Sum the gradients of the frontier's rows, over all ranks that share the columns."""

    @abstractmethod
    def evaluate_splits(self, tree: TreeState, step: Step) -> None:
        """Fill `candidates`."""
