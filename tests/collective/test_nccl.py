"""The choice of NCCL and its rules for aborting, against a CuPy that has only those rules."""

import importlib.util
import sys
import threading
import time
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from gpuhist_dist.collective import choice, nccl_transports
from gpuhist_dist.collective.abort import AbortSignal, Interrupted
from gpuhist_dist.errors import CollectiveError
from tests.ranks import on_ranks
from tests.waiting import eventually


def agree(monkeypatch, **second):
    """Two ranks that have one host name and PCI address, and differ as given."""
    own = threading.local()
    first = {"boot": "a", "uuid": "GPU-1", "bus": "0000:17:00.0", "environ": {}}
    boot = SimpleNamespace(exists=lambda: True, read_text=lambda: own.boot)

    class System:
        environ = property(lambda self: own.environ)

    monkeypatch.setattr(choice, "BOOT_ID", boot)
    monkeypatch.setattr(choice, "os", System())
    monkeypatch.setattr(choice, "import_problem", lambda name: None)
    monkeypatch.setattr(choice, "library_version", lambda name: "2.32.7")
    monkeypatch.setitem(sys.modules, "cuda.core", SimpleNamespace(Device=lambda ordinal: own))

    def rank(group):
        vars(own).update(first | (second if group.rank else {}))
        group.backend = SimpleNamespace(
            name="cuda", device=SimpleNamespace(id=0, pci_bus_id=own.bus)
        )
        try:
            return choice._agree(group, "nccl")
        except CollectiveError as error:
            return str(error)

    one, other = on_ranks(2, rank)
    assert one == other
    return one


@pytest.mark.parametrize(
    ("second", "outcome"),
    [
        ({"boot": "b", "uuid": "GPU-2"}, None),
        ({"bus": "0000:18:00.0", "uuid": "GPU-2"}, None),
        ({"environ": {"NCCL_HOSTID": "b", "NCCL_GRAPH_REGISTER": "0"}}, None),
        ({}, "two workers share a GPU"),
        ({"uuid": "MIG-2"}, "MIG instances, or on copies"),
        ({"boot": "b", "environ": {"NCCL_RUNTIME_CONNECT": "1"}}, "NCCL_RUNTIME_CONNECT differs"),
    ],
)
def test_ranks_are_refused_only_if_nccl_cannot_join_them(monkeypatch, second, outcome):
    found = agree(monkeypatch, **second)
    assert outcome in found if outcome else found == "nccl"


class Communicator:
    """While `peer_is_dead`, a sum never ends. A call blocks during `connecting`, or behind 20."""

    def __init__(self):
        self.calls, self.stuck, self.peer_is_dead = 0, 0, False
        self.connecting, self.in_call, self.aborted = False, False, None

    def allReduce(self, *arguments):
        self.calls, self.in_call = self.calls + 1, True
        while (self.connecting or self.stuck >= 20) and not self.aborted:
            time.sleep(0.001)
        self.stuck += self.peer_is_dead
        self.in_call = False

    reduceScatter = allReduce

    def check_async_error(self):
        assert not self.aborted

    def abort(self):
        self.aborted = "during a call" if self.in_call else "safely"


@pytest.fixture
def rank():
    communicator, cupy = Communicator(), mock.MagicMock()
    cupy.zeros_pinned = np.zeros
    cupy.cuda.Device.return_value.__exit__.return_value = False
    cupy.cuda.nccl.NcclError = type("NcclError", (RuntimeError,), {})
    cupy.cuda.nccl.NcclCommunicator.return_value = communicator
    control = mock.MagicMock(rank=0, size=2, abort=AbortSignal())
    control.network.interface, control.peers.timeout = None, 30
    control.allgather.return_value = [b'""', b'""']
    control.backend.asarray.return_value.data.ptr = 0
    control.backend.stream.__exit__.return_value = False
    control.backend.stream.is_capturing.return_value = False
    control.backend.stream.record = lambda: SimpleNamespace(done=not communicator.stuck)
    name = "gpuhist_dist.collective.nccl"
    with mock.patch.dict(sys.modules, {"cupy": cupy, "cupy.cuda": cupy.cuda, "cupyx": cupy}):
        spec = importlib.util.find_spec(name)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.CALL_SECONDS, module.RELEASE_SECONDS = 0.05, 0.25

    def lose_peer_after(calls):
        def lose():
            eventually(lambda: communicator.calls >= calls)
            time.sleep(0.05)
            control.abort.set(Interrupted("rank 1 is gone"))

        threading.Thread(target=lose).start()

    return communicator, lambda: module.NcclGroup(control), lose_peer_after


def test_no_abort_while_an_algorithm_is_being_connected(rank):
    communicator, connect, lose_peer_after = rank
    communicator.connecting = True
    lose_peer_after(1)
    with pytest.raises(Interrupted, match="is gone"):
        connect()
    time.sleep(0.2)
    communicator.connecting = False
    eventually(lambda: communicator.aborted)
    assert communicator.aborted == "safely" and communicator.calls == 1


def test_a_first_sum_that_waits_for_a_dead_peer_is_aborted(rank):
    communicator, connect, lose_peer_after = rank
    communicator.peer_is_dead = True
    lose_peer_after(1)
    with pytest.raises(Interrupted, match="is gone"):
        connect()
    eventually(lambda: communicator.aborted)
    assert communicator.aborted == "safely" and communicator.calls == 1


def test_sums_never_pile_up_until_a_call_blocks(rank):
    communicator, connect, lose_peer_after = rank
    group, communicator.peer_is_dead = connect(), True
    lose_peer_after(communicator.calls + 1)
    with pytest.raises(Interrupted, match="is gone"):
        for _ in range(100):
            group.allreduce(mock.Mock(size=1, data=SimpleNamespace(ptr=0)))
    group.close()
    assert communicator.aborted == "safely"


def test_no_sum_is_discarded_or_aborted_before_every_rank_has_stopped(rank):
    communicator, connect, _ = rank
    group, seen = connect(), []

    def wait_for_a_slow_peer():
        time.sleep(0.3)
        seen.append((group._pinned.tolist(), communicator.aborted))

    group.control.heartbeat.stop_all_ranks = wait_for_a_slow_peer
    group.close()
    assert seen == [([0, 1], None)]  # the GPU is held
    assert (group._pinned.tolist(), communicator.aborted) == ([0, 2], "safely")


# Stands in for the program that connects: rank 0 makes the id, and each rank logs the one it got.
CONNECT = """
import os, pathlib, sys, time
rank, id_file = sys.argv[2], pathlib.Path(sys.argv[4])
if rank == "0":
    id_file.with_name("new").write_text("IB")
    id_file.with_name("new").rename(id_file)
while not id_file.exists():
    time.sleep(0.01)
pathlib.Path(os.environ["NCCL_DEBUG_FILE"]).write_text(
    f"NCCL INFO Channel 00/0 : 7[7] -> 8[0] [send] via NET/{id_file.read_text()}/0(1)/GDRDMA\\n"
    + 2 * "NCCL INFO Channel 01/0 : 0[0] -> 1[1] via P2P/CUMEM\\n" * int(rank)
)
"""


@pytest.mark.parametrize(
    ("program", "found"),
    [(CONNECT, [["NET/IB/GDRDMA"], ["NET/IB/GDRDMA", "P2P/CUMEM"]]), ("exit(1)", [[], []])],
    ids=["connects", "fails"],
)
def test_transports_are_read_from_each_ranks_log(monkeypatch, program, found):
    monkeypatch.setattr(nccl_transports, "PROGRAM", [sys.executable, "-c", program])
    assert on_ranks(2, lambda group: nccl_transports.transports(group, 0, 30)) == found
