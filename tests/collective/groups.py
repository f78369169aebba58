"""Real TCP groups whose ranks are threads, and certificates for them."""

import contextlib
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor

from gpuhist_dist.backend import open_backend
from gpuhist_dist.collective.abort import AbortSignal
from gpuhist_dist.collective.choice import summing_group
from gpuhist_dist.collective.mesh import Network, Peers, listen
from gpuhist_dist.collective.tcp import TcpGroup

LOOPBACK = Network(interface="lo")


def on_sockets(size, work, collective="tcp", network=LOOPBACK, timeout=30, before=None):
    """A finished future of `work(group)` for each rank. `before` is given their addresses."""
    listeners = [listen(network) for _ in range(size)]
    addresses = [listener.getsockname() for listener in listeners]
    if before:
        before(addresses)
    secret = secrets.token_bytes(32)

    def run(rank):
        peers = Peers(rank, addresses, secret, timeout)
        control = TcpGroup(listeners[rank], network, peers, AbortSignal(), open_backend("cpu", 1))
        with contextlib.closing(control), summing_group(control, collective) as group:
            result = work(group)
            control.finish()
            return result

    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(run, rank) for rank in range(size)]


def results(*args, **kwargs):
    return [future.result() for future in on_sockets(*args, **kwargs)]


def self_signed(folder):
    """Dask's TLS settings, with one new certificate as the authority and for every role."""
    folder.mkdir(exist_ok=True)
    key, cert = str(folder / "key.pem"), str(folder / "cert.pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run(
        [*command.split(), "-keyout", key, "-out", cert], check=True, capture_output=True
    )
    files = {"tls_ca_file": cert}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_key": key, f"tls_{role}_cert": cert}
    return files
