"""Models to and from bytes and files."""

import contextlib
import os
import secrets
import shutil
from pathlib import Path

from gpuhist_dist.errors import ModelError, ParameterError, StorageError
from gpuhist_dist.model import json_text, ubjson
from gpuhist_dist.model.ensemble import Ensemble
from gpuhist_dist.model.ensemble_format import read_ensemble, write_ensemble

PathLike = str | os.PathLike[str]

MAX_MODEL_BYTES = 2**32
ENCODERS = {"json": json_text.encode, "ubj": ubjson.encode}
UBJSON_OPENINGS = tuple(b"{" + marker for marker in (*ubjson.INTEGER_BYTES, b"#"))
OTHER_FORMATS = {
    (b"\x1f\x8b", b"PK\x03\x04"): "it is compressed; unpack it first",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "it is a pickle; open it with pickle.load if you trust it, and call save_model"
    ),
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
        with Path(path).expanduser().open("rb") as file:
            _check_size(os.fstat(file.fileno()).st_size)
            raw = file.read()
    except (OSError, ModelError) as error:
        reason = getattr(error, "strerror", error)
        raise ModelError(f"cannot load {os.fspath(path)}: {reason}") from None
    return from_bytes(raw, os.fspath(path))


def write_atomically(path: PathLike, content: bytes) -> None:
    """Whatever happens, the path holds either what it held before or all of `content`."""
    target = Path(path).expanduser().resolve()
    draft = target.parent / f".gpuhist-{secrets.token_hex(8)}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise StorageError(f"cannot write {os.fspath(path)}: it is not a regular file")
        with draft.open("xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise StorageError(f"cannot write {os.fspath(path)}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _check_size(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise ModelError(f"its {size:,} bytes are over the limit of {MAX_MODEL_BYTES:,}")


def _decode(raw: bytes) -> object:
    if not raw:
        raise ModelError("it is empty")
    if raw.startswith(UBJSON_OPENINGS):
        return ubjson.decode(raw)
    for openings, problem in OTHER_FORMATS.items():
        if raw.startswith(openings):
            raise ModelError(problem)
    return json_text.decode(raw)
