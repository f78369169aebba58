"""Carries a fit's layout out: asks the workers, chooses, says so, and sets the ranks' group up."""

import asyncio
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from distributed import Client, Worker, get_worker

from gpuhist_dist.backend import Backend
from gpuhist_dist.collective.group import Group
from gpuhist_dist.collective.packing import PackingGroup
from gpuhist_dist.dask.cluster.calling import max_workers
from gpuhist_dist.dask.cluster.driver import WantedWorkers
from gpuhist_dist.dask.cluster.futures import ask_scheduler
from gpuhist_dist.dask.cluster.polling import check_caller, on_loop, result_of
from gpuhist_dist.dask.cluster.rank import RankFunction
from gpuhist_dist.dask.cluster.settings import NetworkSettings
from gpuhist_dist.dask.layout.choice import LayoutChoice, RowLocations
from gpuhist_dist.dask.layout.costs import estimate
from gpuhist_dist.dask.layout.explanation import describe, explain
from gpuhist_dist.dask.layout.hardware import LinkSpeed, WorkerProfile, spans_hosts
from gpuhist_dist.dask.layout.links import LinkStore, link_among
from gpuhist_dist.dask.layout.measuring import measure_link, profile_of
from gpuhist_dist.dask.layout.work import FitShape, SplitMode
from gpuhist_dist.errors import DeviceError, GPUHistWarning, ParameterError
from gpuhist_dist.monitor import current_monitor
from gpuhist_dist.params import Params

# The warning waits until using all the workers has lost this much, which a short fit never does.
MIN_LOST_SECONDS = 0.5
WAITING = "Waiting up to {:g} s for the lost workers, since memory looks short on the others"


class GroupReport(NamedTuple):
    """What the ranks of a fit tell the client before they train."""

    profiles: list[WorkerProfile]
    link: LinkSpeed


@dataclass(frozen=True)
class OnTunedGroup:
    """Measures the links if nobody has, and runs a function with packed sums if that is quicker."""

    function: RankFunction
    shape: FitShape
    split: SplitMode
    link: LinkSpeed | None

    def __call__(self, group: Group, backend: Backend, emit: Callable[[Any], None]) -> Any:
        if group.size > 1:
            own = profile_of(get_worker(), self.shape.params.device, self.shape.params.nthread)
            profiles = [WorkerProfile(*fields) for fields in group.gather_json(own)]
            link = self.link or measure_link(group, backend, spans_hosts(profiles))
            emit(GroupReport(profiles, link))
            found = estimate(self.shape, profiles, self.split, link)
            # Rank 0 decides, since hosts may round the estimates differently.
            if pack_above := group.gather_json(found.pack_above)[0]:
                group = PackingGroup(group, backend, pack_above)
        return self.function(group, backend, emit)


class LayoutPlanner:
    """For one fit. Each attempt calls `wanted_workers`, `split_for` those it got, and `tuned`.

    `note` is given the line that says what was chosen, and `check` raises to end a wait.
    """

    def __init__(
        self,
        client: Client,
        params: Params,
        settings: NetworkSettings,
        note: Callable[[str], None],
        check: Callable[[], None],
    ) -> None:
        self._client, self._params, self._note, self._check = client, params, note, check
        self._store = LinkStore(client, params, settings)
        # A job's number of workers is a limit, which a smaller cluster need not reach.
        self._limit = max_workers.get()
        self._wanted = self._limit if self._limit and params.workers == "all" else params.workers
        if self._limit and isinstance(self._wanted, int):
            self._wanted = min(self._wanted, self._limit)
        self._noted = ""
        self._advice: tuple[float, str] | None = None  # after how many rounds to warn, and of what
        self._may_advise = self._wanted == "all" and params.verbosity > 0
        if isinstance(params.workers, int):
            present = len(ask_scheduler(client, "ncores"))
            if params.workers > max(present, 1):
                raise ParameterError(
                    f"workers={params.workers}, but the cluster has {present}; ask for fewer, or "
                    f"wait for more with client.wait_for_workers({params.workers})"
                )

    def wanted_workers(self, shape: FitShape, locations: RowLocations) -> WantedWorkers:
        wanted, splits = self._wanted, _splits(self._params, self._wanted)
        cluster = self._profiles() if wanted == "auto" or len(splits) > 1 else []
        self._choice = LayoutChoice(shape, locations, cluster, self._store.load(), splits)
        count = wanted if isinstance(wanted, int) else self._limit
        if not cluster:
            return WantedWorkers(count, locations.workers_with_rows() if count else ())
        most = min(count or len(cluster), len(cluster))
        chosen = self._best_on_measured_links(range(1 if wanted == "auto" else most, most + 1))
        if wanted == "all":
            return WantedWorkers()
        others = [worker.address for worker in self._choice.ordered()]
        preferred = list(dict.fromkeys([*chosen, *others]))
        return WantedWorkers(len(chosen) if wanted == "auto" else count, preferred)

    def _best_on_measured_links(self, sizes: range) -> Sequence[str]:
        """Links are measured only once a layout that uses them looks best."""
        while True:
            choice = self._choice
            best = choice.best(choice.groups(sizes))
            if not (workers := choice.unmeasured(best)):
                return best.workers
            self._store.measure(workers, self._check)
            self._choice = replace(choice, links=self._store.load())
            if self._choice.links == choice.links:  # other fits hold those workers
                return best.workers

    def fits_on(self, workers: Sequence[str]) -> bool:
        """Rows from files do not count, since they are read again if there is no room."""
        group, locations = self._profiles(workers), replace(self._choice.locations, read_bytes=0)
        choice = replace(self._choice, cluster=group, locations=locations)
        if not group or choice.best([group]).fits:
            return True
        if self._params.verbosity and self._noted != WAITING:
            self._noted = WAITING
            self._note(WAITING.format(self._params.timeout))
        return False

    def split_for(self, workers: Sequence[str]) -> SplitMode:
        """These may be others than were wanted, if another fit holds those."""
        choice = self._choice
        group = [worker for worker in choice.cluster if worker.address in workers]
        if len(group) < len(workers):
            return choice.splits[0]
        layout = choice.best([group])
        if self._wanted == "auto" and len(group) < len(choice.cluster):
            self._limit = len(group)  # after a fault, it must not wait for fits on the others
            if monitor := current_monitor.get():
                monitor.took_workers(len(group), layout.seconds)
        if self._params.verbosity and self._noted != describe(layout, len(choice.cluster)):
            self._noted = describe(layout, len(choice.cluster))
            self._note(explain(choice, layout))
        return layout.split

    def tuned(self, function: RankFunction, workers: list[str], split: SplitMode) -> RankFunction:
        """It emits a `GroupReport` before the function's events, which is for `record`."""
        choice = self._choice
        return OnTunedGroup(function, choice.shape, split, link_among(workers, choice.links))

    def record(self, report: GroupReport) -> None:
        choice, (profiles, link) = self._choice, report
        if not link_among([worker.address for worker in profiles], choice.links):
            self._store.save(link)
        if not self._may_advise:
            return
        choice = replace(choice, cluster=profiles, links=[link, *choice.links], optimistic=False)
        on_all = choice.best([profiles])
        choice = replace(choice, splits=_splits(self._params, "auto"))
        best = choice.best(choice.groups())
        self._advice = None
        if on_all.seconds > 2 * best.seconds:
            lost_in_a_round = (on_all.seconds - best.seconds) / max(choice.shape.rounds, 1)
            text = (
                f"workers='auto' would be about {math.floor(on_all.seconds / best.seconds)} times "
                f"as quick, for the same model, by training on {describe(best, len(profiles))}"
            )
            self._advice = MIN_LOST_SECONDS / lost_in_a_round, text

    def advise_after(self, rounds: int) -> None:
        """Warn once, if the fit is on all the workers and that has cost it enough by now."""
        if self._may_advise and self._advice and rounds >= self._advice[0]:
            self._may_advise = False
            warnings.warn(self._advice[1], GPUHistWarning, stacklevel=2)

    def _profiles(self, workers: Sequence[str] = ()) -> list[WorkerProfile]:
        """Of these, or all that run. One that fails to answer is left to the lease."""
        client, params = self._client, self._params

        async def ask(address: str) -> Any:
            async with asyncio.timeout(params.timeout):
                arguments = params.device, params.nthread
                answers = await client.run(_profile_off_the_loop, *arguments, workers=[address])
            return answers[address] and WorkerProfile(*answers[address])

        async def ask_all(addresses: list[str]) -> list[Any]:
            return await asyncio.gather(*map(ask, addresses), return_exceptions=True)

        def check() -> None:
            self._check()
            check_caller(client)

        running = list(workers or ask_scheduler(client, "ncores_running"))
        answers = result_of(on_loop(client, ask_all(running)), check)
        return [answer for answer in answers if isinstance(answer, WorkerProfile)]


def _splits(params: Params, workers: str | int) -> tuple[SplitMode, ...]:
    """Those to choose from. The first is taken if there is nothing to go by."""
    if params.tree_method == "exact":
        return ("col",)
    unset = "data_split_mode" not in params.model_fields_set
    if params.data_split_mode == "auto" or (unset and workers == "auto"):
        return ("row", "col")
    return (params.data_split_mode,)


async def _profile_off_the_loop(device: str, nthread: int, dask_worker: Worker) -> tuple[Any, ...]:
    """Empty if the device cannot be used. Dask would log a traceback for that on every worker."""
    try:
        return tuple(await asyncio.to_thread(profile_of, dask_worker, device, nthread))
    except DeviceError:
        return ()
