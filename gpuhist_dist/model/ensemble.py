"""A whole model: everything that its file holds."""

import base64
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.errors import ParameterError
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.model.tree import Tree

# An attribute that lasts only while a run goes on, so that checkpoints hold it too.
BEST_WEIGHTS = "gpuhist_best_weights"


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
    # DART's float32 factors on the leaf values, by tree number. A tree without one has 1.
    tree_weights: dict[int, float] = field(default_factory=dict)

    @property
    def n_outputs(self) -> int:
        return max(self.num_class, self.num_target)

    @property
    def n_rounds(self) -> int:
        return len(self.round_starts) - 1

    @property
    def best_round(self) -> int | None:
        """The round that early stopping chose, from 0, if it names a round of this model."""
        text = self.attributes.get("best_iteration", "")
        if text.isdecimal() and len(text) < 12 and int(text) < self.n_rounds:
            return int(text)
        return None

    @property
    def n_best_rounds(self) -> int:
        """The rounds up to and including the best, or all of them without early stopping."""
        return self.n_rounds if self.best_round is None else self.best_round + 1

    def forget_best_round(self) -> None:
        for key in ("best_iteration", "best_score", BEST_WEIGHTS):
            self.attributes.pop(key, None)

    def remember_weights(self) -> None:
        """Keep the weights of the best round so far, which DART's later rounds will lower."""
        self.attributes[BEST_WEIGHTS] = base64.b64encode(self.all_weights().tobytes()).decode()

    def restore_weights(self) -> None:
        """For a model that has been cut back to its best round."""
        weights = np.frombuffer(base64.b64decode(self.attributes.pop(BEST_WEIGHTS, "")), np.float32)
        if len(weights) == len(self.trees):
            self.tree_weights = dict(enumerate(weights.tolist()))

    def all_weights(self) -> NDArray[np.float32]:
        weights = np.ones(len(self.trees), np.float32)
        weights[list(self.tree_weights)] = list(self.tree_weights.values())
        return weights

    def add_round(
        self, trees: list[Tree], outputs: list[int], weights: dict[int, float] | None = None
    ) -> None:
        """`weights` are those that the round gives to its own trees or to earlier ones."""
        self.tree_weights |= weights or {}
        self.trees += trees
        self.tree_outputs += outputs
        self.round_starts.append(len(self.trees))

    def extend_categories(self, schema: Schema) -> None:
        """Switch to a schema with more categories after the known ones. No prediction changes.

        An unknown name counted as missing, so the old trees send the new codes where they send
        missing values. If codes 2 and 3 are new, the split "{1} and missing go right" becomes
        "{1, 2, 3} and missing go right". A split that sends missing left needs no change.
        """
        new_codes = {
            feature: range(len(known), len(schema.categories[feature]))
            for feature, known in self.schema.categories.items()
            if len(known) < len(schema.categories[feature])
        }
        self.trees = [tree.with_codes_as_missing(new_codes) for tree in self.trees]
        self.schema = schema

    def tree_span(self, first_round: int = 0, last_round: int | None = None) -> slice:
        """The trees of the rounds from `first_round` up to, and without, `last_round`."""
        starts = self.round_starts
        return slice(starts[first_round], starts[-1 if last_round is None else last_round])

    def weighted_trees(self, span: slice = slice(None)) -> list[Tree]:
        """These trees as they predict: with their weights multiplied into their leaf values."""
        weights = self.tree_weights
        return [
            self.trees[number].scaled(weights[number]) if number in weights else self.trees[number]
            for number in range(len(self.trees))[span]
        ]

    def copy(self) -> "Ensemble":
        """A copy that can be changed independently. Trees are immutable, so they are shared."""
        return replace(
            self,
            objective_params=dict(self.objective_params),
            trees=list(self.trees),
            tree_outputs=list(self.tree_outputs),
            round_starts=list(self.round_starts),
            attributes=dict(self.attributes),
            tree_weights=dict(self.tree_weights),
        )

    def without_trees(self) -> "Ensemble":
        return replace(self, trees=[], tree_outputs=[], round_starts=[0], tree_weights={}).copy()

    def sliced(self, rounds: Any) -> "Ensemble":
        """A model of only these rounds, given as an index or a slice."""
        part = self.without_trees()
        for number in _round_numbers(rounds, self.n_rounds):
            span = self.tree_span(number, number + 1)
            for new, old in enumerate(range(span.start, span.stop), len(part.trees)):
                if old in self.tree_weights:
                    part.tree_weights[new] = self.tree_weights[old]
            part.add_round(self.trees[span], self.tree_outputs[span])
        part.forget_best_round()
        return part

    def stored_params(self) -> dict[str, Any]:
        """The training parameters that the file holds."""
        return {
            "objective": self.objective,
            "num_class": self.num_class,
            "num_parallel_tree": self.num_parallel_tree,
            **self.objective_params,
        }


def _round_numbers(rounds: Any, count: int) -> Sequence[int]:
    if rounds is ...:
        return range(count)
    if not isinstance(rounds, slice):
        if not -count <= (number := operator.index(rounds)) < count:
            raise IndexError(f"there is no round {number} among {count}")
        return [number % count]
    start, stop = (None if end is ... else end for end in (rounds.start, rounds.stop))
    if (stop or 0) > count:
        raise IndexError(f"the slice ends at {stop}, but the model has {count} rounds")
    chosen = range(count)[start : stop or None : rounds.step]  # as in XGBoost, 0 is the end
    if not chosen or chosen.step < 0:
        raise ParameterError(f"{rounds} must take at least one round, in ascending order")
    return chosen
