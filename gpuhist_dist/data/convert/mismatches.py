"""The errors for a column that holds another kind of value than it did in training."""

from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema, TimeKind

KINDS: dict[TimeKind | None, str] = {
    None: "numbers",
    "date": "dates",
    "duration": "durations or times of day",
}


def other_time(schema: Schema, feature: int, found: TimeKind | None) -> DataError:
    """Numbers could be days, seconds or a spreadsheet's serial numbers, so none is guessed."""
    trained = KINDS[schema.times.get(feature)]
    return DataError(
        f"{schema.column(feature)} holds {KINDS[found]} here, but {trained} in the training data; "
        f"convert it to {trained}"
    )


def numbers_for_text(schema: Schema, feature: int) -> DataError:
    return DataError(
        f"{schema.column(feature)} holds numbers here, but text such as "
        f"{schema.categories[feature][-1]!r} in the training data"
    )


def bins_for_codes(schema: Schema, feature: int) -> DataError:
    return DataError(
        f"{schema.column(feature)} is categorical in the model, but this quantile matrix binned it "
        "as numbers, which loses its categories; make the matrix with ref=, with a categorical "
        "dtype or with 'c' in feature_types"
    )


def text_for_numbers(schema: Schema, feature: int, example: str | int) -> DataError:
    if schema.is_categorical(feature):
        return DataError(
            f"{schema.column(feature)} holds text such as {example!r}, but the model knows its "
            "categories only by their codes; pass the codes, or a categorical in the same order"
        )
    return DataError(
        f"{schema.column(feature)} holds categories such as {example!r} here, "
        f"but {KINDS[schema.times.get(feature)]} in the training data"
    )
