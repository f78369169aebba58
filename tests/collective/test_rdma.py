import resource

import pytest

from gpuhist_dist.collective import rdma

FILES = {
    "sys/class/net/ib0/dev_port": "1\n",
    "sys/class/net/ib0/device/infiniband/mlx5_0/node_type": "1: CA\n",
    "sys/class/net/eth0/dev_port": "0\n",
    "sys/class/infiniband/mlx5_0/ports/1/state": "1: DOWN\n",
    "sys/class/infiniband/mlx5_0/ports/2/state": "4: ACTIVE\n",
    "dev/infiniband/uverbs0": "",
}


@pytest.fixture(autouse=True)
def host(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(rdma, "SYSTEM", tmp_path)


def test_an_interface_stands_for_its_adapter_too():
    assert rdma.ucx_devices("ib0") == "mlx5_0:2,ib0" and rdma.ucx_devices("eth0") == "eth0"
    assert rdma.active_ports() == ["mlx5_0:2"]


def test_each_obstacle_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(rdma, "VERBS", "libc.so.6")
    monkeypatch.setattr(resource, "getrlimit", lambda kind: 2 * (resource.RLIM_INFINITY,))
    assert rdma.obstacle() is None
    monkeypatch.setattr(resource, "getrlimit", lambda kind: 2 * (64 << 10,))
    assert "only 64 KiB may be locked" in rdma.obstacle()
    monkeypatch.setattr(rdma, "VERBS", "libabsent.so")
    assert "install libibverbs1" in rdma.obstacle()
    (tmp_path / "dev/infiniband/uverbs0").unlink()
    assert "/dev/infiniband is missing" in rdma.obstacle()
