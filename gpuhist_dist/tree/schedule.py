"""The steps of a tree, fixed before it starts so that a CUDA graph can hold them."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuhist_dist.params import Params

MAX_BUILDS = 1024  # the size of partition.cu's table of nodes
# Larger steps waste more on speculation than they save; see expand.cu.
MAX_LEAFWISE_BUILDS = 64
FIRST_CAPACITY = 1 << 14  # nodes; the pool is enlarged if a tree needs more
UNLIMITED = 2**30


class Step(NamedTuple):
    max_builds: int  # most histograms built from rows
    max_frontier: int  # most nodes evaluated
    is_root: bool = False


@dataclass(frozen=True)
class TreeLimits:
    """The limits of a tree, which are the same on every rank."""

    max_depth: int
    max_leaves: int
    leafwise: bool
    max_nodes: int

    @classmethod
    def of(cls, params: Params, total_rows: int) -> "TreeLimits":
        depth = min(params.max_depth or UNLIMITED, params.max_leaves or UNLIMITED, total_rows)
        max_possible = min(2 ** min(depth, 29), max(total_rows, 1))
        leaves = min(params.max_leaves or UNLIMITED, max_possible)
        # Where the limit on leaves cannot bind, the order of splitting makes no difference.
        leafwise = params.grow_policy == "lossguide" and leaves < max_possible
        with_speculation = min(4 * leaves, max_possible) if leafwise else leaves
        return cls(max(depth, 1), leaves, leafwise, 2 * with_speculation - 1)

    @property
    def max_nodes_per_step(self) -> int:
        """The most nodes that could wait to be evaluated at once."""
        most = min(2 ** min(self.max_depth - 1, 29), self.max_leaves)
        return min(most, 2 * MAX_LEAFWISE_BUILDS) if self.leafwise else most

    @property
    def useful_slots(self) -> int:
        """The most histograms that could wait for a subtraction."""
        return min(2 ** min(self.max_depth, 31) // 4, self.max_nodes // 2 + 1)


@dataclass(frozen=True)
class Schedule:
    """`initial`, and then `repeated` for as long as the tree is not done.

    Depth 4 with a full cache has four initial steps, which evaluate 1, 2, 4 and 8 nodes from 1, 1,
    2 and 4 builds, and no repeated ones.
    """

    initial: tuple[Step, ...]
    repeated: tuple[Step, ...]
    n_slots: int

    @classmethod
    def of(cls, limits: TreeLimits, max_builds: int, n_slots: int, repeats: int) -> "Schedule":
        max_builds = min(max_builds, MAX_LEAFWISE_BUILDS if limits.leafwise else MAX_BUILDS)
        per_build = 2 if n_slots else 1
        # Siblings with a cached parent need one build, so a full cache halves the builds.
        halved = 2 if n_slots >= limits.useful_slots and n_slots else 1

        def step(nodes: int) -> Step:
            builds = min(-(-nodes // halved), max_builds)
            return Step(builds, min(nodes, per_build * builds))

        most = 2 * -(-limits.max_nodes_per_step // 2)
        levels = min(limits.max_depth, (per_build * max_builds).bit_length(), most.bit_length() + 1)
        initial = (Step(1, 1, True), *(step(min(2**level, most)) for level in range(1, levels)))
        whole_levels = not limits.leafwise and most <= halved * max_builds
        if whole_levels and levels == limits.max_depth and limits.max_nodes <= FIRST_CAPACITY:
            return cls(initial, (), n_slots)
        return cls(initial, (step(most),) * repeats, n_slots)

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.initial + self.repeated

    @property
    def max_builds(self) -> int:
        return max(step.max_builds for step in self.steps)

    @property
    def max_frontier(self) -> int:
        return max(step.max_frontier for step in self.steps)
