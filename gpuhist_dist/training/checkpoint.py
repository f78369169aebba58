"""Checkpoints in a folder, local or behind an fsspec URL.

`checkpoint-ROUNDS.zip` holds `model.ubj`, an ordinary model file, and `state.json`. A zip file
carries a checksum for each, which shows when a file is incomplete. The last two are kept.
"""

import io
import json
import re
import secrets
import warnings
import zipfile
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic, Protocol, TypeVar

from gpuhist_dist.booster import Booster
from gpuhist_dist.errors import GPUHistWarning, ModelError, StorageError
from gpuhist_dist.params import Params
from gpuhist_dist.storage import (
    as_os_errors,
    atomic_writer,
    check_writable,
    local_path,
    locate,
    on_worker,
)
from gpuhist_dist.training.progress import RunState

FORMAT = 1
NAME = re.compile(r"checkpoint-(\d+)\.zip")
DRAFT = "checkpoint.draft"
STATE = ("epochs", "history", "changes", "stopped", "fingerprint")


class CheckpointConflict(StorageError):
    """Another run has written to the folder since this one read it."""


class Resumable(Protocol):
    @property
    def epochs(self) -> int: ...

    @property
    def fingerprint(self) -> dict[str, str]: ...


State = TypeVar("State", bound=Resumable)


class CheckpointFolder(ABC, Generic[State]):
    kind: str  # the call whose checkpoints these are

    def __init__(self, location: str) -> None:
        self.location = location
        try:
            self._files, self._folder = locate(location)
        except (ImportError, ValueError) as error:
            raise StorageError(f"checkpoint_dir={location!r} cannot be used: {error}") from error
        self._good: list[str] = []  # files known to be whole, oldest first
        self._own: set[str] = set()  # those that it found at the start or wrote, and may remove
        self._left: set[str] = set()  # those that it is done with, such as an identical run's

    def load(self, params: Params) -> State | None:
        """The latest whole checkpoint, if there is one."""
        try:
            self._own = set(names := self._names())
            for name in names:
                if progress := self._decode(name, self._read(name), params):
                    self._good = [name]
                    return progress
        except OSError as error:
            raise StorageError(
                f"cannot read the checkpoints in {self.location}{on_worker()}: {error}"
            ) from error
        return None

    def save(self, progress: State) -> None:
        name = f"checkpoint-{progress.epochs:06}.zip"
        content = self._encode(progress)
        try:
            self._files.makedirs(self._folder, exist_ok=True)
        except Exception as error:  # each fsspec store has errors of its own
            raise StorageError(f"cannot write a checkpoint in {self.location}: {error}") from error
        self._refuse_other_run(progress)
        # Links are not followed: one that is left in the folder must not lead a write out of it.
        with atomic_writer(self._path(name), follow_links=False, draft_name=DRAFT) as file:
            file.write(content)
        self._own.add(name)
        self._good = [*(good for good in self._good if good != name), name][-2:]
        for stale in self._own - set(self._good):
            with suppress(OSError), as_os_errors():  # the right to delete is not needed
                self._files.rm_file(f"{self._folder}/{stale}")
            self._own.discard(stale)
            self._left.add(stale)

    def check_writable(self) -> None:
        check_writable(self._path(secrets.token_hex(8)))  # a name that no link can have

    def _path(self, name: str) -> str:
        return f"{self._folder if local_path(self.location) else self.location.rstrip('/')}/{name}"

    def _refuse_other_run(self, progress: State) -> None:
        """A fit can wait a long time for its workers, while another takes the folder."""
        names = []
        with suppress(OSError):  # the write reports a folder that cannot be used
            names = self._names()
        for name in set(names) - self._own - self._left:
            theirs = progress.fingerprint
            with suppress(Exception), zipfile.ZipFile(io.BytesIO(self._read(name))) as archive:
                theirs = json.loads(archive.read("state.json"))["fingerprint"]
            if theirs != progress.fingerprint:
                raise CheckpointConflict(
                    f"another run has written {name} in {self.location}; give each its own "
                    "checkpoint_dir"
                )
            self._left.add(name)

    def _read(self, name: str) -> bytes:
        with as_os_errors():
            return self._files.cat_file(f"{self._folder}/{name}")

    def _names(self) -> list[str]:
        """The checkpoints in the folder, latest first."""
        self._files.invalidate_cache(self._folder)
        try:
            with as_os_errors():
                paths = self._files.ls(self._folder, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        found = filter(None, (NAME.fullmatch(path.rpartition("/")[2]) for path in paths))
        return [match[0] for match in sorted(found, key=lambda match: -int(match[1]))]

    def _decode(self, name: str, content: bytes, params: Params) -> State | None:
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                state = json.loads(archive.read("state.json"))
                version, kind = state["format"], state.get("kind", "train")
                if (version, kind) == (FORMAT, self.kind):
                    return self._restored(state, archive, params)
        except ModelError as error:  # its checksum was right: it is whole, and must not be replaced
            raise StorageError(f"{name} in {self.location} cannot be used: {error}") from None
        except Exception as error:  # damage to a zip file's own tables can raise almost anything
            message = f"{name} in {self.location} is damaged ({error}), and is passed over"
            warnings.warn(message, GPUHistWarning, 2)
            return None
        if kind != self.kind:
            raise StorageError(
                f"{name} in {self.location} was written by {kind}, not by {self.kind}; use another "
                "checkpoint_dir"
            )
        raise StorageError(
            f"{name} in {self.location} has format {version}, but this release reads "
            f"format {FORMAT}; upgrade gpuhist_dist"
        )

    def _encode(self, progress: State) -> bytes:
        own, files = self._contents(progress)
        common = {"epochs": progress.epochs, "fingerprint": progress.fingerprint}
        state = {"format": FORMAT, "kind": self.kind, **common, **own}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("state.json", json.dumps(state))
            for name, content in files.items():
                archive.writestr(name, content)
        return buffer.getvalue()

    @abstractmethod
    def _contents(self, progress: State) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Further entries of state.json, and the other files."""

    @abstractmethod
    def _restored(
        self, state: dict[str, Any], archive: zipfile.ZipFile, params: Params
    ) -> State: ...


class CheckpointStore(CheckpointFolder[RunState]):
    """The checkpoints of `train`."""

    kind = "train"

    def booster(self, name: str) -> Booster:
        """The model in one checkpoint, with its history."""
        try:
            progress = self._decode(name, self._read(name), Params())
        except OSError as error:
            raise StorageError(f"cannot read {name} in {self.location}: {error}") from error
        if progress is None:
            raise StorageError(f"{name} in {self.location} holds no usable model")
        return progress.booster()

    def _contents(self, progress: RunState) -> tuple[dict[str, Any], dict[str, bytes]]:
        state = {key: getattr(progress, key) for key in STATE}
        # JSON would turn a dict's column numbers into names. A parameter may be written as text.
        changes = progress.changes.items()
        state["changes"] = {
            key: repr(new) if isinstance(new, dict) else new for key, new in changes
        }
        return state, {"model.ubj": bytes(progress.booster().save_raw("ubj"))}

    def _restored(
        self, state: dict[str, Any], archive: zipfile.ZipFile, params: Params
    ) -> RunState:
        model = Booster(model_file=bytearray(archive.read("model.ubj")))._ensemble
        # The first release wrote other base_weights. The run's own trees get today's, as they
        # would have in an undisturbed run.
        first = model.round_starts[max(0, model.n_rounds - state["epochs"])]
        own = model.trees[first:]
        model.trees[first:] = [replace(tree, keeps_leaf_weights=False) for tree in own]
        return RunState(model, params, **{key: state[key] for key in STATE})
