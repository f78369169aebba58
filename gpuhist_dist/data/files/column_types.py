"""From the looks of a column's cells to its type, or to an error that shows the odd cell."""

import enum
import re
from collections.abc import Callable

from gpuhist_dist.data.files.cells import NUMBERS, PURE_KINDS, CellPattern, Kind, Tally
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import TimeKind


class Hint(enum.Enum):
    """What is known of a column before it is read."""

    NONE = enum.auto()
    CATEGORY = enum.auto()  # its values are names, even if they are numbers
    TEXT = enum.auto()  # names, exactly as they are written
    NUMBER = enum.auto()
    DATE = enum.auto()
    DURATION = enum.auto()


QUANTITIES: dict[TimeKind | None, Hint] = {
    None: Hint.NUMBER,
    "date": Hint.DATE,
    "duration": Hint.DURATION,
}
ACCEPTED = {
    Hint.NONE: tuple(PURE_KINDS),
    Hint.NUMBER: (Kind.NUMBER, Kind.BOOLEAN),
    Hint.DATE: (Kind.TIME,),
    Hint.DURATION: (Kind.CLOCK,),
}
NOUNS = {
    Kind.NUMBER: "a number",
    Kind.BOOLEAN: "true or false",
    Kind.TIME: "a date",
    Kind.CLOCK: "a time such as 13:45:00",
}


def decide_kind(name: str, found: Tally, hint: Hint, place_of: Callable[[int], str]) -> Kind:
    if hint is Hint.TEXT:
        return Kind.TEXT
    if hint is Hint.CATEGORY:
        return Kind.NUMBER if set(found.counts) == {CellPattern.NUMBER} else Kind.TEXT
    if pure := found.pure_kind(ACCEPTED[hint]):
        return pure
    if hint is not Hint.NONE:
        meant = max(ACCEPTED[hint], key=lambda kind: found.count(PURE_KINDS[kind]))
    elif (meant := found.meant_kind()) is Kind.TEXT:
        return Kind.TEXT
    row, cell, look = found.first(found.others(PURE_KINDS[meant]))
    other = "; if the column holds names, list it in --categorical" * (hint is Hint.NONE)
    raise DataError(
        f"{place_of(row)}: column {name!r} has {cell[:80]!r}, "
        f"which {_complaint(cell[:80], look, meant)}{other}"
    )


def _complaint(cell: str, look: CellPattern, meant: Kind) -> str:
    if meant is Kind.TIME and look is CellPattern.ODD_TIME:
        return "is not a date in a known form; give its form, as in --date-format %d/%m/%Y"
    if meant in (Kind.TIME, Kind.CLOCK) and look in (*NUMBERS, CellPattern.ODD_NUMBER):
        form = ", or give its form, as in --date-format %Y%m%d" * (meant is Kind.TIME)
        return (
            f"is a number and not {NOUNS[meant]}; if it is a spreadsheet's serial number, "
            f"format the column there and save it again{form}"
        )
    if look is CellPattern.ODD_NUMBER and re.fullmatch(
        CellPattern.NUMBER.value, cell, re.IGNORECASE
    ):
        return "has a decimal point; write all numbers alike, or leave out --decimal-comma"
    if look is CellPattern.ODD_NUMBER:
        comma = "use --decimal-comma if that is one, or " * ("," in cell)
        return f"is not a plain number; {comma}remove its signs and separators"
    if look in (CellPattern.TIME, CellPattern.ODD_TIME, CellPattern.CLOCK):
        return f"is a date or a time, where {NOUNS[meant]} is needed"
    return f"is not {NOUNS[meant]}; correct it, or use --missing {cell!r} if it means missing"


def first_measure(found: Tally) -> tuple[int, str] | None:
    """The row and text of a number with a unit, if most of a column's cells are such."""
    if found.count([CellPattern.MEASURE]) <= found.count(found.others([CellPattern.MEASURE])):
        return None
    return found.first([CellPattern.MEASURE])[:2]
