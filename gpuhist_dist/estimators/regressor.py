"""The regressor."""

from typing import Any, ClassVar

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from gpuhist_dist.estimators.base import GPUHistModel, IterationRange


class GPUHistRegressor(RegressorMixin, GPUHistModel):
    """Boosted trees for one or several numeric targets. See GPUHistModel for the keywords."""

    _defaults: ClassVar = GPUHistModel._defaults | {"objective": "reg:squarederror"}
    _saved_type = "regressor"

    def _predict(
        self, X: Any, margin: bool, validate: bool, base: Any, rounds: IterationRange
    ) -> Any:
        predictions = super()._predict(X, margin, validate, base, rounds)
        # scikit-learn requires double precision of a regressor with several outputs.
        return predictions.astype(float) if predictions.ndim > 1 else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the variance of y that the predictions explain."""
        actual, predicted, weights = self._for_scoring(X, y, self.predict(X), sample_weight)
        return float(r2_score(actual, predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
