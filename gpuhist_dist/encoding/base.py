"""What stands between a model's features and the columns that its trees grow on."""

from gpuhist_dist.data.shard import Shard
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.tree import Tree
from gpuhist_dist.params import Params


class Encoding:
    """This base class encodes nothing. All ranks make the same calls, inside `with backend:`."""

    def __init__(self, shard: Shard) -> None:
        self.training_rows = shard  # what trees grow on

    def grower_params(self, params: Params) -> Params:
        """The parameters with their constraints on the columns of `training_rows`."""
        return params

    def evaluation_rows(self, shard: Shard) -> Shard:
        """Rows that a growing tree sends where the stored tree will. Call it once one is made."""
        return shard

    def stored(self, tree: Tree) -> Tree:
        """A tree of the grower, as the model keeps it."""
        return tree

    def as_grown(self, tree: Tree) -> Tree:
        """A stored tree, for the rows of `as_trained`."""
        return tree

    def as_trained(self, ensemble: Ensemble) -> tuple[Ensemble, Shard]:
        """A model and rows whose margins are those that the training rows had in training."""
        return ensemble, self.training_rows

    def as_evaluated(self, ensemble: Ensemble, shard: Shard) -> tuple[Ensemble, Shard]:
        """A model and rows with the same margins as these, which may be quicker to predict."""
        return ensemble, shard
