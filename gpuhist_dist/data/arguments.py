"""From whatever a matrix's constructor was given to a shard."""

import os
from typing import Any

from gpuhist_dist.data.convert.conform import check_name_order, conform
from gpuhist_dist.data.convert.schemas import infer_schema, with_names_and_types
from gpuhist_dist.data.convert.tables import as_frame
from gpuhist_dist.data.convert.targets import read_feature_weights
from gpuhist_dist.data.convert.to_shard import make_shard
from gpuhist_dist.data.fields import set_fields
from gpuhist_dist.data.iterator import COLUMN_FIELDS, DataIter, iterator_shard, parts_of
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DataError
from gpuhist_dist.model.schema import Schema


def shard_of(
    data: Any,
    fields: dict[str, Any],
    schema: Schema | None,
    missing: float | None,
    enable_categorical: bool,
    copy: bool,
) -> Shard:
    """The rows, encoded in `schema`, or in their own if that is None."""
    fields = {name: value for name, value in fields.items() if value is not None}
    if isinstance(data, DataIter):
        return _from_iterator(data, fields, schema, missing, enable_categorical)
    if isinstance(data, str | os.PathLike):
        if "?" not in os.fspath(data):
            saved = _from_saved_file(data, fields)
            return conform(saved, schema) if schema else saved
        from gpuhist_dist.data.files.uri import read_uri

        fields = read_uri(os.fspath(data)) | fields
        data = fields.pop("data")
    frame = as_frame(data)
    data = frame or data
    names, types = fields.get("feature_names"), fields.get("feature_types")
    if schema:
        check_name_order(names, schema)
    own = schema or infer_schema(
        data, feature_names=names, feature_types=types, enable_categorical=enable_categorical
    )
    shard = make_shard(
        [{"data": data}],
        own,
        missing=missing,
        feature_weights=fields.get("feature_weights"),
        by_name=names is None,
        copy=copy,
    )
    set_fields(shard, {"data": data, **fields})
    if schema is None and own.categories and frame:
        with frame.on_its_stream():
            shard.dtype_codes = frame.dtype_codes(own)
    return shard


def _from_iterator(
    data: DataIter,
    fields: dict[str, Any],
    schema: Schema | None,
    missing: float | None,
    enable_categorical: bool,
) -> Shard:
    if misplaced := fields.keys() - COLUMN_FIELDS:
        raise DataError(f"with a DataIter, pass {min(misplaced)} to input_data with each batch")
    shard = iterator_shard(
        lambda: (fields | part for part in parts_of(data)), schema, missing, enable_categorical
    )
    if prefix := getattr(data, "cache_prefix", None):
        shard.page_folder = os.path.dirname(prefix) or "."  # noqa: PTH120  (Path drops a last /)
    return shard


def _from_saved_file(path: str | os.PathLike[str], fields: dict[str, Any]) -> Shard:
    from gpuhist_dist.data.saved import load_shard

    shard = load_shard(path)
    set_fields(shard, fields)
    shard.schema = with_names_and_types(
        shard.schema, fields.get("feature_names"), fields.get("feature_types")
    )
    weights = fields.get("feature_weights", shard.feature_weights)
    shard.feature_weights = read_feature_weights(
        weights, shard.schema.n_features, shard.schema.names
    )
    return shard
