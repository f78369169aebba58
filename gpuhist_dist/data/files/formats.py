"""Which reader a file needs."""

import dataclasses

from gpuhist_dist.data.files.compression import PARQUET_MAGIC
from gpuhist_dist.data.files.data_file import DataFile
from gpuhist_dist.data.files.delimited import plan_delimited
from gpuhist_dist.data.files.libsvm import looks_like_libsvm, plan_libsvm
from gpuhist_dist.data.files.lines import first_lines
from gpuhist_dist.data.files.parquet import plan_parquet
from gpuhist_dist.data.files.plan import FilePlan, Format, ReadOptions
from gpuhist_dist.errors import DataError

SUFFIXES: dict[str, Format] = {
    ".parquet": "parquet",
    ".csv": "csv",
    ".tsv": "csv",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
}


def plan_file(file: DataFile, options: ReadOptions) -> FilePlan:
    """By the options, else by the file's extension, else by its first bytes."""
    form = options.format or SUFFIXES.get(file.suffix)
    if form is None:
        with file.open_stored() as stream:
            form = "parquet" if stream.read(4) == PARQUET_MAGIC else None
    if form == "parquet":
        plan = plan_parquet(file, options)
    else:
        lines = first_lines(file, options.encoding)
        if form == "libsvm" or (form is None and looks_like_libsvm(lines)):
            return plan_libsvm(file, lines, options)
        plan = plan_delimited(file, lines, options)
    keys = {name: value for name, value in file.keys if name not in plan.columns}
    for name, value in file.keys:
        if keys.get(name, value) != value:
            raise DataError(f"the folders of {file.path} give column {name!r} two values")
    return dataclasses.replace(plan, columns=(*plan.columns, *keys), keys=keys)
