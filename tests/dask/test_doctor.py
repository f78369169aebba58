import importlib.util

import dask
import psutil
import pytest

from gpuhist_dist.backend import gpu_problem
from gpuhist_dist.cli import main
from gpuhist_dist.dask import doctor as examination
from gpuhist_dist.dask.cluster.local import local_cluster
from gpuhist_dist.errors import DeviceError, ParameterError
from tests.dask.clusters import matrix_on, one_of_another_release, train_on_cluster


def doctor(client, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["doctor", "--scheduler", client.scheduler.address])
    return stop.value.code, capsys.readouterr().out


@pytest.mark.skipif(not gpu_problem(), reason="these workers would share one GPU")
def test_a_healthy_cluster(client, capsys):
    status, said = doctor(client, capsys)
    assert status == 0 and said.endswith("No problem found.\n")
    assert all(f"Worker {address}" in said for address in client.nthreads())
    assert "tcp           8 KiB in" in said and "nccl          not run: it needs a GPU" in said
    assert ("ucx           8 KiB in" in said) == bool(importlib.util.find_spec("ucxx"))


def test_a_collective_that_fails_says_how_to_fix_it(client, capsys):
    with dask.config.set({"gpuhist.interface": "absent0"}):
        status, said = doctor(client, capsys)
    assert status == 1 and "tcp           failed" in said
    assert "Problem: gpuhist.interface is 'absent0'" in said


def test_nccl_over_tcp_beside_an_rdma_port_is_noted(client, capsys, monkeypatch):
    async def with_a_port(*arguments):
        answers = await ask_all(*arguments)
        port = {"RDMA": "mlx5_0:1", "no RDMA": "libibverbs is missing"}
        return {address: facts | port for address, facts in answers.items()}

    def over_sockets(client, name, report, timeout):
        return examination.CollectiveCheck(name, (0.001, 0.01), transports=("NET/Socket", "SHM"))

    ask_all = examination._ask_all
    monkeypatch.setattr(examination, "_ask_all", with_a_port)
    monkeypatch.setattr(examination, "_check_collective", over_sockets)
    status, said = doctor(client, capsys)
    assert status == 0 and said.count("GB/s), over NET/Socket, SHM") == 1
    assert "although they have RDMA ports: libibverbs is missing" in said


def test_a_gpu_by_its_number_is_refused_on_several_workers(client):
    with pytest.raises(ParameterError, match=r"device='cuda:1'.*CUDA_VISIBLE_DEVICES"):
        train_on_cluster(client, matrix_on(client), {"device": "cuda:1"})


def test_another_release_is_a_problem(client, capsys):
    with one_of_another_release(client) as odd:
        status, said = doctor(client, capsys)
    assert status == 1 and f"worker {odd} has 0.0.1" in said and "same release everywhere" in said


def test_a_local_cluster_listens_on_loopback_only():
    def listening(process):
        return {link.laddr for link in process.net_connections() if link.status == "LISTEN"}

    before = listening(psutil.Process())
    with local_cluster(device="cpu") as client:
        (worker,) = client.run(lambda: psutil.Process().pid).values()
        addresses = listening(psutil.Process()) - before | listening(psutil.Process(worker))
    assert {address.ip for address in addresses} == {"127.0.0.1"}


@pytest.mark.skipif(not gpu_problem(), reason="needs a machine without a GPU")
def test_a_local_cluster_never_falls_back_quietly():
    with pytest.raises(DeviceError, match="needs a usable GPU"), local_cluster(device="cuda"):
        pass
