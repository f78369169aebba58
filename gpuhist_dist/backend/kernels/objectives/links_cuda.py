"""Launches links.cu."""

from gpuhist_dist.backend.arrays import Array
from gpuhist_dist.backend.runtime.cuda.launcher import CudaLauncher


def apply_link(gpu: CudaLauncher, link: str, margins: Array, out: Array) -> None:
    gpu.launch("links.apply_link", gpu.grid(out.size), 256, margins, out.size, out, LINK=link)


def sort_outputs(gpu: CudaLauncher, margins: Array, out: Array) -> None:
    outputs, rows = margins.shape
    gpu.launch("links.sort_outputs", gpu.grid(rows), 256, margins, rows, outputs, out)
