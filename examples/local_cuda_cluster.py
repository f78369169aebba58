"""Train on all the GPUs of this machine, with rows that are made there and never leave them.

    python examples/local_cuda_cluster.py

With `--device cpu` it does the same on a LocalCluster.
"""

import argparse

import dask
import dask.array as da
from distributed import Client, LocalCluster

from gpuhist_dist import dask as dgh

COLUMNS = 20
PARAMS = {"objective": "reg:squarederror", "max_depth": 6, "eta": 0.2}
# Dask would otherwise serve its status pages to the whole network.
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def start_cluster(device: str) -> LocalCluster:
    if device == "cpu":
        return LocalCluster(n_workers=2, **LOOPBACK)
    try:
        from dask_cuda import LocalCUDACluster
    except ImportError:
        message = "This needs pip install '.[cuda13]' or '.[cuda12]' in a clone, or --device cpu"
        raise SystemExit(message) from None
    return LocalCUDACluster(**LOOPBACK)


def make_rows(rows: int, device: str) -> tuple[da.Array, da.Array]:
    with dask.config.set({"array.backend": "cupy" if device == "cuda" else "numpy"}):
        random = da.random.default_rng(0)
        X = random.standard_normal((rows, COLUMNS), chunks=(-(-rows // 16), COLUMNS))
    return X, X[:, 0] * X[:, 1] + abs(X[:, 2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()

    with start_cluster(options.device) as cluster, Client(cluster) as client:
        X, y = make_rows(options.rows, options.device)
        dtrain = dgh.DaskQuantileDMatrix(client, X, y)
        params = PARAMS | {"device": options.device}
        result = dgh.train(
            client, params, dtrain, options.rounds, evals=[(dtrain, "train")], verbose_eval=20
        )
        errors = dgh.predict(client, result["booster"], X) - y
        explained = 1 - (errors**2).mean() / y.var()
        print(f"The model explains {float(explained.compute()):.1%} of the variance")


if __name__ == "__main__":
    main()
