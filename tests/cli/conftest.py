import pytest

from gpuhist_dist.cli import main


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GPUHIST_TRACEBACK", raising=False)


@pytest.fixture
def gpuhist(capsys):
    """Runs the command in this process, and gives its status, output and standard error."""

    def gpuhist(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(list(arguments))
        return ended.value.code, *capsys.readouterr()

    return gpuhist


@pytest.fixture
def run(gpuhist):
    """Runs a line on the CPU, checks its status, and gives all that it printed."""

    def run(line, status=0):
        cpu = ["-p", "device=cpu"] * line.startswith(("train", "predict"))
        code, out, err = gpuhist(*line.split(), *cpu)
        assert code == status, err
        return out + err

    return run
