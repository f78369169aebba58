"""What `submit` and `jobs` share: the way to the service, and how its answers are printed."""

import contextlib
import json
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gpuhist_dist.cli.serve import DEFAULT_PORT
from gpuhist_dist.cli.terminal import printable, scores_text
from gpuhist_dist.errors import ParameterError

if TYPE_CHECKING:
    from gpuhist_dist.service.client import ServiceClient

DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"

Url = Annotated[str, Option("--url", envvar="GPUHIST_URL", metavar="URL", help="The service.")]
TokenFile = Annotated[
    Path | None,
    Option(envvar="GPUHIST_TOKEN_FILE", metavar="FILE", help="In place of GPUHIST_TOKEN."),
]
CaCert = Annotated[
    Path | None,
    Option(
        envvar="GPUHIST_CA_CERT",
        exists=True,
        dir_okay=False,
        metavar="PEM",
        help="The certificate to trust for HTTPS.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Follow = Annotated[bool, Option("--follow", "-f", help="Keep printing until the job has finished.")]


@contextlib.contextmanager
def connected(url: str, token_file: Path | None, ca_cert: Path | None) -> Iterator["ServiceClient"]:
    from gpuhist_dist.service import require

    require("httpx")
    from gpuhist_dist.service.client import ServiceClient
    from gpuhist_dist.service.state_folder import checked_token

    if token_file:
        token = checked_token(token_file.read_text(), str(token_file))
    elif given := os.environ.get("GPUHIST_TOKEN"):
        token = checked_token(given, "GPUHIST_TOKEN")
    else:
        raise ParameterError(
            "set GPUHIST_TOKEN, or give --token-file; the service keeps its token in STATE/token"
        )
    with contextlib.closing(ServiceClient(url, token, ca_cert)) as client:
        yield client


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def one_line(text: object) -> str:
    """A name cannot forge a further row, column or log entry."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def progress_text(progress: dict[str, Any]) -> str:
    return "" if progress["total"] is None else f"{progress['done']:,}/{progress['total']:,}"


def local_time(stamp: str | None) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}" if stamp else ""


def event_text(event: dict[str, Any]) -> str:
    if event["event"] == "state":
        text = event["state"] + (f": {event['error']}" if event["error"] else "")
    elif event["event"] == "log":
        text = ("warning: " if event["level"] == "warning" else "") + event["text"]
    else:
        latest = {
            name: {metric: scores[-1] for metric, scores in curves.items() if scores}
            for name, curves in event["history"].items()
        }
        text = f"{progress_text(event)}  {scores_text(latest)}".rstrip()
    return one_line(f"{local_time(event['time'])}  {text}")
