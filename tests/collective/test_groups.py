import contextlib
import importlib.util
import pickle
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Security
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuhist_dist.backend import open_backend
from gpuhist_dist.collective import mesh, pairwise
from gpuhist_dist.collective.abort import ATTEMPT_OVER, AbortSignal, Interrupted
from gpuhist_dist.collective.mesh import Network, Peers, listen
from gpuhist_dist.collective.stalls import MIN_BYTES_PER_SECOND, SumProgress
from gpuhist_dist.collective.tcp import TcpGroup
from gpuhist_dist.errors import CollectiveError
from tests.collective.groups import on_sockets, results, self_signed
from tests.waiting import eventually

needs_ucx = pytest.mark.skipif(not importlib.util.find_spec("ucxx"), reason="needs UCXX")
COLLECTIVES = ["tcp", pytest.param("ucx", marks=needs_ucx)]


def terms(rank, length):
    return np.random.default_rng([rank, length]).integers(-(2**63), 2**63, length)


def check_sums(group, lengths):
    for length in lengths:
        total = sum(terms(rank, length) for rank in range(group.size))
        words = terms(group.rank, length)
        group.allreduce(words)
        np.testing.assert_array_equal(words, total)
        words = terms(group.rank, length)
        group.reduce_scatter(words)
        own = slice(length * group.rank // group.size, length * (group.rank + 1) // group.size)
        np.testing.assert_array_equal(words[own], total[own])
        payloads = [bytes([rank]) * (length * rank) for rank in range(group.size)]
        assert group.allgather(payloads[group.rank]) == payloads


def tls_network(files):
    security = Security(require_encryption=True, **files)
    return Network(
        server_tls=security.get_listen_args("worker")["ssl_context"],
        client_tls=security.get_connection_args("worker")["ssl_context"],
    )


@settings(max_examples=12)
@given(st.integers(2, 5), st.lists(st.integers(0, 40) | st.integers(0, 60_000), max_size=3))
def test_sums_wrap_and_payloads_keep_their_order(size, lengths):
    results(size, lambda group: check_sums(group, lengths))


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_sums_larger_than_any_socket_buffer(collective):
    results(3, lambda group: check_sums(group, [0, 1, 3, 1_200_000, 100_001]), collective)


def test_sums_over_tls(tmp_path):
    def work(group):
        assert all(isinstance(link, ssl.SSLSocket) for link in group._links.values())
        check_sums(group, [0, 5, 600_000])

    results(3, work, network=tls_network(self_signed(tmp_path)))


@pytest.mark.parametrize("size", [2, 3, 8])
def test_a_large_sum_sends_the_least_that_any_all_reduce_can(size):
    words, sent = np.zeros(size * 30_000, np.int64), []

    def exchange(outgoing, incoming):
        sent.extend(part.nbytes for part in outgoing.values())

    pairwise.sum_pairwise(words, 0, size, exchange, np, everywhere=True)
    assert sum(sent) == 2 * words.nbytes * (size - 1) // size


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_a_slow_rank_is_not_dead_and_its_sum_has_not_stalled(collective):
    def work(group):
        for slow in range(2):
            time.sleep(2 * (group.rank == slow))
            group.allreduce(words := np.ones(4, np.int64))
        return words[0]

    assert results(2, work, collective, timeout=1.5) == [2, 2]


def test_a_sum_whose_link_drops_everything_ends_though_the_ranks_live():
    def work(group):
        ours, nowhere = socket.socketpair()
        ours.setblocking(False)
        with group._links[1 - group.rank], nowhere:
            group._links[1 - group.rank] = ours
            group.allreduce(np.ones(4, np.int64))

    errors = [future.exception() for future in on_sockets(2, work, timeout=1.5)]
    assert [(type(error), error.silent) for error in errors] == 2 * [(Interrupted, ())]
    assert "every rank has begun has stalled" in str(errors)


@needs_ucx
def test_a_ucx_sum_whose_messages_never_arrive_ends():
    def work(group):
        group.rank += 2  # the tag of its messages, which nobody then receives
        words = np.ones(4, np.int64)
        group._exchange(*({peer: words.copy() for peer in group.control.others} for _ in "io"))

    errors = [future.exception() for future in on_sockets(2, work, "ucx", timeout=3)]
    assert "every rank has begun has stalled" in str(errors)


@pytest.mark.parametrize("late_rank", ["stops", "leaves"])
def test_stopping_all_ranks_waits_for_the_last(late_rank):
    ready = threading.Event()

    def work(group):
        if group.rank:
            eventually(lambda: group.abort.error)
            assert str(group.abort.error) == ATTEMPT_OVER
        if group.rank == 2:
            time.sleep(0.3)
            ready.set()
            if late_rank == "leaves":
                raise KeyError
        group.heartbeat.stop_all_ranks()
        return ready.is_set()

    assert [future.result() for future in on_sockets(3, work)[:2]] == [True, True]


@given(st.integers(0, 6), st.lists(st.integers(0, 7), min_size=1, max_size=3), st.booleans())
def test_only_a_still_call_that_all_have_begun_is_overdue(position, others, moving):
    progress = SumProgress()
    progress.position[0] = position
    progress.expect(int(5 * MIN_BYTES_PER_SECOND))
    overdue = []
    for now in range(100, 120):
        progress.activity += moving
        overdue.append(progress.overdue(others, now, timeout=10))
    stalled = position in (1, 3, 5) and all(other >= position for other in others) and not moving
    assert overdue == 16 * [False] + 4 * [stalled]


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_a_rank_that_leaves_frees_the_others(collective):
    def work(group):
        group.allgather(b"")
        if group.rank == 1:
            raise KeyError("its own")
        group.allreduce(np.zeros(300_000, np.int64))

    errors = [future.exception() for future in on_sockets(3, work, collective)]
    assert [type(error) for error in errors] == [Interrupted, KeyError, Interrupted]


def test_ranks_out_of_step_fail_instead_of_mixing_their_sums():
    futures = on_sockets(2, lambda group: group.allreduce(np.zeros(4 + group.rank, np.int64)))
    assert all(isinstance(future.exception(), CollectiveError) for future in futures)
    assert any("out of step" in str(future.exception()) for future in futures)


def test_a_silent_rank_is_named():
    listeners = [listen(Network()), listen(Network())]
    addresses = [listener.getsockname() for listener in listeners]
    peers = [Peers(rank, addresses, b"secret", 1.5) for rank in range(2)]
    with ThreadPoolExecutor(1) as pool, listeners[1]:
        mute = pool.submit(mesh.connect, listeners[1], Network(), peers[1], AbortSignal())
        group = TcpGroup(listeners[0], Network(), peers[0], AbortSignal(), open_backend("cpu"))
    with contextlib.closing(group), pytest.raises(Interrupted, match="nothing from rank 1") as stop:
        group.allgather(b"")
    assert stop.value.silent == (1,)
    for link in mute.result().values():
        link.close()


class Unpickled:
    def __reduce__(self):
        return pytest.fail, ("received bytes were unpickled",)


@pytest.mark.parametrize("tls", [False, True])
def test_stray_connections_and_garbage_do_not_disturb_a_group(tls, tmp_path):
    stale = Peers(2, [], b"an earlier attempt", 1)
    messages = [
        b"",
        b"GET / HTTP/1.1\r\n\r\n",
        mesh.MAGIC + b"\1",
        mesh.MAGIC + mesh.GREETING.pack(2, mesh.DATA, stale.proof(2, 0, mesh.DATA)),
        pickle.dumps(Unpickled()),
        np.random.default_rng(0).bytes(5000),
    ]
    with contextlib.ExitStack() as strays:

        def connect_strays(addresses):
            for address in addresses:
                socket.create_connection(address).close()
                for message in messages:
                    strays.enter_context(socket.create_connection(address)).sendall(message)

        network = tls_network(self_signed(tmp_path)) if tls else Network()
        results(3, lambda group: check_sums(group, [7]), network=network, before=connect_strays)


@pytest.mark.parametrize("fault", ["secret", "certificate"])
def test_only_ranks_of_this_attempt_are_admitted(fault, tmp_path):
    networks = [Network(), Network()]
    if fault == "certificate":
        networks = [tls_network(self_signed(tmp_path / name)) for name in "ab"]
    listeners = list(map(listen, networks))
    addresses = [listener.getsockname() for listener in listeners]

    def join(rank):
        peers = Peers(rank, addresses, bytes([rank * (fault == "secret")]), 1)
        with pytest.raises(CollectiveError, match=f"rank {rank} .* could not connect with rank"):
            TcpGroup(listeners[rank], networks[rank], peers, AbortSignal(), open_backend("cpu"))

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(join, range(2)))


def test_a_full_port_range_is_named():
    with listen(Network()) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(CollectiveError, match=f"no port from {port} to {port} is free"):
            listen(Network(ports=[port]))


def test_nccl_on_the_cpu_is_refused():
    errors = [future.exception() for future in on_sockets(2, lambda group: None, "nccl")]
    assert all(isinstance(error, CollectiveError) for error in errors)
    assert "on rank 0, it trains on the CPU" in str(errors)  # one may find the other gone first


def test_groups_leave_no_threads():
    results(3, lambda group: group.allgather(b""))
    assert not [thread for thread in threading.enumerate() if thread.name == "gpuhist-heartbeat"]


def congestion_control(link):
    return link.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\0")


@pytest.mark.parametrize("default", [b"bbr", b"cubic"])
def test_both_ends_of_a_link_avoid_bbr_and_nothing_else(default, monkeypatch):
    class WithDefault(socket.socket):
        def __init__(self, family=-1, kind=-1, proto=-1, fileno=None):
            super().__init__(family, kind, proto, fileno)
            if fileno is None:
                self.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, default)

    try:
        WithDefault().close()
    except OSError:
        pytest.skip(f"this user cannot choose {default.decode()}")
    monkeypatch.setattr(socket, "socket", WithDefault)
    found = results(2, lambda group: congestion_control(group._links[1 - group.rank]))
    assert found == 2 * [b"reno" if default == b"bbr" else default]
