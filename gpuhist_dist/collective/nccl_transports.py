"""Which transports NCCL chooses between the ranks.

It tells only its log, and reads the log's settings once in a process. So each rank starts this
module as a program, and those connect to each other as the ranks did.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpuhist_dist.collective.group import Group

PROGRAM = [sys.executable, "-m", __name__]


def transports(group: Group, ordinal: int, timeout: float) -> list[str]:
    """Those of this rank's links. Empty if the programs fail, as on a GPU in exclusive mode."""
    deadline = time.monotonic() + timeout
    with tempfile.TemporaryDirectory() as folder:
        log, id_file = Path(folder, "log"), Path(folder, "id")
        logging = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT", "NCCL_DEBUG_FILE": str(log)}
        command = [*PROGRAM, str(group.size), str(group.rank), str(ordinal), str(id_file)]
        child = subprocess.Popen(command, env=os.environ | logging, stdout=subprocess.DEVNULL)

        def wait(file: Path | None = None) -> None:
            while child.poll() is None and time.monotonic() < deadline:
                if file and file.exists():
                    return
                group.check()
                time.sleep(0.02)

        try:
            if group.rank == 0:
                wait(id_file)
            unique_id = group.allgather(id_file.read_bytes() if id_file.exists() else b"")[0]
            if unique_id:
                _write(id_file, unique_id)
                wait()
        finally:
            child.kill()
            child.wait()
        return named_in(log.read_text(errors="replace")) if log.exists() else []


def named_in(log: str) -> list[str]:
    """The line `Channel 00/0 : 7[7] -> 8[0] [send] via NET/IB/0/GDRDMA` gives NET/IB/GDRDMA."""
    routes = re.findall(r"Channel .* via (\S+)", log)
    return sorted({re.sub(r"/\d[^/]*", "", route) for route in routes})


def _write(file: Path, content: bytes) -> None:
    """Whoever waits for the file finds it whole."""
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as partial:
        partial.write(content)
    Path(partial.name).replace(file)


def _connect(size: int, rank: int, ordinal: int, id_file: Path) -> None:
    import cupy
    from cupy.cuda import nccl

    cupy.cuda.Device(ordinal).use()
    if rank == 0:
        _write(id_file, nccl.get_unique_id())
    while not id_file.exists():
        time.sleep(0.02)
    communicator = nccl.NcclCommunicator(size, id_file.read_bytes(), rank)
    word = cupy.cuda.alloc(8)
    communicator.allReduce(word.ptr, word.ptr, 1, nccl.NCCL_INT64, nccl.NCCL_SUM, 0)
    cupy.cuda.Device().synchronize()
    communicator.destroy()


if __name__ == "__main__":
    import signal

    signal.alarm(600)  # in case the worker dies, and nobody is left to end this process
    _connect(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
