"""How a job's updates travel from its process to the service."""

import contextlib
import math
import threading
import time
from collections.abc import Iterable
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from gpuhist_dist.monitor import Update
from gpuhist_dist.service.records import TrialSummary

# Rounds that finish within this time make one update, and so one write to the store.
BATCH_SECONDS = 0.25
BATCHES_PER_HEARTBEAT = 4
MAX_TEXT_LENGTH = 4000


class UpdateSender:
    def __init__(self, service: Connection) -> None:
        self._service = service
        self._lock = threading.RLock()
        self._unsent: Update | None = None
        threading.Thread(target=self._flush_regularly, daemon=True).start()

    def report(self, update: Update) -> None:
        with self._lock:
            history = self._unsent.history if self._unsent and update.kind == "advance" else {}
            for name, metrics in update.history.items():
                for metric, scores in metrics.items():
                    history.setdefault(name, {}).setdefault(metric, []).extend(finite(scores))
            update = replace(update, text=storable(update.text), history=history)
            if update.kind == "advance":
                self._unsent = update
            else:
                self.send(update)

    def send(self, message: Any) -> None:
        """Send at once, after whatever is waiting."""
        with self._lock:
            self._flush()
            self._service.send(message)

    def _flush(self) -> None:
        with self._lock:
            if self._unsent:
                self._service.send(self._unsent)
            self._unsent = None

    def _flush_regularly(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                for _ in range(BATCHES_PER_HEARTBEAT):
                    time.sleep(BATCH_SECONDS)
                    self._flush()
                self.send(None)  # a sign of life


def finite(scores: Iterable[float]) -> list[float | None]:
    """JSON has no NaN or infinity."""
    return [float(score) if math.isfinite(score) else None for score in scores]


def storable_trials(trials: Iterable[dict[str, Any]]) -> list[TrialSummary]:
    rows = (trial | {"error": storable(trial["error"])} for trial in trials)
    return list(map(TrialSummary.model_validate, rows))


def storable(text: str) -> str:
    """A file's name need not be Unicode, and a cell can be of any length."""
    return text[:MAX_TEXT_LENGTH].encode(errors="backslashreplace").decode()
