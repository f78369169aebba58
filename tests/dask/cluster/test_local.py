"""A local cluster admits nobody who lacks its credentials."""

import asyncio
import os
import socket
import ssl
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import httpx
import psutil
import pytest
from distributed import Client, get_worker
from distributed.comm import connect

from gpuhist_dist.dask.cluster.local import local_cluster
from gpuhist_dist.dask.cluster.security import LocalSecurity, new_credentials, private_config
from gpuhist_dist.dask.cluster.settings import NetworkSettings, network_of
from gpuhist_dist.errors import StorageError


def listening(pid):
    links = psutil.Process(pid).net_connections()
    return {link.laddr for link in links if link.status == "LISTEN"}


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def local(request):
    """A client, and every address that its scheduler, nanny and worker listen on."""
    before = listening(os.getpid())
    with local_cluster(1, request.param) as client:
        (worker,) = client.run(os.getpid).values()
        yield client, listening(os.getpid()) - before | listening(worker)


def answers(address, context):
    async def greet():
        comm = await connect(address, timeout=0.5, ssl_context=context)
        await comm.close()

    try:  # An HTTP port waits in silence for the rest of a request.
        asyncio.run(asyncio.wait_for(greet(), 2))
    except OSError:
        return False
    return True


def test_no_port_answers_without_the_credentials(local):
    client, addresses = local
    assert len(addresses) == 5 and {address.ip for address in addresses} == {"127.0.0.1"}
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    foreign = LocalSecurity(new_credentials()).get_connection_args("client")["ssl_context"]
    for trusting in (anonymous, foreign):  # so that a refusal can only be the cluster's
        trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    for _, port in addresses:
        assert not answers(f"tcp://127.0.0.1:{port}", None)
        assert not answers(f"tls://127.0.0.1:{port}", anonymous)
        assert not answers(f"tls://127.0.0.1:{port}", foreign)
    with Client(client.scheduler.address, security=client.security, set_as_default=False) as own:
        assert own.submit(len, "abc").result(60) == 3


def test_the_http_ports_show_nothing(local):
    client, _ = local
    info = client.scheduler_info()
    for server in (info, *info["workers"].values()):
        url = f"http://127.0.0.1:{server['services']['dashboard']}"
        assert httpx.get(f"{url}/sitemap.json").json() == {"paths": ["/sitemap.json"]}
        for path in ("/metrics", "/json/identity.json", "/info/main/logs.html"):
            assert httpx.get(url + path).status_code == 404


def test_the_ranks_channel_and_the_scratch_folder_are_private(local):
    def describe():
        network, _ = network_of(get_worker(), NetworkSettings())
        return network.server_tls.verify_mode, get_worker().local_directory

    verify_mode, scratch = local[0].submit(describe).result(60)
    assert verify_mode == ssl.CERT_REQUIRED
    assert Path(scratch).parents[1].stat().st_mode & 0o777 == 0o700


def test_a_scratch_folder_that_others_can_write_to_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with dask.config.set({"temporary-directory": None}):
        private_config()
        (folder,) = tmp_path.iterdir()
        folder.chmod(0o777)
        with pytest.raises(StorageError, match="others can write"):
            private_config()


def test_a_broken_connection_leaves_the_others_alone():
    """Plain TLS sockets fail this with Python 3.12.15 and OpenSSL 3.6."""
    security = LocalSecurity(new_credentials())

    def connected():
        ours, theirs = socket.socketpair()
        listening = security.get_listen_args("scheduler")["ssl_context"]
        calling = security.get_connection_args("worker")["ssl_context"]
        with ThreadPoolExecutor(1) as pool:
            peer = pool.submit(calling.wrap_socket, theirs)
            return listening.wrap_socket(ours, server_side=True), peer.result()

    (broken, gone), (healthy, peer) = connected(), connected()
    with broken, healthy, peer:
        gone.close()
        with pytest.raises(OSError):
            broken.send(b"anybody there?")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
