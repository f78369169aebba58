import os
import shutil
import sys

import pytest

from tests.deploy.programs import ROOT, attempt, environment, run

pytestmark = pytest.mark.skipif(
    not (shutil.which("make") and shutil.which("g++")) or sys.platform != "linux",
    reason="needs make and g++, on Linux",
)


@pytest.mark.parametrize(
    ("driver", "demo", "test"),
    [
        (11080, "demo", "test"),
        (12040, "demo,cuda12", "test-tools,cuda12,ucx12"),
        (13000, "demo,cuda13", "test-tools,cuda13,ucx13"),
        (14000, "demo,cuda13", "test-tools,cuda13,ucx13"),
    ],
)
def test_the_extras_follow_the_driver(driver, demo, test, tmp_path):
    source = f'extern "C" int cuDriverGetVersion(int* version) {{ *version = {driver}; return 0; }}'
    run("g++", "-shared", "-fPIC", "-x", "c++", "-", "-o", tmp_path / "libcuda.so.1", input=source)
    libraries = os.pathsep.join([str(tmp_path), os.environ.get("LD_LIBRARY_PATH", "")])
    env = environment(LD_LIBRARY_PATH=libraries, MAKEFLAGS="")
    plan = attempt("make", "-n", "demo", "test", f"VENV={tmp_path}/venv", env=env, cwd=ROOT)
    assert f"'.[{demo}]'" in plan.stdout and f"'.[{test}]'" in plan.stdout
    assert ("needs 12 or later" in plan.stderr) == (driver < 12000)
