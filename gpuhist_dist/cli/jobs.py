"""`gpuhist jobs`."""

import json
from typing import Annotated, Any

import typer
from typer import Argument, Option

from gpuhist_dist.cli import remote
from gpuhist_dist.cli.options import text
from gpuhist_dist.cli.remote import (
    DEFAULT_URL,
    AsJson,
    CaCert,
    Follow,
    TokenFile,
    Url,
    connected,
    one_line,
    print_json,
)
from gpuhist_dist.errors import ParameterError

MAX_NAME_WIDTH = 40
MAX_IMPORTANCES_SHOWN = 5

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See the service's jobs.")
Id = Annotated[str, Argument(metavar="ID", help="As gpuhist submit printed it.")]


@app.command("list")
def list_jobs(
    state: Annotated[
        str | None, text("Only queued, running, succeeded, failed or cancelled.", "STATE")
    ] = None,
    owner: Annotated[str | None, text("Only this user's.", "NAME")] = None,
    name: Annotated[str | None, text("Only those with this in their name.", "TEXT")] = None,
    metric: Annotated[str | None, text("Only those scored by this metric.", "NAME")] = None,
    sort: Annotated[str, Option(metavar="ORDER", help="newest, or score for the best.")] = "newest",
    limit: Annotated[int, Option(min=0, metavar="N", help="How many; 0 for all.")] = 50,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token_file: TokenFile = None,
    ca_cert: CaCert = None,
) -> None:
    """List jobs, newest first."""
    with connected(url, token_file, ca_cert) as service:
        found = service.list(
            state, owner=owner, name=name, metric=metric, sort=sort, limit=limit or None
        )
    jobs = [job.record for job in found]
    if as_json:
        print_json(jobs)
        return
    rows = [["ID", "NAME", "STATE", "PROGRESS", "OWNER", "SUBMITTED", "METRICS"]]
    for job in jobs:
        title = one_line(job["name"] or "")[:MAX_NAME_WIDTH]
        done, scores = remote.job_progress_text(job), one_line(remote.job_scores_text(job))
        submitted = remote.local_time(job["submitted_at"])
        rows.append([job["id"], title, job["state"], done, job["owner"], submitted, scores])
    remote.print_table(rows)


@app.command()
def show(
    job: Id,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token_file: TokenFile = None,
    ca_cert: CaCert = None,
) -> None:
    """Describe one job."""
    with connected(url, token_file, ca_cert) as service:
        found = service.get(job).record
    if as_json:
        print_json(found)
        return
    for label, value in _fields_to_show(found).items():
        if value not in (None, ""):
            print(f"{label:<12}{one_line(value)}")


def _fields_to_show(job: dict[str, Any]) -> dict[str, Any]:
    result = job["result"] or {}
    important = result.get("importances", [])[:MAX_IMPORTANCES_SHOWN]
    return {
        **{field: job[field] for field in ("id", "name", "kind", "owner", "priority", "state")},
        "waiting": job["waiting"] and job["waiting"]["text"],
        "error": job["error"],
        "progress": remote.job_progress_text(job),
        "metrics": remote.job_scores_text(job),
        **{field: job[field] for field in ("workers", "restarts", "suspensions", "retries")},
        **{at: remote.local_time(job[f"{at}_at"]) for at in ("submitted", "started", "finished")},
        **{field: result.get(field) for field in ("objective", "rows", "out")},
        "importances": ", ".join(f"{one['feature']} {one['share']:.0%}" for one in important),
        "job": json.dumps(job["job"], ensure_ascii=False),
    }


@app.command()
def logs(
    job: Id,
    follow: Follow = False,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token_file: TokenFile = None,
    ca_cert: CaCert = None,
) -> None:
    """Print what has happened to a job, one event a line."""
    with connected(url, token_file, ca_cert) as service:
        for event in service.get(job).events(follow):
            print(json.dumps(event) if as_json else remote.event_text(event), flush=True)


@app.command()
def cancel(
    job: Id,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token_file: TokenFile = None,
    ca_cert: CaCert = None,
) -> None:
    """Cancel a job, and wait until it has stopped."""
    with connected(url, token_file, ca_cert) as service:
        found = service.get(job).cancel().record
    if as_json:
        print_json(found)
    else:
        print(f"{found['id']} {found['state']}")


@app.command()
def retry(
    job: Id,
    from_start: Annotated[
        bool, Option("--from-start", help="Discard its checkpoint, as when its data has changed.")
    ] = False,
    follow: Follow = False,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token_file: TokenFile = None,
    ca_cert: CaCert = None,
) -> None:
    """Queue a failed or cancelled job again. It goes on from its checkpoint."""
    with connected(url, token_file, ca_cert) as service:
        found = service.get(job).retry(from_start)
        if not as_json:
            print(f"{found.id} queued", flush=True)
        remote.conclude(found, follow, as_json)


@app.command()
def download(
    job: Id,
    out: Annotated[
        str | None, text("ID.json or ID.csv when unset. A model is UBJSON for .ubj.", "FILE")
    ] = None,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token_file: TokenFile = None,
    ca_cert: CaCert = None,
) -> None:
    """Fetch a job's model, or its predictions."""
    from gpuhist_dist.jobs.output import Destination

    with connected(url, token_file, ca_cert) as service:
        found = service.get(job)
        is_model = found.record["kind"] != "predict"
        destination = Destination(out or job + (".json" if is_model else ".csv"))
        if not is_model and destination.suffix in (".parquet", ".tsv"):
            raise ParameterError("predictions are downloaded as CSV; end --out in .csv")
        with destination.open() as file:
            if is_model and destination.suffix == ".ubj":
                file.write(found.model().save_raw("ubj"))
            else:
                found.download(file)
    if as_json:
        print_json({"id": found.id, "out": destination.location})
    else:
        print(one_line(f"Wrote {destination.location}"))


@app.command()
def delete(
    job: Id,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    token_file: TokenFile = None,
    ca_cert: CaCert = None,
) -> None:
    """Have the service forget a finished job and its model."""
    with connected(url, token_file, ca_cert) as service:
        service.get(job).delete()
    if as_json:
        print_json({"id": job, "deleted": True})
    else:
        print(f"{job} deleted")
