import numpy as np
import pandas as pd
import pytest

from gpuhist_dist.data.convert import frames
from gpuhist_dist.data.convert.schemas import infer_schema
from gpuhist_dist.data.convert.to_shard import make_shard

FRAME = pd.DataFrame(
    {
        "text": ["a", None, "b"],
        "float32": np.float32([1.5, np.nan, 7]),
        "beyond float32": [1e300, 7.0, -0.0],
        "rounds twice through float64": [2**60 + 2**36 + 1, 7, -1],
        "flag": [True, False, True],
        "nullable": pd.array([1, None, 7], "Int64"),
        "date": pd.to_datetime(["2020-01-01", None, "2021-01-01"]),
        "codes": pd.Categorical([7, 3, 7]),
    }
)


@pytest.mark.filterwarnings("ignore:.*too large for float32")
@pytest.mark.parametrize("missing", [None, 7])
@pytest.mark.parametrize("columns", [slice(None), slice(1, 5), slice(1, 2), slice(5, None)])
def test_a_small_frame_is_read_like_a_large_one(monkeypatch, columns, missing):
    schema = infer_schema(FRAME.iloc[:, columns])
    given = FRAME.astype({"codes": int}).iloc[:, ::-1], FRAME.iloc[:, columns]

    def read():
        shard = make_shard([{"data": frame} for frame in given], schema, missing=missing)
        return [batch.tobytes() for batch in shard.converted_batches()]

    small = read()
    monkeypatch.setattr(frames, "MAX_ROWS_READ_AT_ONCE", 0)
    assert small == read()
