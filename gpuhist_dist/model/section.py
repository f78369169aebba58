"""Typed and checked access to a decoded model file, which may be damaged."""

import array
import json
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.errors import ModelError

INT32_MAX = 2**31 - 1


class Section:
    """A JSON object of the file. Each accessor returns its type, or raises with the key's path."""

    def __init__(self, fields: Any, path: str = "") -> None:
        if not isinstance(fields, dict):
            raise ModelError(f"{path or 'it'} should be an object, not {reprlib.repr(fields)}")
        self.fields = fields
        self.path = path

    def __contains__(self, key: str) -> bool:
        return key in self.fields

    def __getitem__(self, key: str) -> "Section":
        return Section(self._get(key), self._name(key))

    def error(self, key: str, problem: str) -> ModelError:
        return ModelError(f"{self._name(key)} {problem}")

    def sections(self, key: str) -> list["Section"]:
        return [Section(item, f"{self._name(key)}[{i}]") for i, item in enumerate(self._list(key))]

    def text(self, key: str) -> str:
        return self._text(key, self._get(key))

    def texts(self, key: str) -> tuple[str, ...]:
        return tuple(self._text(key, item) for item in self._list(key)) if key in self else ()

    def count(self, key: str, low: int, high: int, default: int | None = None) -> int:
        """A whole number, which XGBoost mostly stores as text."""
        value = self._get(key) if default is None else self.fields.get(key, default)
        if isinstance(value, str) and value.isdecimal() and len(value) < 20:
            value = int(value)
        if not isinstance(value, int) or not low <= value <= high:
            raise self.error(key, f"is {reprlib.repr(value)}, but should be from {low} to {high}")
        return int(value)

    def numbers_in_text(self, key: str) -> tuple[float, ...]:
        """The finite numbers of a text such as "0.5", "[1E-1,5E-1]" or "(0.1, 0.5)"."""
        text = self.text(key)
        try:
            values = np.array(array.array("d", json.loads(f"[{text.strip('[]() ,')}]")))
        except (ValueError, TypeError, OverflowError, RecursionError):
            values = np.empty(0)
        if not len(values) or not (np.abs(values) <= np.finfo(np.float32).max * 1.0).all():
            raise self.error(key, f"should hold finite numbers, not {reprlib.repr(text)}")
        return tuple(values.tolist())

    def integers(self, key: str, length: int | None = None) -> NDArray[np.int64]:
        return self._array(key, length, "q", "whole numbers")

    def floats(self, key: str, length: int | None = None) -> NDArray[np.float32]:
        with np.errstate(all="ignore"):
            return self._array(key, length, "d", "numbers").astype(np.float32)

    def check_range(self, key: str, values: NDArray[Any], low: int, high: int) -> None:
        if len(values) and (values.min() < low or values.max() > high):
            outside = values[(values < low) | (values > high)][0]
            raise self.error(key, f"holds {outside}, which is out of the range {low} to {high}")

    def _array(self, key: str, length: int | None, code: str, kind: str) -> NDArray[Any]:
        items = self._get(key)
        try:
            # Unlike NumPy, array.array converts no text and follows no nested list.
            typed = items if isinstance(items, np.ndarray) else array.array(code, self._list(key))
            values = np.asarray(typed).astype(code, casting="safe")
        except (TypeError, OverflowError):
            raise self.error(key, f"should be a list of {kind}") from None
        if length is not None and len(values) != length:
            raise self.error(key, f"has {len(values)} entries, but should have {length}")
        return values

    def _list(self, key: str) -> list[Any]:
        items = self._get(key)
        if not isinstance(items, list):
            raise self.error(key, f"should be a list, not {reprlib.repr(items)}")
        return items

    def _text(self, key: str, value: Any) -> str:
        try:
            return str.encode(value).decode()  # JSON can spell surrogates, which are not text
        except (TypeError, UnicodeEncodeError):
            raise self.error(key, f"should hold text, not {reprlib.repr(value)}") from None

    def _get(self, key: str) -> Any:
        if key not in self.fields:
            raise self.error(key, "is missing")
        return self.fields[key]

    def _name(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key
