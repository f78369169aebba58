"""Small real disks: a tmpfs in a mount namespace that only one thread and its children see."""

import contextlib
import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

CLONE_NEWNS = 0x20000


def on_small_disk(folder, size, work):
    def mounted():
        if ctypes.CDLL(None).unshare(CLONE_NEWNS):
            pytest.skip("cannot make a mount namespace")
        folder.mkdir(exist_ok=True)
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", folder], check=True)
        work()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(mounted).result()


def remount(folder, option):
    subprocess.run(["mount", "-o", f"remount,{option}", folder], check=True)


def fill(folder):
    """Returns the file that has taken all the room."""
    with contextlib.suppress(OSError), (folder / "filler").open("wb", buffering=0) as file:
        for _ in range(1000):
            file.write(bytes(1 << 16))
    return folder / "filler"
