"""The callbacks of `dask.cv` that run at the client, on the scores that stream there."""

from typing import Any

from gpuhist_dist.callback import History, TrainingCallback
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.dask.client_callbacks import RanksAreAhead
from gpuhist_dist.training.callback_list import CallbackList
from gpuhist_dist.training.cross_validation import FoldScores, Table, add_to_table
from gpuhist_dist.training.progress import add_scores


class RemoteFolds:
    """What the client's callbacks get as the model. The folds' trees stay on the workers."""

    def __init__(self, callbacks: list[TrainingCallback]) -> None:
        self._callbacks = CallbackList(callbacks, self, SingleRank())
        self._attributes: dict[str, str] = {}
        self._history: History = {}
        self._table: Table = {}
        self._rounds = 0
        self._callbacks.before_training()

    def add(self, finished: FoldScores) -> None:
        """Raises RanksAreAhead if a callback stops the run."""
        if finished.epoch < self._rounds:  # another attempt repeats the earlier rounds
            return
        if self._callbacks.before_iteration(finished.epoch, self._history):
            raise RanksAreAhead
        self._rounds += 1
        self._attributes |= finished.attributes
        add_scores(self._history, finished.scores)
        add_to_table(self._table, finished.scores)
        if self._callbacks.after_iteration(finished.epoch, self._history, last=False):
            self._rounds = int(self.attr("best_iteration") or finished.epoch) + 1
            raise RanksAreAhead

    def finish(self, table: Table | None) -> Table:
        """Given the ranks' table, unless a callback here has stopped them."""
        self._callbacks.after_training()
        own = {column: values[: self._rounds] for column, values in self._table.items()}
        return own if table is None else table

    def num_boosted_rounds(self) -> int:
        return self._rounds

    def attributes(self) -> dict[str, str]:
        return dict(self._attributes)

    def attr(self, key: str) -> str | None:
        return self._attributes.get(key)

    def set_attr(self, **attributes: Any) -> None:
        merged = self._attributes | attributes
        self._attributes = {key: str(value) for key, value in merged.items() if value is not None}

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"at the client, dask.cv has scores and attributes but no {name}; to run the callback "
            "beside the folds, set its on_client to False"
        )
