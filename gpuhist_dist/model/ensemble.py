"""A whole model: everything that its file holds."""

from dataclasses import dataclass, field

from gpuhist_dist.model.schema import Schema
from gpuhist_dist.model.tree import Tree


@dataclass(eq=False)
class Ensemble:
    schema: Schema
    objective: str
    base_score: tuple[float, ...]  # float32 values, one per output, as XGBoost stores them
    num_class: int = 0
    num_target: int = 1
    num_parallel_tree: int = 1
    # The objective's own parameters, under their names in Params.
    objective_params: dict[str, object] = field(default_factory=dict)
    trees: list[Tree] = field(default_factory=list)
    tree_outputs: list[int] = field(default_factory=list)
    round_starts: list[int] = field(default_factory=lambda: [0])
    attributes: dict[str, str] = field(default_factory=dict)

    @property
    def n_outputs(self) -> int:
        return max(self.num_class, self.num_target)

    @property
    def n_rounds(self) -> int:
        return len(self.round_starts) - 1

    def add_round(self, trees: list[Tree], outputs: list[int]) -> None:
        self.trees += trees
        self.tree_outputs += outputs
        self.round_starts.append(len(self.trees))
