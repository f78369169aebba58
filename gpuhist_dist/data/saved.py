"""The file of `DMatrix.save_binary`: a NumPy archive of the rows, their targets and the schema."""

import io
import json
import zipfile
from typing import Any

import numpy as np

from gpuhist_dist.backend import to_host
from gpuhist_dist.data.convert.arrays import concatenate
from gpuhist_dist.data.convert.schemas import infer_schema, with_names_and_types
from gpuhist_dist.data.convert.targets import FIELDS
from gpuhist_dist.data.convert.to_shard import make_shard
from gpuhist_dist.data.rows import to_scipy
from gpuhist_dist.data.shard import Shard, check_weights
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema
from gpuhist_dist.storage import PathLike, open_to_read, reason, write_atomically

VERSION = 1


def save_shard(shard: Shard, path: PathLike) -> None:
    check_weights(shard)
    schema = shard.schema
    header = {
        "version": VERSION,
        "shape": [shard.n_rows, schema.n_features],
        "names": schema.names,
        "types": schema.types,
        "categories": list(schema.categories.items()),
        "integer_types": list(schema.integer_types.items()),
        "times": list(schema.times.items()),
        "whole_kinds": list(schema.whole_kinds.items()),
        "dtype_codes": list(shard.dtype_codes.items()),
        "feature_weights": shard.feature_weights,
    }
    given = {name: getattr(shard.targets, name) for name in FIELDS}
    arrays: dict[str, Any] = {name: to_host(one) for name, one in given.items() if one is not None}
    if shard.sparse:
        rows = to_scipy(shard)
        arrays |= {"values": rows.data, "features": rows.indices, "row_start": rows.indptr}
    else:
        none = np.empty((0, schema.n_features), np.float32)
        arrays["rows"] = concatenate([*map(to_host, shard.batches())] or [none])
    content = io.BytesIO()
    np.savez(content, gpuhist=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    write_atomically(path, content.getvalue())


def load_shard(path: PathLike) -> Shard:
    try:
        with open_to_read(path) as file, np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(archive["gpuhist"].tobytes())
            if header["version"] <= VERSION:
                return _shard(header, dict(archive))
    except OSError as error:
        raise DataError(f"cannot read {path}: {reason(error)}") from None
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
        raise DataError(
            f"{path} is not an intact file of our save_binary; name a text file as "
            "'FILE?format=libsvm' or 'FILE?format=csv&label_column=0'"
        ) from None
    raise DataError(
        f"{path} has format version {header['version']}, and this release reads up to {VERSION}; "
        "upgrade gpuhist_dist"
    )


def _shard(header: dict[str, Any], arrays: dict[str, Any]) -> Shard:
    data = arrays.get("rows")
    if data is None:
        import scipy.sparse

        stored = arrays["values"], arrays["features"], arrays["row_start"]
        data = scipy.sparse.csr_matrix(stored, tuple(header["shape"]))
    schema = Schema(
        infer_schema(data).n_features,
        categories={feature: tuple(names) for feature, names in header["categories"]},
        integer_types=dict(header["integer_types"]),
        times=dict(header["times"]),
    )
    schema = with_names_and_types(schema, header["names"], header["types"])
    schema.whole_kinds.update(header.get("whole_kinds", ()))
    parts, weights = [arrays | {"data": data}], header["feature_weights"]
    shard = make_shard(parts, Schema(schema.n_features), feature_weights=weights)
    shard.schema = schema  # set afterwards, or the stored codes would be warned of as bare ones
    shard.dtype_codes = {feature: tuple(codes) for feature, codes in header["dtype_codes"]}
    return shard
