"""`gpuhist submit`."""

from typing import Annotated

from typer import Argument

from gpuhist_dist.cli import remote
from gpuhist_dist.cli.options import text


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
    with remote.connected(url, token_file, ca_cert) as service:
        job = service.submit(file, key)
        if not as_json:
            print(job.id, flush=True)
        remote.conclude(job, follow, as_json)
