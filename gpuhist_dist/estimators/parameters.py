"""An estimator's constructor and parameters, derived from the one list of training parameters."""

import inspect
from typing import Any, ClassVar, Self

import numpy as np

from gpuhist_dist.params import Params

try:
    from sklearn.base import BaseEstimator
except ImportError as error:
    raise ImportError("the estimators need scikit-learn: pip install scikit-learn") from error

SKLEARN_NAMES = {"eta": "learning_rate", "seed": "random_state", "nthread": "n_jobs"}
# Keywords that are not training parameters, with their defaults.
ESTIMATOR_ONLY: dict[str, Any] = {
    "n_estimators": None,
    "missing": np.nan,
    "importance_type": None,
    "enable_categorical": True,
    "feature_types": None,
    "feature_weights": None,
    "early_stopping_rounds": None,
    "callbacks": None,
}


class EstimatorParams(BaseEstimator):
    """Each parameter is a keyword and an attribute, where None stands for the usual default.

    Other keywords, such as the alias `eta`, are kept in `kwargs` and checked by `fit`.
    """

    _defaults: ClassVar[dict[str, Any]] = ESTIMATOR_ONLY | {
        SKLEARN_NAMES.get(name, name): None for name in Params.model_fields
    }

    _by_position: ClassVar[tuple[str, ...]] = ("objective",)  # those that XGBoost lists first

    def __init__(self, *first: Any, **params: Any) -> None:
        if len(first) > len(self._by_position):
            listed = ", ".join(self._by_position)
            raise TypeError(f"{type(self).__name__} takes by position only {listed}")
        for name, value in zip(self._by_position, first, strict=False):
            if name in params:
                raise TypeError(f"{type(self).__name__} was given {name} twice")
            params[name] = value
        for name, default in self._defaults.items():
            setattr(self, name, params.pop(name, default))
        if params:
            self.kwargs = params

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_defaults" not in vars(cls):
            return

        # scikit-learn and help() read the parameters and their defaults from the signature.
        def __init__(self: EstimatorParams, *first: Any, **params: Any) -> None:
            EstimatorParams.__init__(self, *first, **params)

        this, _, others = inspect.signature(__init__).parameters.values()
        named = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in cls._defaults.items()
        ]
        signature = inspect.Signature([this, *named, others.replace(name="kwargs")])
        __init__.__signature__ = signature  # type: ignore[attr-defined]
        __init__.__qualname__ = f"{cls.__qualname__}.__init__"
        cls.__init__ = __init__  # type: ignore[method-assign]

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from an earlier release lacks the parameters that were added since.
        super().__setstate__(self._defaults | state)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        ours = {name: getattr(self, name) for name in self._defaults}
        return ours | super().get_params(deep) | getattr(self, "kwargs", {})

    def set_params(self, **params: Any) -> Self:
        named = {*self._defaults, *self._get_param_names()}
        for name, value in params.items():
            if name in named:
                setattr(self, name, value)
            else:
                self.kwargs = getattr(self, "kwargs", {}) | {name: value}
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """The parameters in the form that `train` takes."""
        names = [name for name in EstimatorParams._defaults if name not in ESTIMATOR_ONLY]
        params = {name: getattr(self, name) for name in names} | getattr(self, "kwargs", {})
        # As in XGBoost, an alias given as a keyword overrides the attribute's default.
        for alias, name in (SKLEARN_NAMES | {"lambda": "reg_lambda"}).items():
            if alias in params and params[name] == self._defaults[name]:
                params[name] = None
        generator = params["random_state"]
        if isinstance(generator, np.random.RandomState | np.random.Generator):
            params["random_state"] = int.from_bytes(generator.bytes(4))
        return {name: value for name, value in params.items() if not callable(value)}

    def get_num_boosting_rounds(self) -> int:
        rounds = self.get_params()["n_estimators"]
        return 100 if rounds is None else rounds
