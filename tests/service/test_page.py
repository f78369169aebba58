"""The web page, in headless Chromium."""

import re
import shutil

import pyarrow.parquet as pq
import pytest

from tests.service.servers import ENDLESS, TOKEN, table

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
MARKUP = "<img src=x onerror=alert(1)></td>"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")


@pytest.fixture
def page(server):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        page = browser.new_page()
        page.set_default_timeout(120_000)
        requests, faults = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Security" in line.text and faults.append(line.text))
        yield page
        browser.close()
    assert not faults
    assert all(url.startswith(f"{server.url}/") and TOKEN not in url for url in requests)


def test_signing_in_following_a_job_and_collecting_a_model(server, page):
    from playwright.sync_api import expect

    pq.write_table(table(names=[MARKUP, "b", "c"]), server.root / "markup.parquet")
    done = server.submit(name=MARKUP, data="markup.parquet", valid_fraction=0.3)
    failed = server.submit(label=MARKUP)
    live = server.submit(ENDLESS, name="live", workers=1)

    page.goto(server.url)
    for token in ("wrong", TOKEN):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        if token == "wrong":
            expect(page.get_by_role("alert")).to_contain_text("does not accept")
    expect(page.locator("tr", has_text=done)).to_contain_text(f"{MARKUP}train · {done}succeeded")

    page.get_by_role("link", name="live").click()
    shown = page.locator("figcaption .quiet")
    expect(shown).to_have_text(re.compile(r"round [\d,]+"))
    expect(shown).not_to_have_text(shown.inner_text())
    expect(page.locator("#workers")).to_have_text("1")
    expect(page.locator("#restarts")).to_have_text("0")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel job").click()
    expect(page.locator("#badge")).to_have_text("cancelled")
    assert server.job(live)["state"] == "cancelled"

    page.goto(f"{server.url}/#job={failed}")
    expect(page.locator("#error")).to_contain_text(f"has no column '{MARKUP}'")

    page.goto(f"{server.url}/#job={done}")
    expect(page.locator("h1#name")).to_have_text(MARKUP)
    expect(page.locator(".share").first).to_contain_text(MARKUP)
    expect(shown).to_have_text("round 5")
    assert page.locator("path.valid").get_attribute("d").count("L") == 4
    assert page.locator("img").count() == 0
    with page.expect_download() as download:
        page.get_by_role("button", name="Download model").click()
    assert download.value.path().read_bytes() == server.model(done)

    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()
