"""JSON in the dialect that XGBoost reads: raw UTF-8, and floats that never look like integers."""

import json
from typing import Any

import numpy as np

from gpuhist_dist.errors import ModelError

# XGBoost refuses \b and \f, which json.dumps would write.
ESCAPES = {code: f"\\u{code:04x}" for code in range(32)} | str.maketrans(
    {"\n": "\\n", "\r": "\\r", "\t": "\\t", '"': '\\"', "\\": "\\\\"}
)
NOT_FINITE = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}


def encode(document: Any) -> bytes:
    return _text(document).encode()


def decode(raw: bytes | str) -> Any:
    try:
        return json.loads(raw)
    except RecursionError:
        raise ModelError("it is too deeply nested") from None
    except ValueError as error:
        raise ModelError(f"it is truncated or is not valid JSON ({error})") from None


def float_text(value: float) -> str:
    """Nine digits give the same float32 back, also to a reader that goes through float64."""
    text = f"{value:.9g}"
    return text if "." in text or "e" in text else NOT_FINITE.get(text, f"{text}e0")


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_text(key)}:{_text(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, np.ndarray):
        return f"[{','.join(map(float_text if value.dtype.kind == 'f' else str, value.tolist()))}]"
    if isinstance(value, np.float32):
        return float_text(float(value))
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return f'"{value.translate(ESCAPES)}"' if isinstance(value, str) else str(value)
