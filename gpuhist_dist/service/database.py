"""The SQLite file under the store. A change is on the disk when its transaction ends."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpuhist_dist.errors import StorageError
from gpuhist_dist.service.schema import FORMAT, migrate

MAX_ROW_ID = 2**63 - 1


class Database:
    """Safe in any thread. Readers never wait for a writer, since the journal is write-ahead."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._write_lock = threading.Lock()
        self._thread_local = threading.local()
        self._writing_thread: int | None = None
        self._write_failed = False
        try:
            with contextlib.ExitStack() as on_failure:
                self._writer = on_failure.enter_context(contextlib.closing(self._connect()))
                version = self._writer.execute("PRAGMA user_version").fetchone()[0]
                if not 0 <= version <= FORMAT:
                    raise StorageError(
                        f"{path} has format {version}, but this release reads up to {FORMAT}"
                    )
                self._writer.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
                migrate(self._writer, version)
                self._writer.execute("PRAGMA foreign_keys = ON")
                on_failure.pop_all()
        except sqlite3.Error as error:
            raise StorageError(f"{path} cannot be used as a job store: {error}") from None

    def close(self) -> None:
        with self._write_lock:
            self._writer.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        return connection

    def read(self, query: str, *values: Any) -> list[sqlite3.Row]:
        """Within a transaction, this sees what the transaction has written."""
        if self._writing_thread == threading.get_ident():
            return self._writer.execute(query, values).fetchall()
        try:
            if not hasattr(self._thread_local, "reader"):
                self._thread_local.reader = self._connect()
            return self._thread_local.reader.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise StorageError(f"the job store cannot be used: {error}") from None

    def write(self, statement: str, *values: Any) -> None:
        assert self._writing_thread == threading.get_ident(), "outside a transaction"
        self._writer.execute(statement, values)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._write_lock:  # held for one transaction, and SQLite waits 5 s for its own locks
            if not self._path.exists():  # SQLite would write on, to a file that nobody can open
                raise StorageError("the job store cannot be used: its file is gone")
            self._writing_thread = threading.get_ident()
            try:
                with self._writer:
                    yield
            except sqlite3.DatabaseError as error:
                self._write_failed = True
                raise StorageError(f"the job store cannot be used: {error}") from None
            finally:
                self._writing_thread = None
            self._write_failed = False

    def is_writable(self) -> bool:
        """Tries a write, but only after one has failed."""
        if self._write_failed:
            with contextlib.suppress(StorageError), self.transaction():
                self.write(f"PRAGMA user_version = {FORMAT}")
        return not self._write_failed
