"""A back end that runs the real CUDA sources and launch functions on the CPU, through g++.

It lets a machine without a GPU check a kernel's logic against its twin. It says nothing of speed,
of true races, or of CuPy: the tests marked `gpu` do.
"""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

from gpuhist_dist.backend.cpu import CpuBackend
from gpuhist_dist.backend.kernels.cuda import CudaKernels
from gpuhist_dist.backend.runtime.cuda.source import joined_source

HEADER = Path(__file__).with_name("cuda.h")
CACHE = Path(tempfile.gettempdir()) / f"gpuhist-emulator-{os.getuid()}"
FAULTS = {
    1: "its arguments do not match its signature",
    2: "only some lanes of a warp reached a warp-wide step",
    3: "it wrote past its shared memory",
}
ONE_LAUNCH_AT_A_TIME = threading.Lock()


@functools.cache
def library(file, defines):
    source = joined_source(file, defines)
    source = re.sub(
        r"extern __shared__ (?:__align__\(\d+\) )?(\w+) (\w+)\[\];",
        r"\1* \2 = (\1*)emulator::dynamic_shared;",
        source,
    )
    for name in re.findall(r"^KERNEL\(.*?\)\s+(\w+)\(", source, re.MULTILINE):
        source += (
            f'\nextern "C" int launch_{name}(const long* shape, void** values, const long* sizes)'
            f" {{ return emulator::launch<{name}>({name}, shape, values, sizes); }}"
        )
    source = HEADER.read_text() + source
    path = CACHE / f"{file}-{hashlib.sha256(source.encode()).hexdigest()[:24]}.so"
    if not path.exists():
        CACHE.mkdir(mode=0o700, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        flags = "-std=c++17 -O1 -w -shared -fPIC -fwrapv -ffp-contract=off -fno-strict-aliasing"
        flags += " -U_FORTIFY_SOURCE -fno-gnu-unique -Wl,-Bsymbolic"
        command = ["g++", *flags.split(), "-x", "c++", "-", "-o", draft]
        built = subprocess.run(command, input=source, text=True, capture_output=True)
        assert built.returncode == 0, built.stderr[:4000]
        draft.replace(path)
    return ctypes.CDLL(str(path))


def queued(method):
    """Work that a graph holds, with the arguments that it had when it was recorded."""

    def run_or_record(backend, *args):
        if backend.recording:
            backend.recorded.append(functools.partial(method, backend, *args))
        else:
            method(backend, *args)

    return run_or_record


def not_while_recording(method):
    def checked(backend, *args, **options):
        assert not backend.recording, f"a graph cannot hold {method.__name__}"
        return method(backend, *args, **options)

    return checked


class EmulatedBackend(CudaKernels):
    """Two multiprocessors with the 1,024 threads and 64 KiB of shared memory that a T4 has."""

    device_name = "emulated"
    xp = np
    clear = queued(CpuBackend.clear)
    copy = queued(CpuBackend.copy)
    zeros = not_while_recording(CpuBackend.zeros)
    asarray = not_while_recording(CpuBackend.asarray)
    write = not_while_recording(CpuBackend.write)
    start_read = not_while_recording(CpuBackend.start_read)
    wait = not_while_recording(CpuBackend.wait)
    free_bytes = CpuBackend.free_bytes

    def __init__(self, multiprocessors=2, shared_bytes=64 * 1024):
        super().__init__(multiprocessors, 1024, shared_bytes)

    @not_while_recording
    def empty(self, shape, dtype):
        poisoned = np.empty(shape, dtype)
        poisoned.reshape(-1).view(np.uint8).fill(0xA5)
        return poisoned

    def record(self, work):
        """As with a CUDA graph, a replay runs none of the work's Python."""
        assert not self.recording
        self.recording, self.recorded = True, (steps := [])
        try:
            work()
        finally:
            self.recording = False
            self._structs.clear()
        return lambda: [step() for step in steps]

    def side_by_side(self, works):
        """Last first, which shows up work that relies on the order."""
        for work in reversed(works):
            work()

    def _address(self, array):
        return array.ctypes.data if array.size else 0

    @queued
    def _start(self, file, name, defines, grid, block, shared, args):
        assert block % 32 == 0 and block <= 1024 and grid[1] < 65536
        assert shared <= self.shared_bytes, f"{name} asks for {shared} bytes of shared memory"
        values = [np.array(arg) for arg in args]
        shape = np.array([*grid, block, shared, len(values)], np.int64)
        addresses = np.array([value.ctypes.data for value in values], np.int64)
        sizes = np.array([value.nbytes for value in values], np.int64)
        with ONE_LAUNCH_AT_A_TIME:
            launch = getattr(library(file, defines), f"launch_{name}")
            fault = launch(*(ctypes.c_void_p(a.ctypes.data) for a in (shape, addresses, sizes)))
        assert not fault, f"{file}.{name}: {FAULTS[fault]}"
