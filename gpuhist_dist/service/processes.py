"""What the service's child processes have in common."""

import multiprocessing
import os
import threading


def exit_with_parent() -> None:
    """A killed service must leave nothing that holds a GPU or writes a checkpoint."""
    os.setpgrp()  # Ctrl-C is for the service, which stops its children in order
    threading.Thread(target=_await_parent, daemon=True).start()


def _await_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
