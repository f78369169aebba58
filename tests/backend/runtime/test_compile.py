import re

import pytest

from gpuhist_dist.backend.contract import Kernels
from gpuhist_dist.backend.kernels.cpu import CpuKernels
from gpuhist_dist.backend.kernels.cuda import CudaKernels
from gpuhist_dist.backend.runtime.cuda.compiler import cached_cubin
from gpuhist_dist.backend.runtime.cuda.source import joined_source, kernel_files


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("file", kernel_files())
def test_every_kernel_compiles(file, architecture):
    assert cached_cubin(joined_source(file), architecture).startswith(b"\x7fELF")


@pytest.mark.parametrize("file", kernel_files())
def test_no_lambda_is_generic(file):
    """NVRTC 13.0 takes one for a host function, though later releases compile it."""
    assert not re.findall(r"\]\([^)]*\bauto\b.*", joined_source(file))


@pytest.mark.parametrize("file", kernel_files())
def test_every_kernel_has_a_twin(file):
    def bound(table, side):
        functions = vars(table).values()
        return {
            f.__name__
            for f in functions
            if getattr(f, "__module__", "").endswith(f".{file}_{side}")
        }

    assert set() < bound(CudaKernels, "cuda") == bound(CpuKernels, "cpu") <= set(vars(Kernels))
