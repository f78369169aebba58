"""The steps of a tree, fixed before it starts so that a CUDA graph can hold them."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuhist_dist.params import Params

MAX_BUILDS = 1024  # the partition kernel's table of nodes
# Wider steps speculate more than they save; see expand.cu.
MAX_LEAFWISE_BUILDS = 64
FIRST_CAPACITY = 1 << 14
UNLIMITED = 2**30


class Step(NamedTuple):
    width: int  # most histograms built from rows
    tasks: int  # most nodes evaluated
    is_root: bool = False


@dataclass(frozen=True)
class Shape:
    """The limits of a tree, of which every rank has the same."""

    max_depth: int
    max_leaves: int
    leafwise: bool
    max_nodes: int

    @classmethod
    def of(cls, params: Params, total_rows: int) -> "Shape":
        depth = min(params.max_depth or UNLIMITED, params.max_leaves or UNLIMITED, total_rows)
        unhindered = min(2 ** min(depth, 29), max(total_rows, 1))
        leaves = min(params.max_leaves or UNLIMITED, unhindered)
        # Where the limit on leaves cannot bind, the order of splitting makes no difference.
        leafwise = params.grow_policy == "lossguide" and leaves < unhindered
        with_speculation = min(4 * leaves, unhindered) if leafwise else leaves
        return cls(max(depth, 1), leaves, leafwise, 2 * with_speculation - 1)

    @property
    def widest(self) -> int:
        """The most nodes that could wait to be evaluated at once."""
        most = min(2 ** min(self.max_depth - 1, 29), self.max_leaves)
        return min(most, 2 * MAX_LEAFWISE_BUILDS) if self.leafwise else most

    @property
    def useful_slots(self) -> int:
        """The most histograms that could wait for a subtraction."""
        return min(2 ** min(self.max_depth, 31) // 4, self.max_nodes // 2 + 1)


@dataclass(frozen=True)
class Schedule:
    """`opening`, and then `repeated` for as long as the tree is not done."""

    opening: tuple[Step, ...]
    repeated: tuple[Step, ...]
    n_slots: int

    @classmethod
    def of(cls, shape: Shape, max_builds: int, n_slots: int, repeats: int) -> "Schedule":
        max_builds = min(max_builds, MAX_LEAFWISE_BUILDS if shape.leafwise else MAX_BUILDS)
        per_build = 2 if n_slots else 1
        # A node with a cached parent costs half a build, so a full cache halves the widths.
        halved = 2 if n_slots >= shape.useful_slots and n_slots else 1

        def step(nodes: int) -> Step:
            width = min(-(-nodes // halved), max_builds)
            return Step(width, min(nodes, per_build * width))

        widest = 2 * -(-shape.widest // 2)
        levels = min(
            shape.max_depth, (per_build * max_builds).bit_length(), widest.bit_length() + 1
        )
        opening = (Step(1, 1, True), *(step(min(2**level, widest)) for level in range(1, levels)))
        whole_levels = not shape.leafwise and widest <= halved * max_builds
        if whole_levels and levels == shape.max_depth and shape.max_nodes <= FIRST_CAPACITY:
            return cls(opening, (), n_slots)
        return cls(opening, (step(widest),) * repeats, n_slots)

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.opening + self.repeated

    @property
    def width(self) -> int:
        return max(step.width for step in self.steps)

    @property
    def tasks(self) -> int:
        return max(step.tasks for step in self.steps)
