"""The web page, in headless Chromium."""

import re

import pyarrow.parquet as pq
import pytest

import gpuhist_dist as gh
from tests.service.servers import EARLY_STOPPED, ENDLESS, TOKEN, table

MARKUP = "<img src=x onerror=alert(1)></td>"


def test_signing_in_following_a_job_and_collecting_a_model(server, page):
    from playwright.sync_api import expect

    pq.write_table(table(names=[MARKUP, "b", "c"]), server.root / "markup.parquet")
    done = server.submit(name=MARKUP, data="markup.parquet", valid_fraction=0.3)
    failed = server.submit(label=MARKUP)

    page.goto(server.url)
    for token in ("wrong", TOKEN):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        if token == "wrong":
            expect(page.get_by_role("alert")).to_contain_text("does not accept")
    expect(page.locator("tr", has_text=done)).to_contain_text(f"{MARKUP}train · {done}succeeded")

    live = server.submit(ENDLESS, name="live", workers=1)
    page.get_by_role("link", name="live").click()
    shown = page.locator("figcaption .muted")
    expect(shown).to_have_text(re.compile(r"round [\d,]+"))
    expect(shown).not_to_have_text(shown.inner_text())
    expect(page.locator("#workers")).to_have_text("1")
    expect(page.locator("#restarts")).to_have_text("0")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel job").click()
    expect(page.locator("#badge")).to_have_text("cancelled")
    assert server.job(live)["state"] == "cancelled"
    expect(page.locator("#score")).to_contain_text("no model")

    page.goto(f"{server.url}/#job={failed}")
    expect(page.locator("#error")).to_contain_text(f"has no column '{MARKUP}'")

    page.goto(f"{server.url}/#job={done}")
    expect(page.locator("h1#name")).to_have_text(MARKUP)
    expect(page.locator(".share").first).to_contain_text(MARKUP)
    expect(shown).to_have_text("round 5")
    assert page.locator("path.valid").get_attribute("d").count("L") == 4
    assert page.locator("img").count() == page.locator(".best").count() == 0
    with page.expect_download() as download:
        page.get_by_role("button", name="Download model").click()
    assert download.value.path().read_bytes() == server.model(done)

    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()


def sign_in(page, server):
    page.goto(server.url)
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Sign in").click()


@pytest.mark.parametrize("from_first_release", [False, True])
def test_an_early_stopped_job_shows_the_rounds_and_score_of_its_model(
    server, page, from_first_release
):
    from playwright.sync_api import expect

    job = server.submit(EARLY_STOPPED)
    booster = gh.Booster(model_file=bytearray(server.model(job)))
    if from_first_release:
        server.as_first_release_stored_it(job)
    best, score = booster.num_boosted_rounds(), f"{booster.best_score:.5g}"
    trained = len(curve := server.curve(job))
    assert trained == best + 8 and score != f"{curve[-1]:.5g}"

    sign_in(page, server)
    page.get_by_role("link", name=job).click()
    expect(page.locator("#log")).to_contain_text("succeeded")
    assert page.locator("figcaption .valid").inner_text().endswith(f"valid {score}")
    assert page.locator("figcaption .muted").inner_text() == f"round {best}"
    assert page.locator("#progress").inner_text() == f"{best}\nbest of {trained}"
    assert page.locator("#score").inner_text() == f"{score}\nvalid rmse"
    assert page.locator("text.best").text_content() == f"best round {best}"
    points = re.findall(r"([\d.]+),([\d.]+)", page.locator("path.valid").get_attribute("d"))
    marker = [float(page.locator("circle.valid").get_attribute(name)) for name in ("cx", "cy")]
    assert len(points) == trained
    assert marker == pytest.approx(list(map(float, points[best - 1])), abs=0.1)

    page.get_by_role("link", name="All jobs").click()
    expect(page.locator("tr", has_text=job)).to_contain_text(
        f"succeeded{best}best of {trained}{score}valid rmse"
    )
