"""Local paths and fsspec URLs, and the one way in which a file is written.

fsspec is imported only for a URL, or by `locate`: a program that saves locally never loads it.
"""

import contextlib
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from gpuhist_dist.errors import GPUHistError, StorageError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

PathLike = str | os.PathLike[str]

LOCAL_SCHEME = re.compile(r"^(file|local):(//|(?=/))")
S3_SCHEMES = ("s3://", "s3a://")


def local_path(location: PathLike) -> Path | None:
    """None for a URL of another file system."""
    text = LOCAL_SCHEME.sub("", os.fspath(location))
    # Path.expanduser would raise for a file whose name only begins with a tilde.
    return None if "://" in text else Path(os.path.expanduser(text))  # noqa: PTH111


def is_s3(location: PathLike) -> bool:
    return os.fspath(location).startswith(S3_SCHEMES)


@contextlib.contextmanager
def as_os_errors() -> Iterator[None]:
    """Around calls of a file system, since each remote store has exceptions of its own."""
    try:
        yield
    except (OSError, GPUHistError):
        raise
    except Exception as error:
        raise OSError(str(error) or type(error).__name__) from None


@contextlib.contextmanager
def as_storage_errors(failure: str, advice: str = "") -> Iterator[None]:
    """`failure` says what cannot be done, as in "cannot make the folder x"."""
    try:
        yield
    except OSError as error:
        text = f"{failure}{on_worker()}: {reason(error)}"
        raise StorageError(f"{text}; {advice}" if advice else text) from error


def locate(location: PathLike) -> tuple["AbstractFileSystem", str]:
    """The file system, and the path within it."""
    import fsspec

    if is_s3(location):
        from gpuhist_dist.s3 import S3FileSystem

        return S3FileSystem(), S3FileSystem._strip_protocol(location)
    if "://" in os.fspath(location):
        return fsspec.url_to_fs(location)
    # In a plain path "::" is part of a name, where fsspec would see a chain of file systems.
    local = fsspec.filesystem("file")
    return local, local._strip_protocol(location)


def canonical(location: PathLike) -> str:
    """One spelling for all the names of a file: links are followed, and s3a:// is s3://."""
    if (path := local_path(location)) is not None:
        return os.path.realpath(path)
    if "::" in os.fspath(location):  # in "simplecache::s3://bucket/key", the last link is the file
        return canonical(os.fspath(location).rpartition("::")[2])
    try:
        system, name = locate(location)
    except (ImportError, ValueError):  # whoever opens it reports that
        return os.fspath(location)
    return system.unstrip_protocol(name).rstrip("/")


def open_to_read(location: PathLike) -> IO[bytes]:
    """Raises OSError, also for a URL whose file system is unknown or not installed."""
    if (path := local_path(location)) is not None:
        return path.open("rb")
    with as_os_errors():
        system, name = locate(location)
        return system.open(name, "rb")


def reason(error: Exception) -> str:
    """An error's message, without the number and the path that an OSError adds."""
    return getattr(error, "strerror", None) or str(error)


def on_worker() -> str:
    """For a message, since a Dask worker has its own mounts and credentials. Elsewhere, empty."""
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):
            return f" on worker {distributed.get_worker().address}"
    return ""


@contextlib.contextmanager
def atomic_writer(
    location: PathLike,
    *,
    mode: int | None = None,
    follow_links: bool = True,
    draft_name: str | None = None,
) -> Iterator[IO[bytes]]:
    """Whatever happens, the location holds what it held before or all that the block wrote.

    The bytes go to a draft in the same folder, which is synced and then renamed. A local file gets
    the permissions `mode`, or else keeps those that it had. With a fixed `draft_name`, the next
    write removes the draft of a process that was killed. S3 needs no draft. Failures are raised as
    StorageError.
    """
    path = local_path(location)
    failures = Exception if path is None else OSError  # each remote store has errors of its own
    draft_name = draft_name or f".gpuhist-{secrets.token_hex(8)}.tmp"
    if path is None:
        writer = _remote_writer(location, draft_name)
    else:
        target = Path(os.path.realpath(path)) if follow_links else path
        writer = _local_writer(target, target.parent / draft_name, mode)
    try:
        with writer as file:
            yield file
    except GPUHistError:
        raise
    except failures as error:
        where = f"{os.fspath(location)}{on_worker()}"
        raise StorageError(f"cannot write {where}: {reason(error)}") from error


def write_atomically(location: PathLike, content: bytes, *, mode: int | None = None) -> None:
    with atomic_writer(location, mode=mode) as file:
        file.write(content)


class _Abandon(GPUHistError):
    """Leaves a writer's block without replacing the file."""


def check_writable(location: PathLike) -> None:
    """Make a draft and remove it, to raise now what `atomic_writer` would raise later."""
    with contextlib.suppress(_Abandon), atomic_writer(location) as file:
        if is_s3(location):
            cast(Any, file).begin()
        raise _Abandon


@contextlib.contextmanager
def _local_writer(target: Path, draft: Path, mode: int | None) -> Iterator[IO[bytes]]:
    if target.exists() and not target.is_file():
        raise OSError("it is not a regular file")
    try:
        draft.unlink(missing_ok=True)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o666)
        with os.fdopen(descriptor, "wb") as file:
            if mode is None:
                with contextlib.suppress(OSError):
                    shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(descriptor)
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def _remote_writer(location: PathLike, draft_name: str) -> Iterator[IO[bytes]]:
    system, target = locate(location)
    if is_s3(location):
        with system.upload(target) as file:
            yield file
        return
    if system.exists(target) and not system.isfile(target):
        raise OSError("it is not a regular file")
    draft = f"{target.rpartition('/')[0]}/{draft_name}"
    try:
        with system.open(draft, "wb") as file:
            yield file
        system.mv(draft, target)
    except BaseException:
        with contextlib.suppress(Exception):
            system.rm_file(draft)
        raise
