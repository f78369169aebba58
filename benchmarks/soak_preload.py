"""Imported by the server that the soak's workers are forked from, so that none repeats this."""

import gc

import distributed.versions
import numpy as np

import gpuhist_dist as gh
from benchmarks.soak_faults import PARAMS

distributed.versions.get_versions()

# On the CPU, since a process that has used CUDA cannot fork.
rows = np.random.default_rng(0).normal(size=(500, 4)).astype(np.float32)
matrix = gh.DMatrix(rows, rows[:, 0], nthread=1)
params = PARAMS | {"device": "cpu", "nthread": 1}
gh.train(params, matrix, 2, evals=[(matrix, "train")], verbose_eval=False)

# Otherwise each of a worker's collections would walk, and so copy, all that it has inherited.
gc.freeze()
