"""From the looks of a column's cells to its type, or to an error that shows the odd cell."""

import enum
from collections.abc import Callable

from gpuhist_dist.data.files.cells import NUMBERS, PURE_KINDS, Kind, Look, Tally
from gpuhist_dist.errors import DataError


class Hint(enum.Enum):
    """What is known of a column before it is read."""

    NONE = enum.auto()
    CATEGORY = enum.auto()  # its values are names, even if they are numbers
    TEXT = enum.auto()  # names, exactly as they are written
    NUMBER = enum.auto()  # numbers or times


def decide_kind(
    name: str, found: Tally, hint: Hint, place_of: Callable[[int], str], note: Callable[[str], None]
) -> Kind:
    pure = found.pure_kind()
    if hint is Hint.TEXT:
        return Kind.TEXT
    if hint is Hint.CATEGORY:
        return Kind.NUMBER if set(found.counts) == {Look.NUMBER} else Kind.TEXT
    if pure:
        return pure
    meant = found.meant_kind()
    if meant is Kind.TEXT and hint is Hint.NONE:
        if found.count([Look.MEASURE]) > found.count(found.others([Look.MEASURE])):
            row, cell, _ = found.first([Look.MEASURE])
            note(
                f"{place_of(row)}: column {name!r} has numbers with units, such as {cell!r}, "
                "and is taken as categories"
            )
        return Kind.TEXT
    expected = PURE_KINDS[Kind.TIME] if meant is Kind.TIME else NUMBERS
    row, cell, look = found.first(found.others(expected))
    if look is Look.ODD_TIME:
        problem = "is a date that is not written year-month-day"
        cure = "give its form, as in --date-format %d/%m/%Y"
    elif look is Look.ODD_NUMBER:
        problem = "is not a plain number"
        cure = "remove its signs and separators"
        cure = f"use --decimal-comma if that is one, or {cure}" if "," in cell else cure
    else:
        problem = f"is not a {'date' if meant is Kind.TIME else 'number'}"
        cure = f"correct it, or use --missing {cell[:80]!r} if it means missing"
    other = "" if hint is Hint.NUMBER else "; if the column holds names, list it in --categorical"
    raise DataError(
        f"{place_of(row)}: column {name!r} has {cell[:80]!r}, which {problem}; {cure}{other}"
    )
