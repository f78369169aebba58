"""The service's child processes. They are forked from a server that has done the slow imports."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([f"{__package__}.execution"])


def start_child(function: Callable[..., None], *arguments: Any) -> tuple[BaseProcess, Connection]:
    """Run `function(pipe, *arguments)` in a child. Returns it, and this end of the pipe."""
    ours, theirs = _context.Pipe()
    with theirs:
        process = _context.Process(target=_main, args=(function, theirs, *arguments))
        try:
            process.start()
        except EOFError:
            raise OSError("the fork server has ended") from None
    return process, ours


def _main(function: Callable[..., None], *arguments: Any) -> None:
    os.setpgrp()  # Ctrl-C is for the service, which stops its children in order
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    function(*arguments)


def _exit_with_parent() -> None:
    """A killed service must leave nothing that holds a GPU or writes a checkpoint."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
