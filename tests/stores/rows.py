import numpy as np
import pandas as pd

from gpuhist_dist.data.files.listing import list_files

PARAMS = {"device": "cpu", "max_depth": 3}
FIT = "--label y --rounds 3"


def frame(rows=200, seed=0):
    random = np.random.default_rng(seed)
    found = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    return found.assign(y=found["a"] * found["b"])


def listed(source):
    """The files' paths, less the source's own."""
    root = str(source).partition("*")[0].rpartition("/")[0] + "/"
    return [file.path.removeprefix(root) for file in list_files(str(source))]
