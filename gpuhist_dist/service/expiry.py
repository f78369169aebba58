"""Deletes the jobs that finished longer ago than `--delete-after`."""

import contextlib
import logging
import re
import threading
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from gpuhist_dist.errors import ParameterError, StorageError
from gpuhist_dist.service.state_folder import StateFolder
from gpuhist_dist.service.store import Store, timestamp
from gpuhist_dist.terminal import counted

UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
MAX_SECONDS_BETWEEN_CHECKS = 60
JOBS_PER_TRANSACTION = 100

log = logging.getLogger(__package__)


def parse_age(text: str) -> timedelta:
    found = re.fullmatch(r"([1-9][0-9]{0,4})([smhd])", text)
    if not found:
        raise ParameterError(
            f"--delete-after takes 1 to 99999 and a unit, as in 30d, 12h, 45m or 90s, not {text!r}"
        )
    return timedelta(**{UNITS[found[2]]: int(found[1])})


def delete_expired(store: Store, folder: StateFolder, age: timedelta) -> int:
    """Deletes a few, and returns how many."""
    cutoff = timestamp(datetime.now(UTC) - age)
    jobs = folder.even_when_full(lambda: store.delete_finished_before(cutoff, JOBS_PER_TRANSACTION))
    for job in jobs:
        folder.discard(job)
    return len(jobs)


@contextlib.contextmanager
def deleting_expired(store: Store, folder: StateFolder, age: timedelta) -> Iterator[None]:
    closing = threading.Event()

    def run() -> None:
        pause = 0.0
        while not closing.wait(pause):
            count = 0
            with contextlib.suppress(StorageError):  # which /healthz reports
                count = delete_expired(store, folder, age)
            if count:
                log.info("deleted %s, finished over %s ago", counted(count, "job"), age)
            # A pause even between batches, so that requests get their turn at the store.
            pause = 0.05 if count else min(age.total_seconds() / 2, MAX_SECONDS_BETWEEN_CHECKS)

    thread = threading.Thread(target=run, name="expiry")
    thread.start()
    try:
        yield
    finally:
        closing.set()
        thread.join()
