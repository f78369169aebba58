"""Starts the service's parts, and runs them until it is stopped."""

import contextlib
import ipaddress
import logging
import os
import signal
import socket
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from gpuhist_dist.errors import GPUHistError, ParameterError
from gpuhist_dist.service.api import AppState
from gpuhist_dist.service.app import make_app
from gpuhist_dist.service.cluster import ClusterSupervisor
from gpuhist_dist.service.data_roots import DataRoots
from gpuhist_dist.service.dispatcher import Dispatcher
from gpuhist_dist.service.expiry import deleting_expired, parse_age
from gpuhist_dist.service.live import LiveFeed
from gpuhist_dist.service.prometheus import ServiceMetrics
from gpuhist_dist.service.state_folder import StateFolder, checked_token
from gpuhist_dist.service.store import Store
from gpuhist_dist.service.users import Authenticator, UserFile

CLOSING_SECONDS = 5

log = logging.getLogger(__package__)


@dataclass(frozen=True)
class ServiceSettings:
    state: Path
    data_roots: Sequence[str]
    host: str
    port: int
    workers: int | None
    scheduler: str | None
    max_queued: int
    tls_cert: Path | None
    tls_key: Path | None
    delete_after: str | None


class _Server(uvicorn.Server):
    cluster: ClusterSupervisor

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self.cluster.failure is not None


def serve(settings: ServiceSettings, announce: Callable[[str], None]) -> None:
    """Run until SIGTERM or SIGINT. `announce` is given the URL once requests are taken."""
    _check_settings(settings)
    max_age = None if settings.delete_after is None else parse_age(settings.delete_after)
    folder = StateFolder(settings.state.resolve())
    roots = DataRoots.from_options(settings.data_roots, folder.path)
    with contextlib.ExitStack() as stack:
        stack.enter_context(folder.locked())
        users = Authenticator(UserFile(folder.users_file), _token(folder))
        store = stack.enter_context(contextlib.closing(Store(folder.database)))
        listener = stack.enter_context(_listen(settings))
        cluster = ClusterSupervisor(
            settings.scheduler, settings.workers, folder.cluster_credentials
        )
        dispatcher = Dispatcher(store, cluster, roots, folder)
        metrics = ServiceMetrics(store, dispatcher)

        def serving() -> bool:
            return not server.should_exit

        live = LiveFeed(store, dispatcher)
        state = AppState(
            store, dispatcher, roots, folder, metrics, live, settings.max_queued, serving
        )
        config = uvicorn.Config(
            make_app(state, users),
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=CLOSING_SECONDS,
        )
        server = _Server(config)
        server.cluster = cluster
        # Uvicorn raises the signal again when it is done, which must not cut the clean-up short.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        stack.enter_context(cluster)
        stack.enter_context(dispatcher)
        if max_age:
            stack.enter_context(deleting_expired(store, folder, max_age))
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        announce(f"{'https' if settings.tls_cert else 'http'}://{host}:{listener.getsockname()[1]}")
        server.run([listener])
    if cluster.failure:
        raise cluster.failure


def _check_settings(settings: ServiceSettings) -> None:
    if settings.workers and settings.scheduler:
        raise ParameterError("give --workers for a local cluster, or --scheduler, but not both")
    if settings.tls_key and not settings.tls_cert:
        raise ParameterError("--tls-key needs --tls-cert")
    if settings.tls_cert:
        try:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(settings.tls_cert, settings.tls_key)
        except OSError as error:
            raise ParameterError(
                f"--tls-cert and --tls-key must be a certificate and its key, in PEM: {error}"
            ) from None


def _token(folder: StateFolder) -> str:
    # Taken out of the environment, which the workers would inherit.
    if given := os.environ.pop("GPUHIST_TOKEN", None):
        return checked_token(given, "GPUHIST_TOKEN")
    token = folder.token()
    log.info("the token is in %s", folder.token_file)
    return token


def _listen(settings: ServiceSettings) -> socket.socket:
    host, port = settings.host, settings.port
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise GPUHistError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    # Connections inherit this. Without it each response waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not (settings.tls_cert or ipaddress.ip_address(listener.getsockname()[0]).is_loopback):
        log.warning("without --tls-cert, the token crosses the network in the clear")
    return listener
