"""Custom objectives as classes, under the names of `xgboost.objective`."""

from abc import ABC, abstractmethod
from typing import Any

__all__ = ["Objective", "TreeObjective"]


class RoundObjective(ABC):
    """A custom objective that is also told the number of the model's round."""

    @abstractmethod
    def __call__(self, iteration: int, y_pred: Any, dtrain: Any) -> tuple[Any, Any]:
        """The gradient and the hessian at the margins `y_pred`."""


Objective = RoundObjective


class TreeObjective(RoundObjective):
    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[Any, Any] | None:
        """Never called: the parameter `split_outputs` reduces the gradients that choose splits."""
        return None
