"""`gpuhist tokens`. It works on the state folder, whether or not the service runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from gpuhist_dist.cli import remote
from gpuhist_dist.cli.options import text
from gpuhist_dist.errors import ParameterError
from gpuhist_dist.terminal import say

if TYPE_CHECKING:
    from gpuhist_dist.service.users import UserFile

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Manage the service's users.")
Name = Annotated[str, Argument(metavar="NAME", help="The user.")]
State = Annotated[Path, text("The service's state folder.", "DIR")]


def _users(state: Path, must_exist: bool = True) -> "UserFile":
    from gpuhist_dist.service.state_folder import StateFolder
    from gpuhist_dist.service.users import UserFile

    if must_exist and not state.is_dir():
        raise ParameterError(f"--state {state} is not a folder")
    return UserFile(StateFolder(state).users_file)


@app.command()
def create(
    name: Name,
    state: State,
    admin: Annotated[
        bool, Option("--admin", help="May cancel, retry and delete everybody's jobs.")
    ] = False,
    read_only: Annotated[
        bool, Option("--read-only", help="May see jobs and download results, and nothing more.")
    ] = False,
) -> None:
    """Print a new user's token. Only its hash is kept, so it cannot be shown again."""
    if admin and read_only:
        raise ParameterError("give either --admin or --read-only, not both")
    users, is_new = _users(state, must_exist=False), not state.exists()
    print(users.create(name, "administrator" if admin else "read-only" if read_only else "user"))
    if is_new:  # perhaps a slip, and then the token would be refused without a reason
        say(f"{state} is a new state folder; only a service that runs on it accepts this token")


@app.command("list")
def list_users(state: State, as_json: remote.AsJson = False) -> None:
    """List the users who have a token."""
    users = [one.model_dump(mode="json", exclude={"sha256"}) for one in _users(state).read()]
    if as_json:
        remote.print_json(users)
        return
    rows = [[one["name"], one["role"], remote.local_time(one["created_at"])] for one in users]
    remote.print_table([["NAME", "ROLE", "CREATED"], *rows])


@app.command()
def revoke(name: Name, state: State) -> None:
    """End a user's token at once. Their jobs stay, and go on."""
    _users(state).revoke(name)
    print(f"{name} revoked")
