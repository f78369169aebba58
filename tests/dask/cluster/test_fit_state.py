"""The life of a fit under thousands of orders of events, without a cluster."""

import collections

import pytest

from gpuhist_dist.collective.abort import ATTEMPT_OVER
from gpuhist_dist.dask.cluster.fit_state import DRAINING_SECONDS, WAITING_SECONDS, FitState
from gpuhist_dist.dask.cluster.lease_table import Evict, LeaseTable, Send, WorkerView
from gpuhist_dist.dask.cluster.messages import Message
from gpuhist_dist.training.progress import Round
from tests.dask.cluster.simulation import ROUNDS, TICK, TIMEOUT, World

HARMLESS = [World.add_worker, World.add_fit, World.occupy, World.hold_up_client]
HARMLESS += [World.submit_tasks]
OF_WORKERS = [World.kill, World.retire, World.freeze_or_thaw, World.pause_or_resume, World.cut_link]
OF_FITS = [World.cancel, World.fail_write, World.fail_read, World.fail_rank, World.suspend_client]
OF_FITS += 3 * [World.leave_rank_stuck]  # which needs several ranks that have joined
OF_DASK = [
    World.restart_cluster,
    World.restart_scheduler,
    World.freeze_scheduler,
    World.disconnect_client,
]
# For each fit: four attempts, each with a slow read, a busy worker and a few timeouts.
SECONDS_FOR_A_FIT = 4 * (10 * TIMEOUT + ROUNDS * TICK)


def play(seed, events):
    """Faults come for a while and are never repaired, so only deadlines can end the waits."""
    world = World(seed)
    world.add_fit()
    for _ in range(world.rng.randint(5, 40)):
        while world.rng.random() < 0.25:
            world.happen(world.rng.choice(events))
        world.step()
    world.run_until_ended(SECONDS_FOR_A_FIT * len(world.fits))
    return world


def assert_invariants(world):
    for fit in world.fits:
        assert fit.ended, f"it still waits, in the state {fit.state.state}"
        assert fit.rounds == list(range(len(fit.rounds))), "a round was lost or repeated"
        assert fit.error is not None or len(fit.rounds) == ROUNDS
        assert fit.attempt is None
    if not world.scheduler_frozen:
        assert not (world.table.leases or world.table.queue.held or world.table.queue.waiting)


def test_any_order_of_faults_ends_every_fit_and_frees_every_worker():
    endings = collections.Counter()
    for seed in range(3000):
        try:
            world = play(seed, 3 * HARMLESS + 3 * OF_WORKERS + 2 * OF_FITS + OF_DASK)
            assert_invariants(world)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        endings["waited"] += any(fit.waits for fit in world.fits)
        endings.update(repr(fit.error) if fit.error else bool(fit.restarts) for fit in world.fits)
    assert endings[True] > 100 and endings[False] > 100  # models, with and without restarts
    assert endings["waited"] > 20
    causes = ["no running worker", "has paused", "may run only on", "max_restarts", "is cut off"]
    causes += ["no sign of life", "takes no more", "scheduler is gone", "StorageError", "KeyError"]
    causes += ["does not stop"]
    assert [cause for cause in causes if cause not in str(list(endings))] == []


def test_slowness_alone_costs_no_fit_a_restart_and_no_worker_its_place():
    for seed in range(300):
        world = play(seed, HARMLESS)
        assert_invariants(world)
        assert not world.evicted
        assert all(fit.result and not fit.restarts for fit in world.fits), seed


def test_restarts_that_follow_progress_are_not_counted():
    for seed in range(50):
        world = World(seed)
        world.add_fit()
        (fit,) = world.fits
        fit.pinned_to, replaced_after = None, 0
        while not fit.ended:
            progress = len(fit.rounds) > replaced_after and not fit.restarts_in_a_row
            if progress and fit.state.state == "running":
                replaced_after = len(fit.rounds)
                world.add_worker()
                world.remove(fit.attempt.workers[0])
            world.step()
        assert bool(fit.result) == (fit.max_restarts > 0), (seed, fit.error)
        assert fit.restarts > fit.max_restarts or not fit.result


@pytest.mark.parametrize(("comes_back", "size"), [(True, 2), (False, 1)])
def test_rows_that_need_a_lost_worker_wait_for_it_for_one_timeout(comes_back, size):
    for seed in range(50):
        world = World(seed)
        world.workers.clear()
        world.add_worker(), world.add_worker(), world.add_fit()
        (fit,) = world.fits
        fit.state, fit.max_restarts = FitState(TIMEOUT, 1), 1
        fit.state.start()
        fit.pinned_to, fit.max_workers, fit.workers_needed = None, None, 2
        while not fit.rounds:
            world.step()
        world.remove(fit.attempt.workers[0])
        while not (fit.waits or fit.ended):
            world.step()
        if comes_back:
            world.add_worker()
        world.run_until_ended(SECONDS_FOR_A_FIT)
        assert (len(fit.result), fit.restarts) == (size, 1), seed
        assert fit.waits == (1 if comes_back else TIMEOUT / WAITING_SECONDS), seed


@pytest.mark.parametrize("how", ["suspended_until", "stuck_until"])
def test_a_client_that_never_comes_back_does_not_keep_its_workers(how):
    world = World(0)
    world.add_worker()
    world.add_fit()
    (fit,) = world.fits
    fit.pinned_to = fit.max_workers = None
    while not fit.rounds:
        world.step()
    setattr(fit, how, 1e9)
    world.remove(fit.attempt.workers[0])
    world.run_until_ended(4 * TIMEOUT)
    assert not world.table.holders


def running_on_two_ranks():
    state = FitState(TIMEOUT, 3)
    state.start()
    state.handle(Message("inputs-ready"))
    state.handle(Message("granted", None, {}))
    state.handle(Message("placed", None, (["a", "b"], False)))
    state.handle(Message("shards-ready"))
    state.handle(Message("event", 0, "a line"))
    return state


@pytest.mark.parametrize(
    ("answer", "action"),
    [(Message("worker-lost", "b"), "open_lease"), (Message("workers-checked"), "fail")],
)
def test_a_task_that_fails_in_mid_run_is_blamed_on_a_lost_worker_if_there_is_one(answer, action):
    state = running_on_two_ranks()
    assert state.handle(Message("task-failed", None, OSError())) == [("check_workers", None)]
    assert state.handle(answer)[-1].action == action


def test_an_exception_waits_only_briefly_for_rank_zeros_last_rounds():
    state, error = running_on_two_ranks(), KeyError()
    assert state.handle(Message("raised", 1, error)) == []
    assert state.handle(Message("event", 0, "a line")) == [("record", "a line")]
    assert state.handle(Message("tick", None, DRAINING_SECONDS))[-1] == ("fail", error)


@pytest.mark.parametrize("reasons", [("it stalled", ATTEMPT_OVER), (ATTEMPT_OVER, "it stalled")])
def test_a_restart_is_put_down_to_the_rank_that_stopped_first(reasons):
    state = running_on_two_ranks()
    for rank, reason in enumerate(reasons):
        state.handle(Message("interrupted", rank, (reason, ())))
    assert dict(state.handle(Message("workers-checked")))["warn_of_restart"].startswith(
        "it stalled"
    )


def kinds_sent(table):
    return [each.message.kind for each in table.instructions if isinstance(each, Send)]


def test_a_paused_worker_is_waited_for_while_it_spills():
    table = LeaseTable()
    table.open("lease", "client", TIMEOUT, "job")
    for step in range(100):
        table.observe({"w": WorkerView("id", "paused", step, activity=min(step, 90))})
        table.tick(TICK, 0, {})
        assert kinds_sent(table) == (["worker-paused"] if step > 90 + TIMEOUT / TICK else [])


def test_a_collection_waits_for_workers_and_a_stalled_scheduler_expires_nothing():
    table = LeaseTable()
    table.open("patient", "client", TIMEOUT, "collection")
    for _ in range(100):
        table.tick(TICK, 0, {})
    table.open("fit", "client", TIMEOUT, "fit")
    for _ in range(3):
        table.tick(100 * TIMEOUT, 0, {})
    assert kinds_sent(table) == []


def test_a_stuck_rank_costs_its_worker_only_once_somebody_waits():
    table = LeaseTable()
    table.observe({"w": WorkerView("id", "running", 0)})
    table.report_stuck("closed", "w")
    assert table.instructions == []
    table.open("next", "client", TIMEOUT, "collection")
    table.report_stuck("closed", "w")
    assert table.instructions == [Evict("w", restart=True)]


def test_workers_that_a_restart_will_end_are_not_leased():
    table, old = LeaseTable(), {"old": WorkerView("1", "running", 0)}
    table.observe(old)
    table.restart_cluster()
    table.open("lease", "client", TIMEOUT, "fit")
    table.request_workers("lease", None)
    table.observe(old | {"new": WorkerView("2", "running", 0)})
    table.tick(TICK, 0, {})
    assert [lease.workers for lease in table.holders] == [("new",)]


@pytest.mark.parametrize(("left", "ticks"), [(range(20, -1, -1), 21), (30 * [5], 8)])
def test_tasks_that_waited_for_a_fit_go_before_the_next_while_they_move(left, ticks):
    table = LeaseTable()
    table.observe({"w": WorkerView("id", "running", 0)})
    for name in ("first", "second"):
        table.open(name, name, TIMEOUT, "fit")
        table.request_workers(name, None)
    table.observe({"w": WorkerView("id", "running", 0)}, backlog=1)
    table.close("first")
    for step, backlog in enumerate(left):
        if table.holders:
            break
        table.observe({"w": WorkerView("id", "running", step)}, backlog)
        table.tick(TICK, 0, {})
        ticks -= 1
    assert ticks == 0 and [lease.name for lease in table.holders] == ["second"]


@pytest.mark.parametrize("evicted_for", [None, "is cut off (rank 1 is gone)"])
@pytest.mark.parametrize("rounds", [0, 1])
def test_workers_that_die_before_any_round_point_to_memory(rounds, evicted_for):
    state = FitState(TIMEOUT, 0)
    state.start()
    for epoch in range(rounds):
        state.handle(Message("event", 0, Round(epoch, [], [], [], [], {}, {}, False, {})))
    *_, (action, error) = state.handle(Message("worker-lost", "a", evicted_for))
    assert action == "fail" and ("out of memory" in str(error)) == (not (rounds or evicted_for))
