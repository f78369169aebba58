"""`gpuhist submit`."""

from typing import Annotated

from typer import Argument

from gpuhist_dist.cli import remote
from gpuhist_dist.cli.options import text
from gpuhist_dist.errors import GPUHistError
from gpuhist_dist.terminal import say


def submit(
    file: Annotated[str, Argument(metavar="JOB", help="A job in YAML or JSON.")],
    follow: remote.Follow = False,
    key: Annotated[
        str | None, text("Submitting again with the same key makes no second job.", "TEXT")
    ] = None,
    as_json: remote.AsJson = False,
    url: remote.Url = remote.DEFAULT_URL,
    token_file: remote.TokenFile = None,
    ca_cert: remote.CaCert = None,
) -> None:
    """Give a job to the service, and print its id."""
    from gpuhist_dist.jobs.documents import read_job_file

    fields = read_job_file(file)
    with remote.connected(url, token_file, ca_cert) as service:
        job = service.submit(fields, key)
        if not as_json:
            print(job["id"], flush=True)
        if follow:
            try:
                for event in service.events(job["id"], follow=True):
                    say(remote.event_text(event))
            except KeyboardInterrupt:
                say(f"the job goes on; to stop it, run: gpuhist jobs cancel {job['id']}")
                raise SystemExit(130) from None
            job = service.job(job["id"])
    if as_json:
        remote.print_json(job)
    if follow and job["state"] != "succeeded":
        raise GPUHistError(remote.one_line(job["error"] or f"job {job['id']} was cancelled"))
