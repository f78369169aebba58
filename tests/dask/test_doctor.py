import importlib.util
import re

import dask
import psutil
import pytest

from gpuhist_dist.backend import gpu_problem
from gpuhist_dist.cli import main
from gpuhist_dist.dask import doctor as examination
from gpuhist_dist.dask import self_test
from gpuhist_dist.dask.cluster.local import local_cluster
from gpuhist_dist.errors import DeviceError, ParameterError
from tests.dask.clusters import matrix_on, one_of_another_release, quick_workers, train_on_cluster


def doctor(client, capsys, *options):
    with pytest.raises(SystemExit) as stop:
        main(["doctor", "--scheduler", client.scheduler.address, *options])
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


@pytest.fixture
def short_fits(monkeypatch):
    monkeypatch.setattr(self_test, "WARM_UP_SECONDS", 0)
    monkeypatch.setattr(self_test, "TIMED_SECONDS", 0.01)
    monkeypatch.setitem(
        self_test.TABLES, False, (self_test.ProbeTable(500, 6, 2), self_test.ProbeTable(400, 12, 2))
    )


@pytest.mark.skipif(not gpu_problem(), reason="these workers would share one GPU")
def test_scaling_on_this_machine(capsys, short_fits, monkeypatch):
    monkeypatch.setattr("dask.system.CPU_COUNT", 2)
    # As on a machine that takes longer to start the killed worker again than Dask would wait.
    impatient = {"distributed.deploy.lost-worker-timeout": "1ms"}
    with quick_workers(), dask.config.set(impatient), pytest.raises(SystemExit) as stop:
        main(["doctor", "--scaling"])
    said = capsys.readouterr().out
    assert stop.value.code == 0 and said.endswith("No problem found.\n")
    assert re.search(r"training went on after [\d.]+ s, to the same bytes", said)
    rows = re.findall(r"^ +(\w+) +(\w*) +[\d.]+ s +[\d.]+ ms +[\d.]+x *(.*)$", said, re.MULTILINE)
    layouts = [("2", "rows"), ("2", "columns"), ("auto", "auto")]
    assert rows == 2 * [("1", "", ""), *((*layout, "same bytes") for layout in layouts)]
    assert "tcp           8 KiB in" in said and "2 workers on one host: " in said


@pytest.mark.skipif(not gpu_problem(), reason="these workers would share one GPU")
def test_scaling_finds_a_model_that_differs_and_spares_other_data(client, capsys, short_fits):
    def miscount(is_wrong):
        from gpuhist_dist.collective.tcp import TcpGroup
        from gpuhist_dist.training import loop

        def run(params, *arguments, group, **options):
            changed = params.updated({"eta": 0.2}) if isinstance(group, TcpGroup) else params
            return loop.right(changed, *arguments, group=group, **options)

        loop.right = getattr(loop, "right", loop.run)
        loop.run = run if is_wrong else loop.right

    held = client.scatter(b"somebody's data")
    client.run(miscount, True)
    try:
        status, said = doctor(client, capsys, "--scaling")
    finally:
        client.run(miscount, False)
    assert status == 1 and "Problem: workers=2 and data_split_mode='row' gave another" in said
    assert "not run: the workers hold other data" in said and held.result()
