"""The state from which a search can go on, and its checkpoints.

`checkpoint-N.zip` holds `state.json` and `trials.npz`, where N counts the reports so far.
"""

import zipfile
from typing import Any, NamedTuple

from gpuhist_dist.errors import StorageError
from gpuhist_dist.params import Params
from gpuhist_dist.training.checkpoint import CheckpointFolder
from gpuhist_dist.tuning.trial import Trials, decode, encode

SETTINGS_OF = "the settings of trial "


class SearchState(NamedTuple):
    trials: Trials
    fingerprint: dict[str, str]
    epochs: int = 0  # reports so far

    def refuse_other_search(self, hashes: dict[str, str], folder: str | None) -> None:
        """A search may go on with more trials, but not with fewer than have started."""
        started = {f"{SETTINGS_OF}{number}" for number in self.trials}
        parts = [
            part
            for part in hashes | self.fingerprint
            if hashes.get(part) != self.fingerprint.get(part)
            and (part in started or not part.startswith(SETTINGS_OF))
        ]
        if self.trials and parts:
            fault = f"is from a search that differs in: {', '.join(parts[:3])}"
            if parts[0] in started and parts[0] not in hashes:
                fault = f"already has {len(started)} trials, which is more than are asked for"
            raise StorageError(
                f"the checkpoint in {folder} {fault}. Use another checkpoint_dir, or empty this one"
            )


class SearchCheckpoints(CheckpointFolder[SearchState]):
    kind = "tune"

    def _contents(self, progress: SearchState) -> tuple[dict[str, Any], dict[str, bytes]]:
        return {}, {"trials.npz": encode(progress.trials.values(), None)}

    def _restored(
        self, state: dict[str, Any], archive: zipfile.ZipFile, params: Params
    ) -> SearchState:
        trials, _ = decode(archive.read("trials.npz"))
        by_number = {trial.number: trial for trial in trials}
        return SearchState(by_number, state["fingerprint"], state["epochs"])
