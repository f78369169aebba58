"""The state folder, which one service at a time may use.

It holds `lock`, `token`, `jobs.sqlite` and, under `jobs/ID/`, a job's checkpoints and its result.
"""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuhist_dist.errors import ParameterError, StorageError
from gpuhist_dist.storage import write_atomically

MODEL = "model.json"
PREDICTIONS = "predictions.csv"


@dataclass(frozen=True)
class StateFolder:
    path: Path

    @property
    def database(self) -> Path:
        return self.path / "jobs.sqlite"

    @property
    def token_file(self) -> Path:
        return self.path / "token"

    def job_folder(self, job: str) -> Path:
        return self.path / "jobs" / job

    def checkpoints(self, job: str) -> Path:
        return self.job_folder(job) / "checkpoints"

    def discard(self, job: str) -> None:
        shutil.rmtree(self.job_folder(job), ignore_errors=True)

    def discard_checkpoints(self, job: str) -> None:
        shutil.rmtree(self.checkpoints(job), ignore_errors=True)

    def token(self) -> str:
        """Made on first use, in a file that only its owner can read."""
        file = self.token_file
        if not file.exists():
            write_atomically(file, f"{secrets.token_urlsafe(32)}\n".encode(), mode=0o600)
        if file.stat().st_mode & 0o077:
            raise StorageError(f"others can read {file}; delete it, or run chmod 600 on it")
        return checked_token(file.read_text(), str(file))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The kernel releases the lock when this process ends, however it ends."""
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            (self.path / "jobs").mkdir(0o700, exist_ok=True)
            self.database.touch(0o600)
            lock = (self.path / "lock").open("a+")
        except OSError as error:
            raise StorageError(f"cannot keep state in {self.path}: {error.strerror}") from None
        with lock:
            lock.seek(0)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StorageError(
                    f"another service ({lock.read().strip()}) is using {self.path}; "
                    "stop it, or give this one its own --state"
                ) from None
            lock.truncate()
            print(f"process {os.getpid()} on {os.uname().nodename}", file=lock, flush=True)
            yield


def checked_token(text: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]+", token := text.strip()):
        raise ParameterError(f"{source} must hold a token: ASCII characters, without spaces")
    return token
