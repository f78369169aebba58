"""What a model knows about its columns."""

import functools
from dataclasses import dataclass, field
from typing import Any, Literal

Categories = tuple[str, ...] | tuple[int, ...]
# Both become seconds: a date or a timestamp since 1970, and a time of day since midnight.
TimeKind = Literal["date", "duration"]
WholeKind = Literal["int", "i"]  # XGBoost's types for integers, and for Booleans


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
    # A frame's integer and Boolean columns. No file keeps this, so that dtypes change no model.
    whole_kinds: dict[int, WholeKind] = field(default_factory=dict, compare=False)

    @property
    def shown_types(self) -> tuple[str, ...] | None:
        """`types` as XGBoost gives them for a frame."""
        return self.types and tuple(
            self.whole_kinds.get(feature, kind) if kind == "float" else kind
            for feature, kind in enumerate(self.types)
        )

    def is_categorical(self, feature: int) -> bool:
        return self.types is not None and self.types[feature] == "c"

    @functools.cached_property
    def codes(self) -> dict[int, dict[str, int]]:
        """For each column with categories, the code of each name. 7 and "7" are one name."""
        return {
            feature: {str(name): code for code, name in enumerate(names)}
            for feature, names in self.categories.items()
        }

    def categories_by_name(self) -> "CategoryNames":
        return CategoryNames(self)

    def column(self, feature: int) -> str:
        """The column as an error message should name it."""
        return f"column {self.names[feature]!r}" if self.names else f"column {feature}"


class CategoryNames(dict[str, Categories]):
    """The names of each categorical column's codes, with the methods of XGBoost's `Categories`."""

    def __init__(self, schema: Schema) -> None:
        self._columns = schema.names or range(schema.n_features)
        self._integer_types = schema.integer_types
        super().__init__({str(self._columns[f]): found for f, found in schema.categories.items()})

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Every column's name, with an Arrow array of its categories or with None."""
        import pyarrow as pa

        return [
            (name, pa.array(self[name], self._integer_types.get(f)) if name in self else None)
            for f, name in enumerate(map(str, self._columns))
        ]

    def empty(self) -> bool:
        return not self
