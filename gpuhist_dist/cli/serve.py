"""`gpuhist serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gpuhist_dist.cli.options import text

DEFAULT_PORT = 8765


def serve(
    state: Annotated[Path, text("The folder for the jobs, their models and the token.", "DIR")],
    data_root: Annotated[
        list[str], text("A folder or URL under which jobs may read and write. Repeatable.", "PATH")
    ],
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="0 takes any free port.")
    ] = DEFAULT_PORT,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    workers: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Workers of the local cluster; one for each GPU."),
    ] = None,
    scheduler: Annotated[
        str | None, text("Use this Dask scheduler, and start no local cluster.", "ADDRESS")
    ] = None,
    max_queued: Annotated[
        int, Option(min=1, metavar="N", help="Refuse jobs while this many wait.")
    ] = 1000,
    tls_cert: Annotated[Path | None, text("Serve HTTPS with this certificate.", "PEM")] = None,
    tls_key: Annotated[Path | None, text("The certificate's private key.", "PEM")] = None,
    delete_after: Annotated[
        str | None, text("Delete jobs that finished this long ago, such as 30d or 12h.", "AGE")
    ] = None,
) -> None:
    """Run the training service: a durable queue of jobs, with an HTTP API and a web page."""
    import logging

    from gpuhist_dist.service import require

    require("fastapi", "uvicorn", "prometheus_client")
    from gpuhist_dist.service import server

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    server.log.setLevel(logging.INFO)
    settings = server.ServiceSettings(
        state,
        data_root,
        host,
        port,
        workers,
        scheduler,
        max_queued,
        tls_cert,
        tls_key,
        delete_after,
    )
    server.serve(settings, lambda url: print(f"Serving on {url}", flush=True))
