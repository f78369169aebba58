"""Which kind of table an argument is: a frame, a sparse matrix or a dense one."""

import functools
from typing import TYPE_CHECKING, Any

from gpuhist_dist.data.convert.arrays import as_matrix
from gpuhist_dist.data.convert.sparse import is_sparse, sparse_shape

if TYPE_CHECKING:
    from gpuhist_dist.data.convert.frames import Frame

FRAME_LIBRARIES = {"polars", "pyarrow", "modin", "narwhals"}


def is_frame(data: Any) -> bool:
    """A frame or a single column. Asking does not import Narwhals and Arrow; a frame does."""
    kind: type = type(data)
    libraries = _libraries(kind)
    if (
        "pandas" in libraries or "cudf" in libraries
    ):  # whose indexes and extension arrays convert like lists
        return hasattr(data, "iloc")
    return bool(libraries & FRAME_LIBRARIES) or _is_wrapped(data)


@functools.lru_cache
def _libraries(kind: type) -> set[str]:
    return {base.__module__.partition(".")[0] for base in kind.__mro__}


def _is_wrapped(data: Any) -> bool:
    return type(data).__module__ == "gpuhist_dist.data.convert.frames"


def unwrapped(data: Any) -> Any:
    """The user's own object, if `as_frame` has wrapped it."""
    return data.native if _is_wrapped(data) else data


def as_frame(data: Any) -> "Frame | None":
    if not is_frame(data):
        return None
    from gpuhist_dist.data.convert.frames import Frame

    return data if isinstance(data, Frame) else Frame(data)


def table_shape(data: Any) -> tuple[int, int]:
    if is_sparse(data):
        return sparse_shape(data)
    frame = as_frame(data)
    return frame.shape if frame else as_matrix(data).shape
