"""Joins a .cu file with its headers into the one text that is compiled and cached."""

import functools
import re
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np

from gpuhist_dist.backend import records

FOLDER = Path(records.__file__).with_name("kernels")
INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
C_TYPES = {
    "int32": "int", "int64": "i64", "uint8": "u8", "uint16": "u16", "uint32": "u32",
    "uint64": "u64", "float32": "float", "float64": "double",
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
        text = _records_header() if name == "records.cuh" else (FOLDER / name).read_text("utf-8")
        return INCLUDE.sub(lambda match: expand(match[1]), text)

    macros = "".join(f"#define {name} {value}\n" for name, value in defines)
    return macros + expand(str(kernel_files()[file]))


def _records_header() -> str:
    """The C form of records.py, so that the two back ends cannot disagree on a layout."""
    lines = ['#include "common/common.cuh"']
    struct_names = {}
    for name, value in vars(records).items():
        if isinstance(value, int) and name.isupper():
            lines.append(f"constexpr int {name} = {value};")
        elif isinstance(value, np.dtype):
            struct_names[value] = name
            fields = [f"{C_TYPES[value[field].name]} {field};" for field in value.names or ()]
            lines.append(f"struct {name} {{ {' '.join(fields)} }};")
        elif isinstance(value, type) and hasattr(value, "_fields"):
            fields = []
            for field, hint in get_type_hints(value, include_extras=True).items():
                element = None if hint is int else np.dtype(hint.__metadata__[0])
                if element is None:
                    fields.append(f"i64 {field};")
                else:
                    fields.append(f"{struct_names.get(element) or C_TYPES[element.name]}* {field};")
            lines.append(f"struct {name} {{ {' '.join(fields)} }};")
    return "\n".join(lines)
