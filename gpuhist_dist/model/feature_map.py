"""What dumps, tables and pictures call a model's features."""

import collections
from pathlib import Path

from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.storage import PathLike


class FeatureMap:
    """The model's own names and types, or those of a feature map: lines of `index name type`.

    `by_dtype` adds the kinds "int" and "bool" for such columns of a frame.
    """

    def __init__(self, schema: Schema, fmap: PathLike = "", by_dtype: bool = False) -> None:
        self._names = dict(enumerate(schema.names or ()))
        self._types = dict(enumerate(schema.types or ()))
        if by_dtype:
            kinds = schema.whole_kinds.items()
            self._types |= {feature: "bool" if kind == "i" else kind for feature, kind in kinds}
        if fmap:
            self._read_map(Path(fmap).expanduser())

    def name(self, feature: int) -> str:
        return self._names.get(feature, f"f{feature}")

    def kind(self, feature: int) -> str:
        return self._types.get(feature, "q")

    def _read_map(self, path: Path) -> None:
        for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
            if not (words := line.split()):
                continue
            if len(words) < 3 or not words[0].isdecimal():
                raise DataError(f"line {number} of {path} should be an index, a name and a type")
            self._names[int(words[0])] = " ".join(words[1:-1])
            self._types[int(words[0])] = words[-1]
        # Scores are listed by name, so one of two equal names would be lost.
        for name, count in collections.Counter(self._names.values()).most_common(1):
            if count > 1:
                raise DataError(f"with {path}, {count} features would be named {name!r}")


def escaped(text: str) -> str:
    """The text on one line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
