import os
import shutil
import subprocess
import sys
from pathlib import Path

import gpuhist_dist
from gpuhist_dist.backend.runtime.cpu.jit import bare, jit

PACKAGE = Path(gpuhist_dist.__file__).parent
LINK = """
import numpy as np
import gpuhist_dist.backend
out = np.empty(1, np.float32)
gpuhist_dist.backend.open_backend("cpu").kernels.apply_link("exp32", np.zeros(1, np.float32), out)
print(out[0])
"""


def test_an_edit_to_a_helper_reaches_the_twins_that_call_it(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "gpuhist_dist")
    cache = tmp_path / "cache"

    def exp_of_zero():
        env = os.environ | {"XDG_CACHE_HOME": str(cache)}
        printed = subprocess.check_output([sys.executable, "-c", LINK], cwd=tmp_path, env=env)
        return float(printed), {file: file.stat().st_ino for file in cache.glob("*/*")}

    value, files = exp_of_zero()
    assert value == 1 and files
    assert exp_of_zero() == (1, files)  # nothing was compiled again

    with (copy / "backend/kernels/common/elementary_cpu.py").open("a") as helper:
        helper.write("\n\n@helper\ndef exp32(x):\n    return f32(7)\n")
    assert exp_of_zero()[0] == 7


def test_twins_compile_where_no_cache_can_be_written(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert [compiler(lambda x: x + 1)(1) for compiler in (jit, bare)] == [2, 2]
