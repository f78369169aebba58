"""The client, the scheduler and the workers must have the same release."""

import asyncio
import contextlib
import pkgutil
import weakref
from collections.abc import Callable
from typing import Any

from distributed import Client, get_worker

from gpuhist_dist import version
from gpuhist_dist.dask.cluster.coordinator import wait_for_reply
from gpuhist_dist.dask.cluster.polling import check_caller, on_loop, result_of
from gpuhist_dist.errors import CollectiveError

RELEASE_CHECK_SECONDS = 10

_checked_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()


def refuse_other_version(who: str, release: str, client_version: str = version.__version__) -> None:
    if release != client_version:
        raise CollectiveError(
            f"{who} has gpuhist_dist {release}, but the client has {client_version}; "
            "install the same release everywhere"
        )


def check_version(client_version: str) -> None:
    refuse_other_version(f"worker {get_worker().address}", version.__version__, client_version)


def check_releases(client: Client) -> None:
    """Refuse a cluster that has another release, once for each client.

    Tasks check this too. But one whose functions have moved cannot even be unpickled, which ends
    the worker. So this sends nothing of ours.
    """

    async def ask(who: str, run: Callable[..., Any], **options: Any) -> None:
        try:
            async with asyncio.timeout(RELEASE_CHECK_SECONDS):
                found = await run(pkgutil.resolve_name, "gpuhist_dist:__version__", **options)
        except ImportError:
            raise CollectiveError(f"{who} has no gpuhist_dist; install it everywhere") from None
        except Exception:  # one that is busy or lost is left to the checks of the tasks
            return
        refuse_other_version(who, found.popitem()[1] if isinstance(found, dict) else found)

    async def ask_all() -> None:
        with contextlib.suppress(OSError):
            workers = await wait_for_reply(client.scheduler.ncores(), RELEASE_CHECK_SECONDS)
            await asyncio.gather(
                ask("the scheduler", client._run_on_scheduler),
                *(ask(f"worker {each}", client._run, workers=[each]) for each in workers),
            )
            if workers:
                _checked_clients.add(client)

    if client not in _checked_clients and client.status == "running":
        result_of(on_loop(client, ask_all()), lambda: check_caller(client))
