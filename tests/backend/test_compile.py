import pytest

from gpuhist_dist.backend.cuda.compiler import compile_cubin
from gpuhist_dist.backend.cuda.source import FOLDER, joined_source, kernel_files


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("file", kernel_files())
def test_every_kernel_compiles(file, architecture):
    assert compile_cubin(joined_source(file), architecture).startswith(b"\x7fELF")


@pytest.mark.parametrize("file", kernel_files())
def test_every_kernel_has_a_twin(file, cpu):
    from tests.emulator import EmulatedBackend

    assert (FOLDER / f"{file}.py").exists()
    launched = vars(getattr(EmulatedBackend().kernels, file))
    assert set(launched) == set(vars(getattr(cpu.kernels, file)))
