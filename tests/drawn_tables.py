"""Small random tables, in each of the forms in which users hold them."""

import csv
import dataclasses
import datetime
import decimal
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse

TRAINING_ROWS, ROWS = 48, 72
QUERY_ROWS = 4
TEXTS = [
    ["low", "mid", "high", "top", "Zero", "an other"],
    ["Zürich", "東京", 'say "hi"', "a,b", "é", "x/y=1"],
    ["007", "7", "07", "1.5", "8", "9"],  # in one order as text and as numbers
    ["1", "2", "3", "5", "8", "9"],
    ["EU", "NA", "AS", "None", "AF", "OC"],
    ["a", "", "b", "c", "d", "e"],
]
INTEGER_NAMES = [47, 10, 35, 20, 99, 61]  # sorted alike as text, since Polars has only that
ZONES = [None, "UTC", "Europe/Oslo", "Asia/Kolkata"]
UNITS = ["s", "ms", "us", "ns"]
KINDS = ["float", "integer", "large", "flag", "date", "time", "duration", "blank"]
NAMED_KINDS = ["text", "category"]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def shuffled(random, values):
    return [values[index] for index in random.permutation(len(values))]


@dataclasses.dataclass
class Column:
    name: str
    kind: str
    cells: list  # None for missing, and seconds for times
    known: list  # the sorted names in the training rows, if it holds names

    def numbers(self):
        """What a model sees, by the manual's rules."""
        cells = self.cells
        if self.kind in NAMED_KINDS:
            cells = [self.known.index(cell) if cell in self.known else None for cell in cells]
        return np.array([np.nan if cell is None else cell for cell in cells], np.float32)

    def arrow(self, random):
        cells, kind = self.cells, self.kind
        if kind == "blank":
            return pa.nulls(len(cells), pick(random, [pa.null(), pa.float64(), pa.string()]))
        if kind == "float":
            if random.random() < 0.2:
                exact = [cell if cell is None else decimal.Decimal(str(cell)) for cell in cells]
                return pa.array(exact, pa.decimal128(12, 3))
            return pa.array(cells, pick(random, ["float32", "float64"]))
        if kind == "integer":
            return pa.array(cells, pick(random, ["int8", "uint16", "int32", "uint64", "float64"]))
        if kind == "flag":
            return pa.array(cells, pa.bool_())
        if kind == "text":
            array = pa.array(cells, pick(random, [pa.string(), pa.large_string()]))
            return self._dictionary(random, array.type) if random.random() < 0.5 else array
        if kind == "category":
            return self._dictionary(random, pa.int64())
        whole = pa.array(cells, pa.int64())
        if kind == "large":
            return whole
        if kind == "duration":
            return whole.cast(pa.duration("s")).cast(pa.duration(pick(random, UNITS)))
        times = whole.cast(pa.timestamp("s"))
        if kind == "date" and random.random() < 0.5:
            return times.cast(pa.date32())
        return times.cast(pa.timestamp(pick(random, UNITS), pick(random, ZONES)))

    def _dictionary(self, random, kind):
        unused = ["unused", "Also unused"] if self.kind == "text" else [11, 98]
        names = sorted({*self.cells, *unused[: random.integers(3)]} - {None})
        names = shuffled(random, names)
        indices = pa.array([None if c is None else names.index(c) for c in self.cells], pa.int8())
        ordered = bool(random.integers(2))
        return pa.DictionaryArray.from_arrays(indices, pa.array(names, kind), ordered=ordered)

    def pandas(self, random):
        array, style = self.arrow(random), pick(random, ["numpy", "numpy", "nullable", "arrow"])
        if style == "arrow":
            return pd.Series(pd.arrays.ArrowExtensionArray(array))
        series = array.to_pandas()
        if self.kind == "flag" and array.null_count:  # Dask would turn objects into text
            return series.astype("boolean")
        return series.convert_dtypes() if style == "nullable" else series

    def polars(self, random):
        if self.kind not in NAMED_KINDS:
            return pl.Series(self.arrow(random))
        texts = [cell if cell is None else str(cell) for cell in self.cells]
        listed = pl.Enum(shuffled(random, sorted({*texts, "unused"} - {None})))
        return pl.Series(texts, dtype=pick(random, [pl.String, pl.Categorical, listed]))

    def written(self, random):
        """The cells of a CSV file."""
        zone = zoneinfo.ZoneInfo(pick(random, ZONES) or "UTC")
        write = {
            "date": lambda cell: datetime.datetime.fromtimestamp(cell, datetime.UTC).date(),
            "time": lambda cell: datetime.datetime.fromtimestamp(cell, zone).isoformat(),
            "duration": lambda cell: datetime.timedelta(seconds=cell),
        }.get(self.kind, str)
        return ["" if cell is None else str(write(cell)) for cell in self.cells]


def draw_column(random, name, kind, repeat=1):
    """Its values come in runs of `repeat` rows."""
    count = ROWS // repeat
    if kind in NAMED_KINDS:
        names = pick(random, TEXTS) if kind == "text" else INTEGER_NAMES
        names = names if random.random() < 0.5 else shuffled(random, names)
        used = random.integers(2, 6)
        # The last rows may have a name that training lacks.
        chosen = np.append(np.arange(used), random.integers(used, size=count - used))
        if random.random() < 0.3:
            chosen[-count // 6 :] = used
        cells = [names[index] for index in chosen]
    else:
        steps = random.integers(0, 12, count)
        cells = {
            "float": (random.normal(size=count) * 100).round(3),
            "integer": steps * 9,
            "large": pick(random, [2**24, -(2**31), 2**53]) + steps * pick(random, [1, 2**31 + 1]),
            "flag": steps < 6,
            "date": (steps * 1500 - 3000) * 86_400,
            "time": 1_711_800_000 + steps * 9_000,  # across a change of the clocks in Oslo
            "duration": steps * 7_001,
            "blank": np.full(count, None),
        }[kind].tolist()
    for row in np.flatnonzero(random.random(count) < pick(random, [0, 0.15, 0.4])):
        cells[row] = None if row > 1 else cells[row]
    cells = [cell for cell in cells for _ in range(repeat)]
    known = sorted({*cells[:TRAINING_ROWS]} - {None}) if kind in NAMED_KINDS else []
    return Column(name, kind, cells, known)


@dataclasses.dataclass
class Table:
    """Each method draws the dtypes anew. The last column is constant within a query, so files
    can be partitioned by it without changing the order of the columns or of a query's rows."""

    columns: list[Column]
    targets: dict[str, np.ndarray]
    random: np.random.Generator

    def __len__(self):
        return len(self.columns[0].cells)

    def take(self, rows):
        columns = [
            dataclasses.replace(one, cells=[one.cells[row] for row in rows]) for one in self.columns
        ]
        return Table(columns, {k: v[list(rows)] for k, v in self.targets.items()}, self.random)

    def without(self, names):
        """The table with these names of categories made missing."""
        columns = [
            dataclasses.replace(
                one,
                cells=[None if cell in names else cell for cell in one.cells],
                known=[name for name in one.known if name not in names],
            )
            for one in self.columns
        ]
        return dataclasses.replace(self, columns=columns)

    def with_columns_shuffled(self):
        return dataclasses.replace(self, columns=shuffled(self.random, self.columns))

    def numpy(self):
        codes = np.stack([column.numbers() for column in self.columns], axis=1)
        return codes.astype(pick(self.random, ["f4", "f8"]), pick(self.random, "CF"))

    def sparse(self):
        codes = self.numpy()
        present = np.nonzero(~np.isnan(codes))
        matrix = scipy.sparse.coo_matrix((codes[present], present), codes.shape)
        return matrix.asformat(pick(self.random, ["csr", "csc", "coo"]))

    def pandas(self):
        frame = pd.DataFrame({one.name: one.pandas(self.random) for one in self.columns})
        return frame.set_axis(self.random.permutation(len(self)))

    def polars(self):
        return pl.DataFrame({one.name: one.polars(self.random) for one in self.columns})

    def arrow(self):
        cut = self.random.integers(len(self) + 1)
        table = pa.table({one.name: one.arrow(self.random) for one in self.columns})
        return pa.concat_tables([table[:cut], table[cut:]])

    def write_csv(self, path, extra):
        cells = {one.name: one.written(self.random) for one in self.columns} | extra
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([cells, *zip(*cells.values(), strict=True)])


def draw_table(random):
    """The objective, the training rows, and other rows to score."""
    kinds = [pick(random, KINDS + NAMED_KINDS * 3) for _ in range(random.integers(1, 5))]
    columns = [draw_column(random, f"{kind}_{n}", kind) for n, kind in enumerate(kinds)]
    columns.append(draw_column(random, "key", pick(random, ["integer", *NAMED_KINDS]), QUERY_ROWS))
    score = random.normal(size=ROWS) / 4
    for column in columns:  # each value has an effect of its own, so that any mix-up shows
        _, value = np.unique(column.numbers(), return_inverse=True)
        score += random.normal(size=ROWS)[value]
    rank = score.argsort().argsort()
    objective, label = pick(
        random,
        [
            ("reg:squarederror", score.round(3)),
            ("binary:logistic", (score > np.median(score[:TRAINING_ROWS])).astype(int)),
            ("rank:ndcg", rank * 4 // ROWS),
        ],
    )
    targets, query = {"label": label}, np.arange(ROWS) // QUERY_ROWS
    if objective == "rank:ndcg":
        targets["qid"] = random.permutation(ROWS)[query]
    if random.random() < 0.5:
        targets["weight"] = random.choice([0.5, 1, 3], ROWS)[query]
    table = Table(columns, targets, random)
    scored = random.permutation(ROWS)[: pick(random, [1, 5, ROWS, ROWS])]
    return objective, table.take(random.permutation(TRAINING_ROWS)), table.take(scored)
