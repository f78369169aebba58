"""Models to and from bytes and files."""

import os
from pathlib import Path

from gpuhist_dist.errors import ModelError, ParameterError
from gpuhist_dist.model import json_text, ubjson
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.ensemble_format import read_ensemble, write_ensemble
from gpuhist_dist.storage import PathLike, open_to_read, reason, write_atomically

MAX_MODEL_BYTES = 2**32
ENCODERS = {"json": json_text.encode, "ubj": ubjson.encode}
UBJSON_PREFIXES = tuple(b"{" + marker for marker in (*ubjson.INTEGER_BYTES, b"#"))
OTHER_FORMATS = {
    (b"\x1f\x8b", b"PK\x03\x04"): "it is compressed; unpack it first",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "it is a pickle; open it with pickle.load if you trust it, and call save_model"
    ),
    (b"\x08\x08\x12",): "it is in ONNX, which is only written; load the model's .json or .ubj file",
    (b"binf", b"bs64"): "it is in XGBoost's old binary format; save it from XGBoost as .json",
}


def to_bytes(ensemble: Ensemble, raw_format: str = "json", category_names: bool = True) -> bytes:
    if raw_format not in ENCODERS:
        raise ParameterError(f"raw_format={raw_format!r} should be 'json' or 'ubj'")
    return ENCODERS[raw_format](write_ensemble(ensemble, category_names))


def from_bytes(raw: bytes | bytearray | memoryview, origin: str = "the model") -> Ensemble:
    try:
        _check_size(len(raw))
        return read_ensemble(_decode(bytes(raw)))
    except ModelError as error:
        raise ModelError(f"cannot load {origin}: {error}") from None


def save(ensemble: Ensemble, path: PathLike, category_names: bool = True) -> None:
    """JSON for a name that ends in .json, and otherwise UBJSON, as XGBoost chooses."""
    raw_format = "json" if Path(path).suffix.lower() == ".json" else "ubj"
    write_atomically(path, to_bytes(ensemble, raw_format, category_names))


def load(path: PathLike) -> Ensemble:
    try:
        with open_to_read(path) as file:
            if file.seekable():  # a pipe is not
                _check_size(file.seek(0, os.SEEK_END))
                file.seek(0)
            raw = file.read()
    except (OSError, ModelError) as error:
        raise ModelError(f"cannot load {os.fspath(path)}: {reason(error)}") from None
    return from_bytes(raw, os.fspath(path))


def _check_size(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise ModelError(f"its {size:,} bytes are over the limit of {MAX_MODEL_BYTES:,}")


def _decode(raw: bytes) -> object:
    if not raw:
        raise ModelError("it is empty")
    if raw.startswith(UBJSON_PREFIXES):
        return ubjson.decode(raw)
    for prefixes, problem in OTHER_FORMATS.items():
        if raw.startswith(prefixes):
            raise ModelError(problem)
    return json_text.decode(raw)
