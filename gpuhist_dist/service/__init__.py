"""The training service: a durable queue in front of the job runner.

    server.py      the process that users start: HTTP (api.py) and the queue (dispatcher.py)
    cluster.py     a child process that runs the local Dask cluster, or watches an external one
    execution.py   a child process for each running job, so that none can stall or crash another

Only the first writes to the store, and it loads neither Dask nor Numba. The others exit with it.
"""

import importlib.util

from gpuhist_dist.errors import GPUHistError


def require(*modules: str) -> None:
    if absent := [name for name in modules if not importlib.util.find_spec(name)]:
        raise GPUHistError(
            f"this command needs {', '.join(absent)}; install the service extra, "
            "with pip install '.[service]' in a clone"
        )
