"""The matrices that `train` and `predict` take, with XGBoost's arguments and methods."""

import os
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from gpuhist_dist.backend import gpu_problem, open_backend, to_host
from gpuhist_dist.collective.group import SingleRank
from gpuhist_dist.data.arguments import shard_of
from gpuhist_dist.data.batch_cache import cache_on_disk
from gpuhist_dist.data.convert import queries
from gpuhist_dist.data.convert.arrays import as_array
from gpuhist_dist.data.convert.conform import conform
from gpuhist_dist.data.convert.schemas import renamed, retyped
from gpuhist_dist.data.convert.targets import FIELDS, read_feature_weights
from gpuhist_dist.data.fields import set_fields
from gpuhist_dist.data.iterator import ALL_FIELDS, DataIter
from gpuhist_dist.data.rows import count_present, group_queries, take_rows, to_scipy
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.errors import DataError, ParameterError
from gpuhist_dist.executor import LocalTaskRunner
from gpuhist_dist.model.schema import CategoryNames
from gpuhist_dist.monitor import current_monitor
from gpuhist_dist.params import Params, ParamsLike, parse_params
from gpuhist_dist.threads import thread_limit

if TYPE_CHECKING:
    import scipy.sparse

    from gpuhist_dist.data.files.training_files import FileData, TrainingFiles

__all__ = ["DMatrix", "DataIter", "ExtMemQuantileDMatrix", "QuantileDMatrix"]

Names = Iterable[str] | None


class DMatrix:
    """A copy of some rows, with their labels and weights. Device data stays on the device.

    `data` is an array, a sparse matrix, a frame, a `DataIter`, or `"FILE?format=libsvm"`.
    """

    _shard: Shard
    _reads_iterator = False
    _files: "TrainingFiles | None" = None

    def __init__(
        self,
        data: Any,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Names = None,
        feature_types: Names = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        data_split_mode: int = 0,
    ) -> None:
        fields = _fields(locals())
        with thread_limit(nthread):
            self._shard = shard_of(data, fields, None, missing, enable_categorical, copy=True)
        self._reads_iterator = isinstance(data, DataIter)

    @classmethod
    def from_files(
        cls,
        path: str | os.PathLike[str],
        label: Any = None,
        *,
        ref: "DMatrix | None" = None,
        params: ParamsLike = None,
        **fields: Any,
    ) -> Self:
        """Read a file, folder, glob or URL as `gpuhist train` does, on all cores.

        Args:
            label: A column's name or position, or a list of them.
            ref: The training matrix, for an evaluation set. If it was read from files too, this
                one has its keywords, column types and classes.
            params: Those of training. Rows go straight to their `device`. With an `objective`,
                classes such as -1 and 1 are numbered from 0; words always are.
            fields: A job's `weight`, `query`, `ignore`, `categorical`, `drop_unlabelled`, `format`,
                `header`, `delimiter`, `encoding`, `decimal_comma`, `date_format` and `missing`.
        """
        from gpuhist_dist.data.files.training_files import read_matrix

        _check_ref(ref)
        runner, like = LocalTaskRunner(current_monitor.get()), ref._files if ref else None
        with thread_limit(parse_params(params).nthread):
            return cls._of_files(
                read_matrix(runner, path, {"label": label, **fields}, params, like)
            )

    @classmethod
    def _of_files(cls, data: "FileData") -> Self:
        matrix = cls._wrap(data.rows.shard(data.caches[0]))
        matrix._files = data.files
        return matrix

    @classmethod
    def _wrap(cls, shard: Shard) -> Self:
        matrix = cls.__new__(cls)
        matrix._shard = shard
        return matrix

    def _by_query(self) -> "DMatrix":
        """A matrix in which each query's rows are adjacent: this one, if they are."""
        shard = group_queries(self._shard)
        return self if shard is self._shard else DMatrix._wrap(shard)

    def _cache_batches(self) -> None:
        """Call before reading the rows in every round, which must not run a user's iterator."""
        if self._reads_iterator:
            self._shard.batches, self._reads_iterator = cache_on_disk(self._shard), False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.num_row():,} rows and {self.num_col():,} columns>"

    def __reduce__(self) -> Any:
        raise TypeError(f"a {type(self).__name__} cannot be pickled; send the data that made it")

    def num_row(self) -> int:
        return self._shard.n_rows

    def num_col(self) -> int:
        return self._shard.schema.n_features

    def num_nonmissing(self) -> int:
        return count_present(self._shard)

    def get_data(self) -> "scipy.sparse.csr_matrix":
        """The values that are not missing. A quantised matrix gives one value for each bin."""
        return to_scipy(self._shard)

    def get_categories(self, export_to_arrow: bool = False) -> CategoryNames:
        """A dict of the names of each categorical column's codes. It always has `to_arrow`."""
        return self._shard.schema.categories_by_name()

    def get_quantile_cut(self) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """Offsets into a list of edges. A column has each bin's lower edge, and then infinity."""
        cuts = self._shard.binned.cuts if self._shard.binned else self._shard.approx_cuts
        if cuts is None:
            raise DataError("the matrix has no bins until it is trained on")
        columns = [
            np.append(cuts.edges[start : start + count], np.float32(np.inf))
            for start, count in zip(cuts.starts, cuts.counts, strict=True)
        ]
        return np.cumsum([0, *map(len, columns)], dtype=np.uint64), np.concatenate(columns)

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        """Write a file that `DMatrix(fname)` reads. XGBoost cannot read it, nor we XGBoost's."""
        from gpuhist_dist.data.saved import save_shard

        save_shard(self._shard, fname)

    def slice(self, rindex: Any, allow_groups: bool = False) -> "DMatrix":
        """A new matrix of these rows. Their queries go with them."""
        rows = to_host(as_array(rindex, "rindex"))
        whole = rows.dtype.kind in "iu" or (rows.dtype.kind == "f" and (rows == rows.round()).all())
        if rows.ndim != 1 or (len(rows) and not whole):
            raise DataError("rindex must be a list of row numbers")
        if len(outside := rows[(rows < 0) | (rows >= self.num_row())]):
            raise DataError(f"there is no row {outside[0]} among {self.num_row():,} rows")
        return DMatrix._wrap(take_rows(self._shard, rows.astype(np.int64, copy=False)))

    @property
    def feature_names(self) -> list[str] | None:
        names = self._shard.schema.names
        return None if names is None else list(names)

    @feature_names.setter
    def feature_names(self, names: Names) -> None:
        self._shard.schema = renamed(self._shard.schema, names)

    @property
    def feature_types(self) -> list[str] | None:
        types = self._shard.schema.shown_types
        return None if types is None else list(types)

    @feature_types.setter
    def feature_types(self, types: Names) -> None:
        old, new = self._shard.schema, retyped(self._shard.schema, types)
        if any(old.is_categorical(f) != new.is_categorical(f) for f in range(old.n_features)):
            self._drop_bins()
        self._shard.schema = new

    def _drop_bins(self) -> None:
        self._shard.binned = self._shard.approx_cuts = None

    def set_info(
        self,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Names = None,
        feature_types: Names = None,
        feature_weights: Any = None,
    ) -> None:
        """Replace the fields that are not None. An empty one clears its field."""
        shard = self._shard
        weights = shard.targets.weight
        set_fields(shard, _fields(locals()))
        if shard.targets.weight is not weights and not isinstance(self, QuantileDMatrix):
            self._drop_bins()  # weights move the cuts
        if feature_names is not None:
            self.feature_names = feature_names
        if feature_types is not None:
            self.feature_types = feature_types
        if feature_weights is not None:
            shard.feature_weights = read_feature_weights(
                feature_weights, self.num_col(), self.feature_names
            )

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        """One weight for each row, or for each query."""
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        """The number of rows in each query."""
        self.set_info(group=group)

    def set_float_info(self, field: str, data: Any) -> None:
        self.set_info(**{_known(field, (*FIELDS, "group", "feature_weights")): data})

    set_uint_info = set_float_info_npy2d = set_float_info

    def get_float_info(self, field: str) -> NDArray[Any]:
        """A copy on the host, which is empty if the field is not set."""
        if _known(field, (*FIELDS, "group_ptr", "feature_weights")) == "feature_weights":
            return np.array(self._shard.feature_weights or (), np.float32)
        if field == "group_ptr":
            qid = self._shard.targets.qid
            return np.empty(0, np.int64) if qid is None else queries.run_starts(qid)
        values = getattr(self._shard.targets, field)
        if field == "weight" and values is None:
            values = self._shard.query_weights
        if values is None:
            return np.empty(0, np.float32)
        values = np.array(to_host(values))
        return values[:, 0] if values.shape[1:] == (1,) else values

    get_uint_info = get_float_info

    def get_label(self) -> NDArray[np.float32]:
        return self.get_float_info("label")

    def get_weight(self) -> NDArray[np.float32]:
        return self.get_float_info("weight")

    def get_base_margin(self) -> NDArray[np.float32]:
        return self.get_float_info("base_margin")

    def get_group(self) -> NDArray[np.int64]:
        return np.diff(self.get_uint_info("group_ptr"))


def _fields(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of a call's arguments that describe the rows or the columns."""
    if arguments.get("data_split_mode"):
        raise ParameterError("pass whole rows here, and data_split_mode='col' to train")
    return {name: arguments.get(name) for name in ALL_FIELDS}


def _check_ref(ref: Any) -> None:
    if ref is not None and not isinstance(ref, DMatrix):
        raise DataError(f"ref must be the training matrix, not {type(ref).__name__}")


def _known(field: str, fields: tuple[str, ...]) -> str:
    if field not in fields:
        raise DataError(f"there is no field {field!r}; use one of {', '.join(fields)}")
    return field


class QuantileDMatrix(DMatrix):
    """Rows binned at once, on the GPU if there is one. Only the bins are kept.

    `max_bin` must be the one of training. Give an evaluation set the training set as `ref`.
    """

    ref: "weakref.ref[DMatrix] | None" = None

    def __init__(
        self,
        data: Any,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Names = None,
        feature_types: Names = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        data_split_mode: int = 0,
    ) -> None:
        fields = _fields(locals())
        _check_ref(ref)
        if max_bin is None and isinstance(ref, QuantileDMatrix):
            max_bin = ref._params.max_bin
        self._params: Params = parse_params(
            {"max_bin": max_bin, "nthread": nthread, "external_memory": self._pages_in(data)}
        )
        schema = None if ref is None else ref._shard.schema
        with thread_limit(nthread):
            self._shard = shard_of(data, fields, schema, missing, enable_categorical, copy=False)
        self._bin_like(ref)

    def _bin_like(self, ref: DMatrix | None) -> None:
        self.ref = None if ref is None else weakref.ref(ref)
        # The cuts depend on the order of the rows, so they are found in the order of training.
        source = ref if isinstance(ref, QuantileDMatrix) else DMatrix._by_query(ref or self)
        self._quantise(self._shard, None if source is self else source._shard)

    @classmethod
    def from_files(
        cls,
        path: str | os.PathLike[str],
        label: Any = None,
        *,
        ref: DMatrix | None = None,
        params: ParamsLike = None,
        max_bin: int | None = None,
        **fields: Any,
    ) -> Self:
        """As `DMatrix.from_files`. The bins follow `params`, in which `max_bin` may be given."""
        if isinstance(ref, QuantileDMatrix):
            params = ref._params if params is None else params
            max_bin = ref._params.max_bin if max_bin is None else max_bin
        parsed = parse_params(params)
        parsed = parsed if max_bin is None else parsed.updated({"max_bin": max_bin})
        matrix = super().from_files(path, label, ref=ref, params=parsed, **fields)
        if ref is not None:
            matrix._shard = conform(matrix._shard, ref._shard.schema)
        matrix._params = parsed
        matrix._bin_like(ref)
        return matrix

    def _pages_in(self, data: Any) -> str:
        return "auto"

    def _quantise(self, shard: Shard, cuts_from: Shard | None) -> None:
        from gpuhist_dist.data.binning.binned import quantise

        params = self._params
        with thread_limit(params.nthread), open_backend(params.device, params.nthread) as backend:
            cuts = None
            if cuts_from is not None:  # its pages stay where they are
                anywhere = params.updated({"external_memory": "auto"})
                cuts = quantise(cuts_from, anywhere, backend, SingleRank()).cuts
            quantise(shard, params, backend, SingleRank(), cuts=cuts, release_raw=True)

    def _by_query(self) -> DMatrix:
        grouped = super()._by_query()
        if grouped is not self:
            self._quantise(grouped._shard, self._shard)
        return grouped

    def _drop_bins(self) -> None:
        raise DataError("the columns are binned already: give feature_types to the constructor")


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """A `QuantileDMatrix` whose pages of bins live in pinned host memory or on disk."""

    def __init__(
        self,
        data: DataIter,
        missing: float | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
    ) -> None:
        if not isinstance(data, DataIter):
            raise DataError(f"ExtMemQuantileDMatrix takes a DataIter, not {type(data).__name__}")
        super().__init__(
            data,
            missing=missing,
            nthread=nthread,
            max_bin=max_bin,
            ref=ref,
            enable_categorical=enable_categorical,
        )

    def _pages_in(self, data: Any) -> str:
        return "host" if getattr(data, "on_host", True) and not gpu_problem() else "disk"
