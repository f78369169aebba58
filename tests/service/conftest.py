import shutil

import pytest

from gpuhist_dist.cli import main

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    from tests.service.servers import Server, data_root

    folder = tmp_path_factory.mktemp("service")
    with Server(folder, data_root(folder), "--workers", 2) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """A service with two workers. Jobs that a test leaves unfinished are cancelled."""
    yield shared_server
    for state in ("queued", "running"):
        if state == "running":
            shared_server.unblock()
        for job in shared_server.http.get("/v1/jobs", params={"state": state}).json()["jobs"]:
            shared_server.http.post(f"/v1/jobs/{job['id']}/cancel")
            shared_server.finished(job["id"])


@pytest.fixture
def command(capsys):
    """Runs `gpuhist` in this process. Gives standard output, or standard error after a failure."""

    def run(*arguments, status=0, both=False):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed if both else printed.err if status else printed.out

    return run


@pytest.fixture
def gpuhist(command, server, monkeypatch, tmp_path):
    """The command, pointed at the shared service."""
    monkeypatch.setenv("GPUHIST_URL", server.url)
    monkeypatch.setenv("GPUHIST_TOKEN", server.token)
    monkeypatch.chdir(tmp_path)
    return command


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def tabs(browser):
    """Opens tabs of one browser. None may raise an error, or send a token in an address."""
    context = browser.new_context()
    context.set_default_timeout(120_000)
    requests, errors = [], []
    context.on("request", lambda request: requests.append(request.url))
    context.on("weberror", lambda error: errors.append(str(error.error)))
    context.on("console", lambda line: "Security" in line.text and errors.append(line.text))
    yield context
    context.close()
    assert not errors
    assert all(url.startswith("http://127.0.0.1:") and "token" not in url for url in requests)


@pytest.fixture
def page(tabs, server):
    return tabs.new_page()
