"""A model read from a path or an fsspec URL."""

from typing import Any

from gpuhist_dist.booster import Booster
from gpuhist_dist.data.files.locations import locate
from gpuhist_dist.errors import ModelError
from gpuhist_dist.model import files


def load_booster(location: str, params: dict[str, Any] | None = None) -> Booster:
    try:
        system, path = locate(location)
        with system.open(path, "rb") as file:
            raw = file.read(min(system.size(path), files.MAX_MODEL_BYTES + 1))
    except (OSError, ImportError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ModelError(f"cannot load {location}: {reason}") from None
    booster = Booster()
    booster._take(files.from_bytes(raw, location))
    booster.set_param(params or {})
    return booster
