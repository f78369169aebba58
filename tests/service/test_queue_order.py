"""The order of the queue, and what a waiting job is told."""

import itertools
import random

from gpuhist_dist.service.queue_order import MAX_OVERTAKES, QueuedJob, Turns, in_order
from gpuhist_dist.service.waiting import QueueConditions, QueuePlaces


def job(name, priority=0, **more):
    """Its owner is the first letter of its name."""
    return QueuedJob(name, None, name[0], priority, **more)


def order(jobs, users=""):
    return " ".join(start.job.id for start in in_order(jobs, Turns(tuple(users))))


def test_users_take_turns_within_a_priority():
    jobs = [job(name) for name in ("a1", "a2", "a3", "b1", "b2", "c1")]
    assert order(jobs) == "a1 b1 c1 a2 b2 a3"
    assert order(jobs, users="ba") == "c1 b1 a1 b2 a2 a3"
    assert order([job("a0", -1), *jobs, job("b3", 5)]) == "b3 a1 c1 b1 a2 b2 a3 a0"


def test_a_job_that_resumes_keeps_its_turn():
    jobs = [job("b1"), job("a1"), job("a2", requeued="suspended"), job("c1", 1)]
    assert order(jobs, users="ba") == "c1 a2 b1 a1"


def explain(queued, conditions):
    places = QueuePlaces(queued, conditions)
    return {job.id: places.explain(job.id) for job in queued}


def random_job(rng, number):
    return job(f"{rng.choice('abcd')}{number}", rng.choice([-3, 0, 0, 2, 100]))


def test_the_places_are_the_order_in_which_jobs_then_start():
    for seed in range(100):
        rng = random.Random(seed)
        queued, turns = [random_job(rng, number) for number in range(40)], Turns()
        places = explain(queued, QueueConditions(turns, 1, 1, None))
        for place in range(1, 41):
            start = next(in_order(queued, turns))
            assert places[start.job.id].place == place
            queued.remove(start.job)
            turns = start.turns


def test_nothing_starves_however_many_urgent_jobs_keep_coming():
    for seed in range(100):
        rng, numbers = random.Random(seed), itertools.count()
        queued, turns = [random_job(rng, next(numbers)) for _ in range(10)], Turns()
        first_ten = set(queued)
        for _ in range(10 * (MAX_OVERTAKES + 1) + 4 * 10):
            queued += [job(f"{rng.choice('abcd')}{next(numbers)}", 100) for _ in range(2)]
            start = next(in_order(queued, turns))
            queued.remove(start.job)
            turns = start.turns
        assert not first_ten & set(queued), seed


def test_an_overdue_job_goes_first_once():
    jobs = [job("a1"), job("a2"), *(job(f"b{number}", 1) for number in range(20))]
    assert [order(jobs).split().index(name) for name in ("a1", "a2")] == [8, 17]


def test_each_waiting_job_is_told_why():
    queued = [job("a1", waits_for="x"), job("a2", requeued="suspended"), job("b1", 1), job("c1", 1)]
    conditions = QueueConditions(Turns(), 4, 3, None)
    told = {
        name: (one.place, one.reason, one.text) for name, one in explain(queued, conditions).items()
    }
    assert told == {
        "b1": (1, "workers", "needs 4 workers, with 1 of 4 free"),
        "c1": (2, "turn", "behind 1 job"),
        "a2": (
            3,
            "priority",
            "suspended for a higher priority; behind 2 jobs, 2 of a higher priority",
        ),
        "a1": (4, "model", "waits for the model of job x"),
    }
    assert explain(queued, conditions._replace(workers=0))["b1"].reason == "cluster"
    assert explain(queued, conditions._replace(storage="full"))["c1"].reason == "storage"
