"""The users and the hashes of their tokens, in `STATE/users.json`.

`gpuhist tokens` replaces the file, and a running service reads it again when it has changed.
"""

import contextlib
import fcntl
import hashlib
import re
import secrets
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from pydantic import BaseModel, ValidationError

from gpuhist_dist.errors import ParameterError, StorageError
from gpuhist_dist.service.records import ADMIN, Role, User
from gpuhist_dist.storage import reason, write_atomically

FORMAT = 1
LOCK_SECONDS = 30
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,63}")


class Account(User):
    created_at: datetime
    sha256: str  # A token is 256 random bits, so a slow or salted hash would add nothing.


class _Version(BaseModel):
    format: int


class _Accounts(_Version):
    users: list[Account]


class UserFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> list[Account]:
        try:
            text = self.path.read_bytes()
            if (version := _Version.model_validate_json(text).format) != FORMAT:
                raise StorageError(
                    f"{self.path} has format {version}, but this release reads format {FORMAT}"
                )
            return _Accounts.model_validate_json(text).users
        except FileNotFoundError:
            return []
        except OSError as error:
            raise StorageError(f"cannot read {self.path}: {reason(error)}") from None
        except ValidationError as error:
            raise StorageError(f"{self.path} is damaged: {error.errors()[0]['msg']}") from None

    def create(self, name: str, role: Role) -> str:
        """The new user's token, which cannot be had again."""
        if not NAME.fullmatch(name):
            raise ParameterError(
                f"a user's name is up to 64 ASCII letters, digits and _.@-, not {name[:80]!r}"
            )
        if name.lower() == ADMIN:
            raise ParameterError(
                f"{ADMIN} is the name of the service's own token; choose another, and add --admin"
            )
        token = f"gph_{secrets.token_urlsafe(32)}"
        with self._changing() as accounts:
            for taken in (one.name for one in accounts if one.name.lower() == name.lower()):
                raise ParameterError(f"{taken} has a token; to replace it, revoke it first")
            now = datetime.now(UTC).replace(microsecond=0)
            accounts.append(Account(name=name, role=role, created_at=now, sha256=_hash(token)))
        return token

    def revoke(self, name: str) -> None:
        if name == ADMIN:
            raise ParameterError(
                f"{ADMIN} has the service's own token; to change it, delete STATE/token or set "
                "another GPUHIST_TOKEN, and restart the service"
            )
        with self._changing() as accounts:
            if name not in [one.name for one in accounts]:
                raise ParameterError(f"nobody named {name[:80]!r} has a token in {self.path}")
            accounts[:] = [one for one in accounts if one.name != name]

    @contextlib.contextmanager
    def _changing(self) -> Iterator[list[Account]]:
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with self.path.with_suffix(".lock").open("a") as lock:
                _take(lock)
                yield (accounts := self.read())
                text = _Accounts(format=FORMAT, users=accounts).model_dump_json(indent=1)
                write_atomically(self.path, f"{text}\n".encode(), mode=0o600)
        except OSError as error:
            raise StorageError(f"cannot write {self.path}: {reason(error)}") from None


def _take(lock: IO[str]) -> None:
    deadline = time.monotonic() + LOCK_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.02)
    raise OSError(f"another command has held its lock for {LOCK_SECONDS:g} s")


class Authenticator:
    """Tells whose a token is."""

    def __init__(self, file: UserFile, admin_token: str) -> None:
        self._file, self._admin = file, _hash(admin_token)
        self._cached: tuple[object, dict[str, User]] = (None, {})

    def identify(self, token: str) -> User | None:
        """Hashes are compared, so the time that this takes says nothing of a token."""
        if (given := _hash(token)) == self._admin:
            return User(name=ADMIN, role="administrator")
        try:
            found = self._file.path.stat()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StorageError(f"cannot read {self._file.path}: {reason(error)}") from None
        stamp = (found.st_ino, found.st_ctime_ns, found.st_size)
        if stamp != self._cached[0]:
            users = {one.sha256: User(name=one.name, role=one.role) for one in self._file.read()}
            self._cached = (stamp, users)
        return self._cached[1].get(given)


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
