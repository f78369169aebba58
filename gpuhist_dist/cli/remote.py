"""What `submit` and `jobs` share: connecting to the service, and printing its answers."""

import json
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from gpuhist_dist.cli.serve import DEFAULT_PORT
from gpuhist_dist.errors import GPUHistError
from gpuhist_dist.monitor import last_scores
from gpuhist_dist.terminal import counted, printable, say, scores_text

if TYPE_CHECKING:
    from gpuhist_dist.client import Client, RemoteJob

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


def connected(url: str, token_file: Path | None, ca_cert: Path | None) -> "Client":
    from gpuhist_dist.client import Client

    return Client(url, token_file=token_file, ca_cert=ca_cert)


def conclude(job: "RemoteJob", follow: bool, as_json: bool) -> None:
    """What follows once a job is in the queue."""
    if follow:
        try:
            if waiting := job.record["waiting"]:
                say(one_line(f"At place {waiting['place']:,} in the queue: {waiting['text']}"))
            for event in job.events(follow=True):
                say(event_text(event))
        except KeyboardInterrupt:
            say(f"the job goes on; to stop it, run: gpuhist jobs cancel {job.id}")
            raise SystemExit(130) from None
        job.refresh()
    if as_json:
        print_json(job.record)
    if follow and job.record["state"] != "succeeded":
        raise GPUHistError(one_line(job.record["error"] or f"job {job.id} was cancelled"))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def one_line(text: object) -> str:
    """Escapes line ends and tabs, so that a user's text cannot add a row or a column."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def progress_text(progress: dict[str, Any]) -> str:
    return "" if progress["total"] is None else f"{progress['done']:,}/{progress['total']:,}"


def job_progress_text(job: dict[str, Any]) -> str:
    if waiting := job["waiting"]:
        return f"place {waiting['place']:,}"
    rounds, trained = job["model_rounds"], job["base_rounds"] + job["progress"]["done"]
    if job["kind"] == "train" and rounds is not None and rounds < trained:
        return f"{rounds:,} (best of {trained:,})"
    return progress_text(job["progress"])


def job_scores_text(job: dict[str, Any]) -> str:
    """The scores of a job that left no model must not be taken for a model's."""
    scores = scores_text(job["metrics"])
    ended = job["state"] in ("failed", "cancelled")
    without_model = scores and ended and job.get("model_rounds") is None
    return f"no model; last round: {scores}" if without_model else scores


def local_time(stamp: str | None) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}" if stamp else ""


def event_text(event: dict[str, Any]) -> str:
    if event["event"] == "state":
        text = event["state"] + (f": {event['error']}" if event["error"] else "")
        if (rounds := event.get("model_rounds")) is not None:
            text += f": the model has {counted(rounds, 'round')}  {scores_text(event['metrics'])}"
    elif event["event"] == "log":
        text = ("warning: " if event["level"] == "warning" else "") + event["text"]
    else:
        text = f"{progress_text(event)}  {scores_text(last_scores(event['history']))}"
        if best := event.get("best_round"):
            text += f"  best round {best:,}"
    return one_line(f"{local_time(event['time'])}  {text}".rstrip())
