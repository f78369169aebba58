"""pandas' Period, which Parquet holds as a count of months, quarters or the like."""

import json

import numpy as np
import pyarrow as pa

PERIOD = "pandas.period"


def ordinals(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([getattr(one, "storage", one) for one in cells.chunks], pa.int64())


def period_frequency(field: pa.Field) -> str | None:
    """Arrow knows pandas' type only if pandas has registered it, and else keeps it as metadata."""
    if getattr(field.type, "extension_name", None) == PERIOD:
        return field.type.freq
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") == PERIOD.encode():
        return json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    return None


def period_starts(cells: pa.ChunkedArray, frequency: str) -> pa.ChunkedArray:
    import pandas as pd

    numbers = ordinals(cells).fill_null(np.iinfo(np.int64).min).to_numpy()  # which is NaT
    starts = pd.PeriodIndex.from_ordinals(numbers, freq=frequency).to_timestamp().to_numpy()
    return pa.chunked_array([pa.array(starts, mask=np.isnat(starts))])
