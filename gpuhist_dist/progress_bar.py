"""A job's progress on standard error, for the command and the service's client."""

import sys
import time
from typing import Any

from gpuhist_dist.monitor import Update, last_scores
from gpuhist_dist.terminal import printable, say, scores_text

SECONDS_BETWEEN_LINES = 5.0


class ProgressBar:
    """Shows updates: as a bar on a terminal, and as a line every few seconds in a log."""

    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: Any = None
        self._next_line = 0.0
        self.done = 0

    def show(self, update: Update) -> None:
        if update.kind in ("start", "advance"):
            self.done = update.done
        if self._quiet:
            return
        if update.kind == "start":
            self._start(update)
        elif update.kind == "advance":
            self._advance(update)
        elif update.kind != "reading":
            say(update.text)
        elif sys.stderr.isatty():
            self._draw(update, update.text, counts=False)
        elif self._line_is_due():
            say(update.text)

    def _start(self, update: Update) -> None:
        if update.done:
            say(f"Resuming after {update.unit} {update.done:,}")
        self._next_line = 0.0
        if sys.stderr.isatty():
            self._draw(update, "")

    def _advance(self, update: Update) -> None:
        done, total, scores = update.done, update.total, scores_text(last_scores(update.history))
        if update.best_round:
            scores += f"  best round {update.best_round:,}"
        if sys.stderr.isatty():
            self._draw(update, scores)
        elif done == total or self._line_is_due():
            say(f"{update.unit} {done:,}/{total:,}  {scores}".rstrip())

    def _line_is_due(self) -> bool:
        if due := time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + SECONDS_BETWEEN_LINES
        return due

    def _draw(self, update: Update, text: str, counts: bool = True) -> None:
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=20),
                progress.TimeRemainingColumn(elapsed_when_finished=True),
                progress.TextColumn("{task.description}", markup=False),
                console=console.Console(file=sys.stderr),
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("")
            self._bar.start()
        text = f"{update.done:,}/{update.total:,}  {text}" if counts else text
        # A reset forgets the speed of what was counted before.
        change = self._bar.reset if update.kind == "start" else self._bar.update
        change(self._task, completed=update.done, total=update.total, description=printable(text))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
