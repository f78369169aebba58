import pytest


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(params=[2**20, 16], ids=["whole", "in pieces"])
def pieces(request, monkeypatch):
    monkeypatch.setattr("gpuhist_dist.data.files.source.PIECE_BYTES", request.param)
