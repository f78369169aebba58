"""Where ranks listen: Dask's `gpuhist.interface` and `gpuhist.port-range`, and its TLS."""

import ipaddress
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.config
import psutil
from distributed import Worker
from distributed.comm.addressing import get_address_host

from gpuhist_dist.collective.mesh import Network
from gpuhist_dist.errors import CollectiveError, ParameterError


@dataclass(frozen=True)
class NetworkSettings:
    interface: str | None = None
    ports: Any = None  # text such as "9000-9010", a port, or a function that gives one

    @classmethod
    def from_config(cls) -> "NetworkSettings":
        ports = dask.config.get("gpuhist.port-range", None)
        parse_ports(ports)
        return cls(dask.config.get("gpuhist.interface", None), ports)


def parse_ports(given: Any) -> Sequence[int]:
    if given in (None, 0):
        return (0,)
    if match := re.fullmatch(r"(\d+)(?:\s*[-:]\s*(\d+))?", str(given).strip()):
        low, high = int(match[1]), int(match[2] or match[1])
        if 0 < low <= high < 2**16:
            return range(low, high + 1)
    raise ParameterError(f"gpuhist.port-range must be like '9000-9010', not {given!r}")


def network_of(worker: Worker, client_settings: NetworkSettings) -> tuple[Network, str]:
    """How this worker listens, and the host that peers connect to. Its own settings come first."""
    own = NetworkSettings.from_config()
    interface = own.interface or client_settings.interface
    ports = own.ports or (
        client_settings.ports() if callable(client_settings.ports) else client_settings.ports
    )
    if interface:
        host = advertised = _address_of(interface, worker)
    elif worker.address.startswith("inproc:"):
        host = advertised = "127.0.0.1"
    else:
        host = get_address_host(worker.listen_address)
        advertised = get_address_host(worker.contact_address or worker.address)
    interface = interface or _loopback_name(host)
    server_tls = client_tls = None
    if worker.address.startswith(("tls:", "wss:")):
        server_tls = worker.security.get_listen_args("worker")["ssl_context"]
        client_tls = worker.security.get_connection_args("worker")["ssl_context"]
    return Network(host, parse_ports(ports), interface, server_tls, client_tls), advertised


def _addresses() -> dict[str, list[str]]:
    return {
        name: [entry.address for entry in entries if entry.family == socket.AF_INET]
        for name, entries in psutil.net_if_addrs().items()
    }


def _address_of(interface: str, worker: Worker) -> str:
    usable = {name: found[0] for name, found in _addresses().items() if found}
    if interface not in usable:
        raise CollectiveError(
            f"gpuhist.interface is {interface!r}, but worker {worker.address} "
            f"has addresses only on {', '.join(sorted(usable))}"
        )
    return usable[interface]


def _loopback_name(host: str) -> str | None:
    """A cluster on loopback keeps NCCL and UCX there too, which would otherwise avoid it."""
    if not host.startswith("127."):
        return None
    for name, found in _addresses().items():
        if any(ipaddress.ip_address(address).is_loopback for address in found):
            return name
    return None
