"""What a model knows about its columns."""

import functools
from dataclasses import dataclass, field
from typing import Literal

Categories = tuple[str, ...] | tuple[int, ...]
# Both become seconds: a date or a timestamp since 1970, and a time of day since midnight.
TimeKind = Literal["date", "duration"]


@dataclass(frozen=True)
class Schema:
    n_features: int
    names: tuple[str, ...] | None = None
    types: tuple[str, ...] | None = None  # XGBoost's: "c" is categorical, any other is numeric
    # A category's code is its position. A categorical column with no entry holds plain codes.
    categories: dict[int, Categories] = field(default_factory=dict)
    # The type of integer names, 64 bits where there is no entry. Kept for XGBoost, which refuses
    # a frame whose categories have another type than those in the model's file.
    integer_types: dict[int, str] = field(default_factory=dict, compare=False)
    times: dict[int, TimeKind] = field(default_factory=dict)

    def is_categorical(self, feature: int) -> bool:
        return self.types is not None and self.types[feature] == "c"

    @functools.cached_property
    def codes(self) -> dict[int, dict[str, int]]:
        """For each column with categories, the code of each name. 7 and "7" are one name."""
        return {
            feature: {str(name): code for code, name in enumerate(names)}
            for feature, names in self.categories.items()
        }

    def categories_by_name(self) -> dict[str, Categories]:
        names = self.names or range(self.n_features)
        return {str(names[feature]): found for feature, found in self.categories.items()}

    def column(self, feature: int) -> str:
        """The column as an error message should name it."""
        return f"column {self.names[feature]!r}" if self.names else f"column {feature}"
