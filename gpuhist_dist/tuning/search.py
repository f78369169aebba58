"""The ranks' part in `tune`: they run the trials, and report on them."""

import contextlib
import dataclasses
import time
from collections.abc import Callable

from gpuhist_dist.backend import Backend
from gpuhist_dist.collective.group import Group, SingleRank
from gpuhist_dist.data.binning.binned import quantise
from gpuhist_dist.data.binning.paging import bytes_per_row
from gpuhist_dist.data.gathering import gather_rows
from gpuhist_dist.data.loading import batch_bytes
from gpuhist_dist.data.shard import Shard
from gpuhist_dist.training.encodings import Encodings
from gpuhist_dist.training.fold_matrices import masked_folds
from gpuhist_dist.training.folds import Order
from gpuhist_dist.tuning.plan import SearchPlan
from gpuhist_dist.tuning.problem import SearchProblem, study
from gpuhist_dist.tuning.running import RunningTrial, Shared
from gpuhist_dist.tuning.state import SearchState
from gpuhist_dist.tuning.trial import (
    Reports,
    Trial,
    Trials,
    count_settled,
    decode,
    encode,
    with_reports,
)

SECONDS_BETWEEN_REPORTS = 0.2
# A running trial's trees are sent to another process only this often. Most never join the blend.
SECONDS_BETWEEN_TREES = 5.0
# Trees that hold this many rows between them fill a GPU, so more at once would gain nothing.
ROWS_TO_FILL_A_GPU = 8_000_000
HISTOGRAM_BYTES_PER_FEATURE = 1 << 20  # of a tree of depth 8
# With fewer trials than workers, a table of this many rows is quicker divided among them all.
MIN_ROWS_TO_DIVIDE = 2_000_000

# A search emits its SearchProblem, and then reports of its trials.
Event = SearchProblem | Reports


@dataclasses.dataclass(frozen=True)
class Search:
    """One attempt at a search, which goes on from `resume` and stops after about `seconds`."""

    plan: SearchPlan
    order: Order
    resume: SearchState
    seconds: float
    remote: bool = False  # whether the caller is in another process

    def run(
        self, whole: Shard, backend: Backend, world: Group, emit: Callable[[Event], None]
    ) -> None:
        """All ranks call this together, and emit the same events."""
        plan, deadline = self.plan, time.monotonic() + self.seconds
        problem, splits = study(plan, whole, self.order, backend, world, self.remote)
        self.resume.refuse_other_search(problem.fingerprint, plan.params.checkpoint_dir)
        emit(problem)
        group: Group = world
        peers: Group = _Alone(world)
        if world.size > 1 and world.all(_takes_own_trials(plan, problem, whole, backend, world)):
            whole, group, peers = _replicated(whole, plan, backend, world), peers, world
        params = plan.trial_params(plan.recipe_settings(0, problem.shape))
        folds = masked_folds(whole, splits, params, backend, group, reads_values=True)
        shared = Shared(plan, problem, folds, Encodings(), backend, group)
        width = _trials_at_once(plan, problem, whole, backend) if group.size == 1 else 1
        with contextlib.closing(_Scheduler(shared, peers, self.resume.trials, width)) as scheduler:
            scheduler.run(emit, deadline, SECONDS_BETWEEN_TREES * self.remote)


class _Alone(SingleRank):
    """One rank of a group, which still hears of the others' faults."""

    def __init__(self, world: Group) -> None:
        self._world = world

    def check(self) -> None:
        self._world.check()


class _Scheduler:
    """The ranks of `peers` each have all rows, and run different trials, `width` at a time."""

    def __init__(self, shared: Shared, peers: Group, resume: Trials, width: int) -> None:
        self._shared, self._peers, self._trials, self._width = shared, peers, resume, width
        numbers = range(len(shared.problem.settings))
        self._waiting = [k for k in numbers if not (k in resume and resume[k].settled)]
        self._own: list[RunningTrial] = []  # until they are settled
        self._own_pass = 0.0  # seconds for a window of each running trial
        self._slowest_passes = [0.0]  # of any peer, in the last two steps; one may have compiled

    def run(self, emit: Callable[[Event], None], deadline: float, between_trees: float) -> None:
        rooms = self._peers.gather_json(self._width)
        trees_due, out_of_time = time.monotonic() + between_trees, False
        while self._waiting or any(not each.settled for each in self._trials.values()):
            if not out_of_time:
                self._start_trials(rooms)
                self._grow(deadline)
            now = time.monotonic()
            ending, with_trees = out_of_time, now >= trees_due
            trees_due = now + between_trees if with_trees else trees_due
            reports = [each.report(self._trials, with_trees, ending) for each in self._own]
            pairs = zip(self._own, reports, strict=True)
            self._own = [trial for trial, report in pairs if not report.settled]
            late = not self._shared.group.all(now < deadline)
            reports, rooms, out_of_time = self._exchange(reports, late)
            self._trials = with_reports(self._trials, reports)
            emit(Reports(reports, count_settled(self._trials)))
            if ending:
                return

    def _start_trials(self, rooms: list[int]) -> None:
        """The ranks take the next trials in turn, while they have room."""
        turns = [
            k for turn in range(max(rooms, default=0)) for k, n in enumerate(rooms) if n > turn
        ]
        for rank, number in zip(turns, self._waiting, strict=False):
            if rank == self._peers.rank:
                earlier = self._trials.get(number, Trial(number))
                self._own.append(RunningTrial(self._shared, earlier))
        del self._waiting[: len(turns)]

    def _grow(self, deadline: float) -> None:
        backend, group = self._shared.backend, self._shared.group
        growing = [trial for trial in self._own if trial.growing]
        on_gpu = group.all(backend.name == "cuda")
        # Peers wait for each other at a report, for up to one pass, so many passes lie between two.
        until = time.monotonic() + max(SECONDS_BETWEEN_REPORTS, 4 * min(self._slowest_passes))
        self._own_pass = 0.0
        while growing:
            began = time.monotonic()
            group.check()
            for _ in range(1 + on_gpu):
                by_trial = (trial.next_window(on_gpu) for trial in growing if trial.growing)
                if works := [work for own in by_trial for work in own]:
                    backend.in_turns(works)
                    for trial in growing:
                        trial.save_margins()
            for trial in growing:
                trial.finish_window()
            self._own_pass = time.monotonic() - began
            before, growing = growing, [trial for trial in growing if trial.growing]
            # With no peers to wait for, the next trial can start at once.
            has_room = len(growing) < len(before) and self._waiting and self._peers.size == 1
            if has_room or not group.all(time.monotonic() < min(until, deadline)):
                return

    def _exchange(self, reports: list[Trial], late: bool) -> tuple[list[Trial], list[int], bool]:
        """All peers' reports, how many more trials each can take, and whether any is late."""
        room = self._width - sum(trial.growing for trial in self._own)
        if self._peers.size == 1:
            return reports, [room], late
        payloads = self._peers.allgather(encode(reports, [room, late, self._own_pass]))
        by_rank, states = zip(*map(decode, payloads), strict=True)
        rooms, lates, passes = zip(*states, strict=True)
        self._slowest_passes = [self._slowest_passes[-1], max(passes)]
        return [report for own in by_rank for report in own], list(rooms), any(lates)

    def close(self) -> None:
        for trial in self._own:
            trial.close()


def _bytes_per_trial(plan: SearchPlan, problem: SearchProblem, shard: Shard) -> int:
    shape = problem.shape
    rows = 2 * shape.n_rows * bytes_per_row(plan.params, shard)
    return len(problem.held_out) * (rows + shape.n_features * HISTOGRAM_BYTES_PER_FEATURE)


def _trials_at_once(
    plan: SearchPlan, problem: SearchProblem, shard: Shard, backend: Backend
) -> int:
    useful = ROWS_TO_FILL_A_GPU // (problem.shape.n_rows * len(problem.held_out))
    fitting = backend.free_bytes() // 2 // _bytes_per_trial(plan, problem, shard)
    paged = plan.params.external_memory in ("host", "disk")
    paged |= bool(shard.binned and not shard.binned.resident)
    return 1 if paged or plan.custom_metric else max(1, min(backend.max_streams, useful, fitting))


def _takes_own_trials(
    plan: SearchPlan, problem: SearchProblem, shard: Shard, backend: Backend, world: Group
) -> bool:
    """Whether this rank should hold all rows. They must fit with a copy, and their bins."""
    shape, own = problem.shape, shard.converted_batches()
    n_bytes = 4 * shape.n_rows * shape.n_features
    if shard.sparse:
        n_bytes = sum(world.gather_json(sum(map(batch_bytes, own))))
    if len(problem.settings) < world.size and shape.n_rows >= MIN_ROWS_TO_DIVIDE:
        return False
    # Ranks on CPUs may well share one machine's memory.
    free = backend.free_bytes() // (world.size if backend.name == "cpu" else 1)
    fits = 4 * n_bytes + _bytes_per_trial(plan, problem, shard) < free // 2
    return fits and plan.params.external_memory in ("auto", "off")


def _replicated(shard: Shard, plan: SearchPlan, backend: Backend, world: Group) -> Shard:
    whole = gather_rows(shard, backend, world)
    if shard.binned and shard.binned.raw_released:  # its values stand for their bins
        cuts = shard.binned.cuts
        quantise(whole, plan.params, backend, _Alone(world), cuts=cuts, release_raw=True)
    return whole
