"""What the grower asks of a way to find splits."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import Array
from gpuhist_dist.backend.records import TreeState
from gpuhist_dist.tree.schedule import Step


class Candidates(NamedTuple):
    splits: Array  # [task][n_found] splits
    n_candidates: int
    sorted_keys: Array  # [task][keys_per_task] categories, which a split may point into
    keys_per_item: int


class SplitFinder(ABC):
    candidates: Candidates
    totals: Array  # pairs that add up to the root's sums, once its step has absorbed

    def prepare(self, features: NDArray[np.bool_] | None, output_changed: bool) -> None:  # noqa: B027
        """The host's work before a tree, given its features if they are a sample."""

    def reserve(self, capacity: int) -> None:  # noqa: B027
        """Allow for this many nodes, keeping what is known of the present ones."""

    @abstractmethod
    def begin_tree(self, tree: TreeState) -> None: ...

    @abstractmethod
    def build_histograms(self, tree: TreeState, step: Step) -> None:
        """Take in the rows of the step's nodes, from all ranks that share the columns."""

    @abstractmethod
    def evaluate_splits(self, tree: TreeState, step: Step) -> None:
        """Fill `candidates`."""
