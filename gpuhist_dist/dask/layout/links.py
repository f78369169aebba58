"""Has the links between workers measured, and keeps the figures for all of a cluster's clients."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from distributed import Client
from distributed.comm import get_address_host

from gpuhist_dist.backend import Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.dask.cluster.driver import Driver, RankPlan, WantedWorkers, Workload
from gpuhist_dist.dask.cluster.futures import ask_scheduler
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.dask.layout.hardware import LinkSpeed, measured_link
from gpuhist_dist.dask.layout.measuring import measure_link
from gpuhist_dist.params import Params
from gpuhist_dist.version import __version__

METADATA_KEY = f"gpuhist-links-{__version__}"


class LinkStore:
    """The scheduler's metadata holds them, apart for each way of summing."""

    def __init__(self, client: Client, params: Params, settings: NetworkSettings) -> None:
        self._client, self._params, self._settings = client, params, settings
        way = f"{params.device == 'cpu'} {params.collective} {settings.interface}"
        self._keys = [METADATA_KEY, way]

    def load(self) -> list[LinkSpeed]:
        stored = ask_scheduler(self._client, "get_metadata", keys=self._keys, default={})
        return [LinkSpeed(*fields) for fields in stored.values()]

    def save(self, link: LinkSpeed) -> None:
        keys = [*self._keys, f"{link.size} {link.between_hosts}"]
        ask_scheduler(self._client, "set_metadata", keys=keys, value=tuple(link))

    def measure(self, workers: list[str], check: Callable[[], None]) -> None:
        """It takes other workers, or fewer, rather than wait for a fit that holds these."""
        measurement = _Measurement(workers, self)
        _QuietDriver(self._client, self._params, self._settings, measurement, check).run()


def forget_links(client: Client) -> None:
    ask_scheduler(client, "set_metadata", keys=[METADATA_KEY], value={})


def link_among(workers: list[str], links: Iterable[LinkSpeed]) -> LinkSpeed | None:
    return measured_link(links, len(workers), _between_hosts(workers))


def _between_hosts(workers: list[str]) -> bool:
    return len(set(map(get_address_host, workers))) > 1


class _QuietDriver(Driver):
    def relay_warning(self, text: str) -> None:
        """A warning about the collective is for the fit to give, if it comes to use one."""


@dataclass
class _Measurement(Workload):
    workers: list[str]
    store: LinkStore

    def wanted_workers(self) -> WantedWorkers:
        return WantedWorkers(len(self.workers), self.workers, takes_fewer=True)

    def place(self, workers: dict[str, str]) -> RankPlan:
        addresses = list(workers)
        between_hosts = _between_hosts(addresses)
        known = link_among(addresses, self.store.load())  # another fit may have come first

        def measure(group: Group, backend: Backend, emit: Callable[[Any], None]) -> None:
            if group.size > 1:
                emit(measure_link(group, backend, between_hosts))

        return RankPlan(measure, addresses[: 1 if known else None])

    def record(self, event: LinkSpeed) -> None:
        self.store.save(event)
