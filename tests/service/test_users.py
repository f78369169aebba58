"""Users, their tokens, and what each kind of token may do."""

import fcntl
import json
import shutil
import ssl
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpuhist_dist.errors import StorageError
from gpuhist_dist.service.users import Authenticator, UserFile
from tests.dask.cluster.test_local import answers
from tests.service.servers import ENDLESS, JOB, TOKEN

TOKENS = ("none", "wrong", "revoked", "read-only", "other", "owner", "administrator", "service's")
OPEN = (200, 200, 200, 200, 200, 200, 200, 200)
READING = (401, 401, 401, 200, 200, 200, 200, 200)
# For each route, the job that it is asked of, and the status for each of TOKENS.
TABLE = {
    "GET /": (None, OPEN),
    "GET /page/main.js": (None, OPEN),
    "GET /page/__init__.py": (None, (404,) * 8),
    "GET /healthz": (None, OPEN),
    "GET /openapi.json": (None, READING),
    "GET /metrics": (None, READING),
    "GET /v1/user": (None, READING),
    "GET /v1/events": (None, READING),
    "GET /v1/comparison": ("trained", READING),
    "GET /v1/jobs": (None, READING),
    "GET /v1/jobs/{id}": ("trained", READING),
    "GET /v1/jobs/{id}/events": ("trained", READING),
    "GET /v1/jobs/{id}/model": ("trained", READING),
    "GET /v1/jobs/{id}/predictions": ("scored", READING),
    "POST /v1/jobs": (None, (401, 401, 401, 403, 201, 201, 201, 201)),
    "POST /v1/jobs/{id}/cancel": ("queued", (401, 401, 401, 403, 403, 200, 200, 200)),
    "POST /v1/jobs/{id}/retry": ("cancelled", (401, 401, 401, 403, 403, 200, 200, 200)),
    "DELETE /v1/jobs/{id}": ("cancelled", (401, 401, 401, 403, 403, 204, 204, 204)),
}


def test_every_route_against_every_kind_of_token(server):
    described = server.http.get("/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path in described for method in described[path]}
    assert routes <= TABLE.keys()
    tokens = {"none": "", "wrong": f"{TOKEN}x", "service's": TOKEN}
    tokens |= {name: server.new_token(name) for name in ("revoked", "other", "owner")}
    tokens |= {role: server.new_token(role, role) for role in ("read-only", "administrator")}
    assert server.as_user(tokens["revoked"]).http.get("/v1/user").status_code == 200
    UserFile(server.state / "users.json").revoke("revoked")

    owner = server.as_user(tokens["owner"])
    trained = owner.submit()
    scored = server.as_user(tokens["other"]).submit(
        {"model": f"job://{trained}", "data": JOB["data"]}
    )
    assert (server.finished(scored)["state"], server.job(scored)["owner"]) == ("succeeded", "other")
    server.block()
    jobs = {
        None: lambda: None,
        "trained": lambda: trained,
        "scored": lambda: scored,
        "queued": owner.submit,
        "cancelled": lambda: owner.cancel(owner.submit())["id"],
    }

    def status(route, token):
        method, path = route.split()
        job = jobs[TABLE[route][0]]()
        before = job and server.job(job)["state"]
        headers = {"Authorization": f"Bearer {token}".strip()}
        options = {
            "headers": headers,
            "params": {"jobs": job},
            "json": JOB if method == "POST" else None,
        }
        with server.http.stream(method, path.format(id=job), **options) as response:
            assert response.is_success or before == (job and server.job(job)["state"])
            return response.status_code

    found = {route: tuple(status(route, tokens[kind]) for kind in TOKENS) for route in TABLE}
    assert found == {route: statuses for route, (_, statuses) in TABLE.items()}


def test_tokens_are_made_listed_and_revoked_while_the_service_runs(server, command):
    state = ("--state", server.state)
    token, more = command("tokens", "create", "ana", *state, both=True)
    assert token.count("\n") == 1 and len(token) > 40 and not more
    token = token.strip()
    ana = server.as_user(token)
    assert ana.http.get("/v1/user").json() == {"name": "ana", "role": "user"}
    job = ana.submit(ENDLESS)
    stored = b"".join(path.read_bytes() for path in server.state.iterdir() if path.is_file())
    assert token.encode() not in stored and token not in server.log.read_text()
    assert stat.S_IMODE((server.state / "users.json").stat().st_mode) == 0o600

    command("tokens", "create", "board", "--read-only", *state)
    listed = {
        one.pop("name"): one for one in json.loads(command("tokens", "list", "--json", *state))
    }
    assert listed["board"].keys() == {"role", "created_at"}
    assert ["board", "read-only"] in [
        line.split()[:2] for line in command("tokens", "list", *state).splitlines()
    ]

    # Neither stream has an end of its own.
    with (
        ana.http.stream("GET", f"/v1/jobs/{job}/events") as own,
        ana.http.stream("GET", "/v1/events") as live,
    ):
        streams = [own.iter_lines(), live.iter_lines()]
        assert [next(lines).split()[0] for lines in streams] == ["id:", "event:"]
        command("tokens", "revoke", "ana", *state)
        assert [list(lines)[-1] for lines in streams] == ["", ""]
    assert ana.http.get("/v1/jobs").status_code == 401
    assert server.job(job)["state"] in ("queued", "running")
    again = server.as_user(command("tokens", "create", "ana", *state).strip())
    assert again.cancel(job)["state"] == "cancelled" and "ana asked to cancel" in server.notes(job)


def test_each_user_has_idempotency_keys_of_their_own(server):
    users = [server.as_user(server.new_token(name)) for name in ("first", "second")]
    request = {"json": ENDLESS, "headers": {"Idempotency-Key": "nightly"}}
    replies = [user.http.post("/v1/jobs", **request) for user in users * 2]
    assert [answer.status_code for answer in replies] == [201, 201, 200, 200]
    assert [answer.json()["owner"] for answer in replies] == ["first", "second"] * 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("create", "ANA"), "ana has a token; to replace it, revoke it first"),
        (("create", "Admin"), "the service's own token"),
        (("create", "two words"), "a user's name is up to 64"),
        (("create", "x" * 65), "a user's name is up to 64"),
        (("create", "ben\n"), "a user's name is up to 64"),
        (("create", "ben", "--admin", "--read-only"), "not both"),
        (("revoke", "ben"), "nobody named 'ben'"),
        (("revoke", "admin"), "delete STATE/token"),
    ],
)
def test_a_bad_request_changes_no_token(command, tmp_path, arguments, words):
    command("tokens", "create", "ana", "--state", tmp_path / "new")
    before = (tmp_path / "new" / "users.json").read_bytes()
    assert words in command("tokens", *arguments, "--state", tmp_path / "new", status=1)
    assert (tmp_path / "new" / "users.json").read_bytes() == before


def test_a_token_for_a_new_state_folder_comes_with_a_note(command, tmp_path):
    first, second = (
        command("tokens", "create", name, "--state", tmp_path / "slip", both=True) for name in "ab"
    )
    assert len(first.out.split()) == 1 and "is a new state folder" in first.err and not second.err


def test_tokens_that_are_made_at_once_are_all_kept(tmp_path):
    file, names = UserFile(tmp_path / "users.json"), [f"user{number}" for number in range(16)]
    with ThreadPoolExecutor(8) as pool:
        tokens = list(pool.map(lambda name: file.create(name, "user"), names))
    assert [Authenticator(file, TOKEN).identify(token).name for token in tokens] == names


def test_users_of_format_1_are_read_and_a_later_format_is_left_alone(tmp_path):
    file = UserFile(tmp_path / "users.json")
    shutil.copy(Path(__file__).with_name("users-format-1.json"), file.path)
    users = Authenticator(file, TOKEN)
    roles = [users.identify(f"gph_fixture-of-{name}").role for name in ("ana", "ops", "board")]
    assert roles == ["user", "administrator", "read-only"]
    assert users.identify(file.read()[0].sha256) is None
    file.path.write_text('{"format": 2}')
    with pytest.raises(StorageError, match="has format 2"):
        file.create("ben", "user")
    assert file.path.read_text() == '{"format": 2}'


def test_a_damaged_file_of_users_admits_only_the_services_own_token(server):
    user, path = server.as_user(server.new_token("unlucky")), server.state / "users.json"
    whole = path.read_bytes()
    try:
        path.write_bytes(whole[:-20])
        assert user.http.get("/v1/jobs").status_code == 503
        assert server.http.get("/v1/jobs").status_code == 200
        assert "users.json is damaged" in server.log.read_text()
    finally:
        path.write_bytes(whole)
    assert user.http.get("/v1/jobs").status_code == 200


def test_the_services_cluster_refuses_a_connection_without_its_credentials(server):
    address = server.scheduler()
    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    assert not answers(address, anonymous) and not answers(address.replace("tls", "tcp"), None)
    with server.dask_client() as client:
        assert answers(address, client.connection_args["ssl_context"])
    assert stat.S_IMODE((server.state / "cluster.pem").stat().st_mode) == 0o600
    assert "PRIVATE KEY" not in server.log.read_text()


def test_a_command_that_keeps_the_lock_is_not_waited_for_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuhist_dist.service.users.LOCK_SECONDS", 0.1)
    file = UserFile(tmp_path / "users.json")
    with file.path.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(StorageError, match="another command has held its lock"):
            file.create("ada", "user")
    assert file.read() == []
