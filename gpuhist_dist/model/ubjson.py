"""UBJSON as XGBoost uses it: 64-bit lengths, and typed arrays that keep their exact type."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuhist_dist.errors import ModelError

NUMBERS = {
    marker.encode(): np.dtype(f">{code}")
    for marker, code in zip("iUIlLdD", ["i1", "u1", "i2", "i4", "i8", "f4", "f8"], strict=True)
}
MARKERS = {dtype.name: marker for marker, dtype in NUMBERS.items()}
INTEGER_BYTES = {b"i": 1, b"U": 1, b"I": 2, b"l": 4, b"L": 8}
CONSTANTS = {b"Z": None, b"T": True, b"F": False}
MAX_NESTING = 32


def encode(document: Any) -> bytes:
    return b"".join(_encoded(document))


def decode(raw: bytes) -> Any:
    reader = _Reader(raw)
    document = reader.value(0)
    if reader.position < len(raw):
        raise ModelError(f"it goes on after its end, at byte {reader.position}")
    return document


def _encoded(value: Any) -> Iterator[bytes]:
    if isinstance(value, dict):
        yield b"{"
        for key in sorted(value):
            yield _string(key)
            yield from _encoded(value[key])
        yield b"}"
    elif isinstance(value, np.ndarray):
        marker = MARKERS[value.dtype.name]
        yield b"[$" + marker + b"#" + _integer(len(value))
        yield value.astype(NUMBERS[marker]).tobytes()
    elif isinstance(value, np.float32):
        yield b"d" + np.array(value, NUMBERS[b"d"]).tobytes()
    elif isinstance(value, list):
        yield b"[#" + _integer(len(value))
        for item in value:
            yield from _encoded(item)
    else:
        yield b"S" + _string(value) if isinstance(value, str) else _integer(value)


def _integer(value: int) -> bytes:
    return b"L" + int(value).to_bytes(8, "big", signed=True)


def _string(text: str) -> bytes:
    encoded = text.encode()
    return _integer(len(encoded)) + encoded


class _Reader:
    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self.position = 0

    def value(self, nesting: int) -> Any:
        if nesting > MAX_NESTING:
            raise ModelError("it is too deeply nested")
        marker = self._take(1)
        if marker == b"{":
            return {self._string(): self.value(nesting + 1) for _ in self._items(b"}")}
        if marker == b"[":
            if self._skip(b"$"):
                return self._typed_array()
            return [self.value(nesting + 1) for _ in self._items(b"]")]
        if marker == b"S":
            return self._string()
        if marker in NUMBERS:
            return self._numbers(marker, 1)[0].item()
        if marker in CONSTANTS:
            return CONSTANTS[marker]
        raise self._invalid()

    def _items(self, closing: bytes) -> Iterator[int]:
        if self._skip(b"#"):
            yield from range(self._length())
        else:
            while not self._skip(closing):
                yield 0

    def _typed_array(self) -> Any:
        marker = self._take(1)
        if marker not in NUMBERS or self._take(1) != b"#":
            raise self._invalid()
        return self._numbers(marker, self._length())

    def _numbers(self, marker: bytes, count: int) -> Any:
        return np.frombuffer(self._take(count * NUMBERS[marker].itemsize), NUMBERS[marker])

    def _string(self) -> str:
        try:
            return self._take(self._length()).decode()
        except UnicodeDecodeError:
            raise self._invalid() from None

    def _length(self) -> int:
        size = INTEGER_BYTES.get(self._take(1))
        if size is None:
            raise self._invalid()
        return int.from_bytes(self._take(size), "big")

    def _skip(self, marker: bytes) -> bool:
        found = self.raw.startswith(marker, self.position)
        self.position += found
        return found

    def _take(self, count: int) -> bytes:
        begin, self.position = self.position, self.position + count
        if self.position > len(self.raw):
            raise ModelError(f"it is truncated: {count} more bytes should follow byte {begin}")
        return self.raw[begin : self.position]

    def _invalid(self) -> ModelError:
        return ModelError(f"it is not valid UBJSON, before byte {self.position}")
