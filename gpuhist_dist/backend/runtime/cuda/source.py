"""Joins a .cu file with its headers into the one text that is compiled and cached."""

import functools
import re
from pathlib import Path
from types import ModuleType
from typing import Any, get_type_hints

import numpy as np

from gpuhist_dist.backend import packed, pairing, records, refits, vectors

FOLDER = Path(records.__file__).with_name("kernels")
INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
GENERATED = {
    "records.cuh": records,
    "packed.cuh": packed,
    "pairing.cuh": pairing,
    "refits.cuh": refits,
    "vectors.cuh": vectors,
}
C_TYPES = {
    "int16": "short", "int32": "int", "int64": "i64", "uint8": "u8", "uint16": "u16",
    "uint32": "u32", "uint64": "u64", "float32": "float", "float64": "double",
}  # fmt: skip


@functools.cache
def kernel_files() -> dict[str, Path]:
    """The .cu files by their stems, which are unique across the subjects."""
    return {path.stem: path for path in sorted(FOLDER.glob("*/*.cu"))}


@functools.cache
def joined_source(file: str, defines: tuple[tuple[str, Any], ...] = ()) -> str:
    seen: set[str] = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = _header(GENERATED[name]) if name in GENERATED else (FOLDER / name).read_text("utf-8")
        return INCLUDE.sub(lambda match: expand(match[1]), text)

    macros = "".join(f"#define {name} {value}\n" for name, value in defines)
    return macros + expand(str(kernel_files()[file]))


def _header(module: ModuleType) -> str:
    """The module's constants and records in C, so that the back ends cannot disagree on a layout.

    In a named tuple, `n: int` becomes `i64 n;` and `x: Annotated[Array, float32]` becomes
    `float* x;`. An element type that NumPy lacks is given by its C name, such as "float2".
    """
    lines = ['#include "common/common.cuh"']
    c_types: dict[Any, str] = {np.dtype(name).type: c_type for name, c_type in C_TYPES.items()}

    def declared(hint: Any) -> str:
        return "i64" if hint is int else c_types.get(element := hint.__metadata__[0], element) + "*"

    for name, value in vars(module).items():
        if isinstance(value, int) and name.isupper():
            lines.append(f"constexpr int {name} = {value};")
        elif isinstance(value, np.dtype):
            c_types[value] = name
            fields = [f"{C_TYPES[value[field].name]} {field};" for field in value.names or ()]
            lines.append(f"struct {name} {{ {' '.join(fields)} }};")
        elif isinstance(value, type) and hasattr(value, "_fields"):
            hints = get_type_hints(value, include_extras=True)
            fields = [f"{declared(hint)} {field};" for field, hint in hints.items()]
            lines.append(f"struct {name} {{ {' '.join(fields)} }};")
    return "\n".join(lines)
