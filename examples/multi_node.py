"""Train on a cluster that is already running, from Parquet files that its workers can read.

    python examples/multi_node.py tls://SCHEDULER:8786 /shared/flights --workers 8

examples/save_flights.py writes the files, and docs/deploying.md shows how to start the cluster.
A lost worker costs seconds. If this script is stopped, the same command resumes.
"""

import argparse

import dask.dataframe as dd
from distributed import Client

from gpuhist_dist import dask as dgh

LABEL = "late"
PARAMS = {"objective": "binary:logistic", "eval_metric": "auc", "eta": 0.1}


def read_matrix(client: Client, folder: str) -> dgh.DaskDMatrix:
    """The workers read the files: no row passes through this process."""
    table = dd.read_parquet(folder)
    return dgh.DaskDMatrix(client, table.drop(columns=LABEL), table[LABEL])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scheduler", help="its address")
    parser.add_argument("folder", help="an absolute path, which holds train/ and valid/")
    parser.add_argument("--workers", type=int, default=1, help="how many to wait for")
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--checkpoint-dir", default="checkpoints")
    parser.add_argument("--out", default="model.json")
    options = parser.parse_args()

    with Client(options.scheduler) as client:
        client.wait_for_workers(options.workers, timeout=600)
        booster = dgh.train(
            client,
            PARAMS | {"checkpoint_dir": options.checkpoint_dir},
            read_matrix(client, f"{options.folder}/train"),
            options.rounds,
            evals=[(read_matrix(client, f"{options.folder}/valid"), "valid")],
            early_stopping_rounds=20,
            verbose_eval=20,
        )["booster"]
    booster.save_model(options.out)
    print(f"Wrote {options.out}. Held-out AUC: {booster.best_score:.3f}")


if __name__ == "__main__":
    main()
