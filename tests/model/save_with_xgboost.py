"""Run as a script beside an XGBoost release, to add its models to the folder `saved`.

An archive holds each model as JSON or UBJSON and, as .npy, what that release predicted with it.
"""

import io
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

FOLDER = Path(__file__).with_name("saved")
OBJECTIVES = (
    "reg:squarederror", "reg:squaredlogerror", "reg:logistic", "reg:pseudohubererror",
    "reg:absoluteerror", "reg:gamma", "reg:tweedie", "count:poisson", "binary:logistic",
    "binary:logitraw", "binary:hinge", "rank:pairwise", "rank:ndcg", "rank:map", "survival:aft",
    "survival:cox",
)  # fmt: skip


def rows():
    step = np.arange(24)
    x = np.float32([step * 7 % 11, step * 5 % 13 / 4, step % 4]).T
    x[::5, 1] = np.nan
    return x


def frame(names=("b", "a", "dd", "c")):
    x = rows()
    return pd.DataFrame(
        {
            "size": x[:, 1],
            "word": pd.Categorical.from_codes(np.int8(x[:, 2]), list(names)),
            "number": pd.Categorical(np.int16(x[:, 0]) - 3),
        }
    )


def table_for(name):
    if "accents" in name:
        return frame(["b", "é", "ünd", "z"])
    return frame() if "categories" in name else rows()


def cases(release):
    x = rows()
    binary, amount = x[:, 0] + x[:, 2] > 7, 1 + x[:, 0] + 9 * (x[:, 2] == 1)
    for objective in OBJECTIVES:
        is_binary = objective.startswith(("binary", "rank", "reg:logistic"))
        yield f"{objective}.json", {"objective": objective}, binary if is_binary else amount
    for objective in "multi:softmax", "multi:softprob":
        yield f"{objective}.ubj", {"objective": objective, "num_class": 3}, x[:, 0] // 5
    yield "forest.ubj", {"num_parallel_tree": 2, "subsample": 0.7}, amount
    yield "targets.json", {}, np.c_[amount, binary]
    yield "pruned.json", {"tree_method": "exact", "max_depth": 4, "gamma": 1.5}, x[:, 0] % 3 * 2
    yield "categories.json", {"max_cat_to_onehot": 5}, amount
    yield "categories.ubj", {"max_cat_to_onehot": 1}, amount
    yield "accents.json", {}, amount
    yield "refused-gblinear.json", {"booster": "gblinear"}, amount
    yield "refused-DART.json", {"booster": "dart", "rate_drop": 0.9}, amount
    if release >= (2, 0):
        alphas = [0.2, 0.8] if release >= (3, 3) else [0.8, 0.2]
        yield "quantiles.json", {"objective": "reg:quantileerror", "quantile_alpha": alphas}, amount
        yield "refused-vector.ubj", {"multi_strategy": "multi_output_tree"}, np.c_[amount, binary]
    if release >= (3, 3):
        expectiles = {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.8]}
        yield "expectiles.json", expectiles, amount
    if release < (3, 0):
        yield "refused-binary.deprecated", {}, amount


def main():
    import xgboost

    release = tuple(map(int, xgboost.__version__.split(".")[:2]))
    path = FOLDER / f"xgboost-{xgboost.__version__}.tar.xz"
    with tarfile.open(path, "w:xz") as archive, tempfile.TemporaryDirectory() as scratch:

        def add(name, content):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))

        for name, params, y in cases(release):
            y, file = np.float32(y), Path(scratch, name)
            bounds = {"label_lower_bound": y, "label_upper_bound": y} if "aft" in name else {}
            data = xgboost.DMatrix(table_for(name), y, enable_categorical=True, **bounds)
            common = {"max_depth": 2, "tree_method": "hist", "min_child_weight": 0, "verbosity": 0}
            model = xgboost.train(common | params, data, 2)
            model.save_model(file)
            add(name, file.read_bytes())
            if not name.startswith("refused"):
                expected = io.BytesIO()
                np.save(expected, model.predict(data))
                add(f"{name}.npy", expected.getvalue())


if __name__ == "__main__":
    main()
