"""The state folder, which one service at a time may use.

It holds `lock`, `token`, `users.json`, `cluster.pem`, `reserve`, `jobs.sqlite` and, under
`jobs/ID/`, a job's checkpoints and its result.
"""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gpuhist_dist.errors import ParameterError, StorageError
from gpuhist_dist.service.records import StorageProblem
from gpuhist_dist.storage import reason, write_atomically

MODEL = "model.json"
PREDICTIONS = "predictions.csv"
MIN_FREE_BYTES = 128 << 10
MAX_RESERVE_BYTES = 4 << 20

T = TypeVar("T")


@dataclass(frozen=True)
class StateFolder:
    path: Path

    @property
    def database(self) -> Path:
        return self.path / "jobs.sqlite"

    @property
    def token_file(self) -> Path:
        return self.path / "token"

    @property
    def users_file(self) -> Path:
        return self.path / "users.json"

    @property
    def cluster_credentials(self) -> Path:
        return self.path / "cluster.pem"

    @property
    def reserve(self) -> Path:
        return self.path / "reserve"

    def job_folder(self, job: str) -> Path:
        return self.path / "jobs" / job

    def checkpoints(self, job: str) -> Path:
        return self.job_folder(job) / "checkpoints"

    @contextlib.contextmanager
    def writing_to(self, job: str) -> Iterator[Path]:
        """A job's folder. What the block writes is on the disk before the store can say so."""
        folder = self.job_folder(job)
        with self._as_storage_errors():
            folder.mkdir(exist_ok=True)
        yield folder
        with self._as_storage_errors():
            for each in (folder, folder.parent):
                descriptor = os.open(each, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def save_model(self, job: str, model: bytes) -> None:
        with self.writing_to(job) as folder:
            write_atomically(folder / MODEL, model)

    def problem(self) -> StorageProblem | None:
        try:
            disk = os.statvfs(self.database)
        except OSError:
            return "missing"
        if disk.f_flag & os.ST_RDONLY:
            return "read-only"
        # Some network file systems report no size at all.
        return "full" if disk.f_blocks and disk.f_bavail * disk.f_frsize < MIN_FREE_BYTES else None

    def reserve_room(self) -> None:
        """Even deleting a job is a write to the store. On a full disk it gets this file's room."""
        with contextlib.suppress(OSError, StorageError):
            size = min(MAX_RESERVE_BYTES, shutil.disk_usage(self.path).free // 8)
            if not self.reserve.exists() or self.reserve.stat().st_size < size // 2:
                write_atomically(self.reserve, os.urandom(size))  # which no disk compresses

    def release_reserve(self) -> None:
        with contextlib.suppress(OSError):
            self.reserve.unlink()

    def even_when_full(self, change: Callable[[], T]) -> T:
        try:
            return change()
        except StorageError:
            self.release_reserve()
            return change()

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
        with self._as_storage_errors():
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            (self.path / "jobs").mkdir(0o700, exist_ok=True)
            self.database.touch(0o600)
            lock = (self.path / "lock").open("a+")
        with lock:
            lock.seek(0)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StorageError(
                    f"another service ({lock.read().strip()}) is using {self.path}; "
                    "stop it, or give this one its own --state"
                ) from None
            self.release_reserve()  # so that the service also starts on a full disk
            with self._as_storage_errors():
                lock.truncate()
                os.write(
                    lock.fileno(), f"process {os.getpid()} on {os.uname().nodename}\n".encode()
                )
            yield

    @contextlib.contextmanager
    def _as_storage_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"cannot keep state in {self.path}: {reason(error)}") from None


def checked_token(text: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]+", token := text.strip()):
        raise ParameterError(f"{source} must hold a token: ASCII characters, without spaces")
    return token
