"""The web page, in headless Chromium."""

import re
import signal
import socket

import pyarrow.parquet as pq
import pytest

import gpuhist_dist as gh
from gpuhist_dist.service.users import UserFile
from tests.service.servers import (
    EARLY_STOPPED,
    ENDLESS,
    JOB,
    PARAMS,
    TUNING,
    Server,
    data_root,
    table,
)

expect = pytest.importorskip("playwright.sync_api").expect
MARKUP = "<img src=x onerror=alert(1)></td>"


def sign_in(page, server, address=""):
    page.goto(f"{server.url}/{address}")
    page.get_by_label("Token").fill(server.token)
    page.keyboard.press("Enter")
    expect(page.locator("#user")).not_to_be_empty()


def press(page, name):
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name=name, exact=True).click()


def wait_for_change(locator):
    expect(locator).not_to_have_text(locator.text_content())


def test_signing_in_following_a_job_and_collecting_a_model(server, page):
    pq.write_table(table(names=[MARKUP, "b", "c"]), server.root / "markup.parquet")
    done = server.submit(name=MARKUP, data="markup.parquet", valid_fraction=0.3)
    failed = server.submit(label=MARKUP, name=" ")

    page.goto(server.url)
    page.get_by_label("Token").fill("wrong")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("alert")).to_contain_text("does not accept")
    sign_in(page, server)
    row = page.locator("tr", has_text=done)
    expect(row).to_contain_text(f"{MARKUP}train · admin · {done}succeeded")

    expect(page.locator("tr", has_text=failed)).to_contain_text(f"has no column '{MARKUP}'")
    page.get_by_role("link", name=failed).click()
    expect(page.locator("#error")).to_contain_text(f"has no column '{MARKUP}'")
    page.get_by_role("link", name="All jobs").click()
    live = server.submit(ENDLESS, name="live", workers=1)
    page.get_by_role("link", name="live").click()
    shown = page.locator("figcaption .muted")
    expect(shown).to_have_text(re.compile(r"round [\d,]+"))
    wait_for_change(shown)
    expect(page.locator("#workers")).to_have_text("1")
    press(page, "Cancel job")
    expect(page.locator("#badge")).to_have_text("cancelled")
    expect(page.locator("#score")).to_contain_text("no model")
    expect(shown).to_have_text(f"round {len(server.curve(live, 'train')):,}")
    press(page, "Retry")
    expect(page.locator("#log")).to_contain_text("Resuming after round")

    page.goto(f"{server.url}/#job={done}")
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator(".share").first).to_contain_text(MARKUP)
    expect(shown).to_have_text("round 5")
    assert page.locator("path.valid").get_attribute("d").count("L") == 4
    assert page.locator("img").count() == page.locator(".best").count() == 0
    with page.expect_download() as download:
        press(page, "Download model")
    assert download.value.path().read_bytes() == server.model(done)

    press(page, "Sign out")
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()


def test_an_early_stopped_job_shows_the_rounds_and_score_of_its_model(server, page):
    job = server.submit(EARLY_STOPPED)
    booster = gh.Booster(model_file=bytearray(server.model(job)))
    best, score = booster.num_boosted_rounds(), f"{booster.best_score:.5g}"
    curve = server.curve(job)
    assert len(curve) == best + 8 and score != f"{curve[-1]:.5g}"
    sign_in(page, server)
    assert_best_round_is_shown(page, job, best, score, curve)
    server.as_first_release_stored_it(job)
    assert_best_round_is_shown(page, job, best, score, curve)


def assert_best_round_is_shown(page, job, best, score, curve):
    trained = len(curve)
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
    page.get_by_role("img", name="rmse by round").press("End")
    assert page.locator("figcaption .valid").inner_text().endswith(f"valid {curve[-1]:.5g}")

    page.get_by_role("link", name="All jobs").click()
    expect(page.locator("tr", has_text=job)).to_contain_text(
        f"succeeded{best} roundsbest of {trained}{score}valid rmse"
    )


def tab_to(page, locator):
    locator.wait_for()
    for _ in range(200):
        if locator.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError("the keyboard cannot reach it")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_jobs_are_submitted_copied_and_compared_by_keyboard_in_a_narrow_window(server, page):
    def field(name):
        return page.get_by_label(name, exact=True)

    def enter(control, text=None):
        tab_to(page, control)
        if text is None:
            return page.keyboard.press("Enter")
        page.keyboard.press("Control+A")
        return page.keyboard.insert_text(text)

    def submit():
        enter(page.get_by_role("button", name="Submit"))

    page.set_viewport_size({"width": 340, "height": 640})
    sign_in(page, server.as_user(server.new_token("typist")))
    enter(page.get_by_role("link", name="New job"))
    typed = {"name": "Prévision", "data": "rows.parquet", "label": "y", "valid_fraction": "0.3"}
    for name, text in typed.items():
        enter(field(name), text)
    for name, wrong, words, right in (
        ("rounds", "many", "valid integer", "4"),
        ("params", "max_depth 2", "write name = value", "max_depth = 2"),
        ("params", "max_dept = 2", "'max_dept'", f"max_depth = 2\nseed: {2**60 + 1}"),
    ):
        enter(field(name), wrong)
        submit()
        expect(field(name)).to_have_accessible_description(re.compile(words))
        expect(field(name)).to_be_focused()
        enter(field(name), right)
    assert fits(page)
    submit()
    expect(page.locator("#badge")).to_have_text("succeeded")
    first = server.job(page.locator("#id").inner_text())
    params = {"max_depth": 2, "seed": str(2**60 + 1)}
    assert first["job"] == typed | {
        "kind": "train",
        "valid_fraction": 0.3,
        "rounds": 4,
        "params": params,
    }
    with page.expect_download() as download:
        enter(page.get_by_role("button", name="Download model"))
    assert download.value.suggested_filename == "Prévision.json" and fits(page)

    enter(page.get_by_role("link", name="Copy"))
    enter(field("name"), MARKUP)
    enter(field("rounds"), "1")
    submit()
    expect(page.locator("#badge")).to_have_text("succeeded")
    second = server.job(page.locator("#id").inner_text())
    assert second["job"] == first["job"] | {"name": MARKUP, "rounds": 1}

    enter(page.get_by_role("link", name="All jobs"))
    enter(field("Owner"), "typist")
    expect(page.locator("td.name a")).to_have_text([MARKUP, "Prévision"])
    tab_to(page, field("Sort"))
    page.keyboard.press("ArrowDown")
    expect(page.locator("td.name a")).to_have_text(["Prévision", MARKUP])
    for box in page.get_by_role("checkbox").all():
        tab_to(page, box)
        page.keyboard.press("Space")
    assert fits(page)
    enter(page.get_by_role("link", name="Compare 2"))
    expect(page.locator("tbody tr").last).to_have_text("rounds41")
    assert page.locator("tbody code").count() == 1 and page.locator("img").count() == 0
    assert [path.get_attribute("d").count("L") for path in page.locator("figure path").all()] == [
        3,
        0,
    ]
    for job in (first, second):
        expect(page.locator("figcaption")).to_contain_text(
            f"{job['name']} {job['score']['value']:.5g}"
        )
    assert fits(page)


def test_what_was_typed_is_kept_and_a_model_is_trained_further(server, page):
    first = server.submit(name="nightly")
    sign_in(page, server, f"#job={first}")
    page.get_by_role("link", name="Train further").click()
    name, rounds = (page.get_by_label(field, exact=True) for field in ("name", "rounds"))
    name.fill("a slip")
    page.get_by_role("button", name="Reset").click()
    expect(name).to_have_value("nightly")
    rounds.fill("2")
    page.get_by_label("ignore", exact=True).fill("absent")
    page.get_by_role("link", name="tune").click()
    expect(page.get_by_label("trials", exact=True)).to_be_visible()
    expect(page.get_by_label("ignore", exact=True)).to_have_value("absent")
    page.get_by_label("ignore", exact=True).fill("")
    page.get_by_role("link", name="All jobs").click()
    expect(page.locator("h1")).to_have_text("Jobs")
    page.go_back()
    page.get_by_role("link", name="train", exact=True).click()
    expect(rounds).to_have_value("2")
    page.get_by_role("button", name="Submit").click()
    second = page.locator("#id").inner_text()
    assert server.finished(second)["model_rounds"] == JOB["rounds"] + 2
    page.go_back()
    expect(rounds).to_have_value(str(JOB["rounds"]))

    page.goto(f"{server.url}/#compare={first},{second}")
    expect(page.locator("thead a")).to_have_text([f"nightly ({j[:6]})" for j in (first, second)])


def test_eight_tabs_stay_live_on_one_connection_and_share_a_token(server, tabs):
    def streams():
        found = re.search(
            r'_count{route="follow_all_jobs",status="200"} (\d+)', server.http.get("/metrics").text
        )
        return int(found[1]) if found else 0

    user, before = server.as_user(server.new_token("tabs")), streams()
    server.block(workers=1)
    jobs = [user.submit(ENDLESS, workers=1) for _ in range(8)]
    pages = [tabs.new_page() for _ in jobs]
    sign_in(pages[0], user)
    for page, job in zip(pages, jobs, strict=True):
        page.goto(f"{server.url}/#job={job}")
    expect(pages[-1].locator("#waiting")).to_have_text("Place 7: behind 6 jobs")
    for page, job in reversed(list(zip(pages, jobs, strict=True))):
        user.cancel(job)
        expect(page.locator("#log li").last).to_contain_text("cancelled")
    assert streams() == before + 1
    UserFile(server.state / "users.json").revoke("tabs")
    for page in pages:
        expect(page.get_by_label("Token")).to_be_visible()


def test_updates_touch_only_what_has_changed(server, page):
    job = server.submit(ENDLESS, name="pressed", workers=1)
    sign_in(page, server)
    server.wait_past(job, 0)
    link = page.get_by_role("link", name="pressed")
    link.focus()
    server.submit(name="a row above", workers=1)
    expect(page.locator("tr", has_text="a row above")).to_contain_text("succeeded")
    expect(link).to_be_focused()
    link.hover()
    page.mouse.down()
    wait_for_change(page.locator("tr", has_text=job))
    page.mouse.up()

    page.get_by_role("img", name="rmse by round").hover()
    caption = page.locator("figcaption").text_content()
    page.get_by_role("button", name="Cancel job").focus()
    for _ in range(2):
        wait_for_change(page.locator("#progress"))
        assert page.locator("figcaption").text_content() == caption
    expect(page.get_by_role("button", name="Cancel job")).to_be_focused()


def test_a_list_is_found_as_it_was_left(server, page):
    server.block()
    jobs = [server.submit(name=f"Many {number}") for number in range(80)]
    for job in jobs:
        server.http.post(f"/v1/jobs/{job}/cancel")
    sign_in(page, server)
    page.get_by_label("Name or id").fill("many")
    page.get_by_label("State").select_option("cancelled")
    expect(page.get_by_role("link", name="Next page")).to_have_attribute(
        "href", re.compile("state=")
    )
    page.wait_for_timeout(300)
    page.get_by_role("link", name="Next page").click()
    link = page.get_by_role("link", name="Many 3", exact=True)
    link.scroll_into_view_if_needed()
    address, top = page.url, page.evaluate("scrollY")
    assert top > 0

    def assert_as_left():
        expect(page.locator("tbody tr")).to_have_count(30)
        expect(page.get_by_label("Name or id")).to_have_value("many")
        assert (page.url, page.evaluate("scrollY")) == (address, top)

    for leave in (page.go_back, page.get_by_role("link", name="All jobs").click):
        link.click()
        expect(page.locator("h1")).to_have_text("Many 3")
        leave()
        assert_as_left()
        expect(link).to_be_focused()
    page.reload()
    assert_as_left()

    link.click()
    press(page, "Delete")
    expect(page.locator("tbody tr")).to_have_count(29)
    page.go_back()
    expect(page.locator("h1")).to_have_text("No such job")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    server.submit()
    page.wait_for_timeout(3500)
    assert not asked
    page.get_by_role("link", name="All jobs").click()
    assert page.url == address


@pytest.mark.parametrize("scale", [1e8, 1e-6])
def test_very_large_and_very_small_scores_can_be_read(server, page, scale):
    rows = table().to_pandas()
    rows.assign(y=rows["y"] * scale).to_parquet(server.root / "scaled.parquet")
    job = server.submit(data="scaled.parquet", params=PARAMS | {"eta": 0.001})
    sign_in(page, server, f"#job={job}")
    expect(page.locator("figcaption .muted")).to_have_text("round 5")
    labels, curve = page.locator("text.level").all(), server.curve(job, "train")
    values = [float(label.text_content()) for label in labels]
    assert values == sorted(set(values)) and values[0] <= min(curve) < max(curve) <= values[-1]
    assert all(label.evaluate("text => text.getBBox().x") >= 0 for label in labels)


def test_a_prediction_says_where_it_went_and_a_log_follows_its_end(server, page):
    def log(count):
        data = '{"time": "2026-01-01T00:00:00Z", "level": "info", "text": "line"}'
        for _ in range(count):
            server.edit_store("INSERT INTO events VALUES (NULL, ?, 'log', ?)", job, data)

    sign_in(page, server, f"#job={server.submit()}")
    page.get_by_role("link", name="Predict").click()
    page.get_by_label("data", exact=True).fill(JOB["data"])
    page.get_by_label("out", exact=True).fill("page.csv")
    press(page, "Submit")
    expect(page.locator("#out")).to_have_text(str(server.root / "page.csv"))
    expect(page.locator("#log li").last).to_contain_text("succeeded")
    job, lines = page.locator("#id").inner_text(), page.locator("#log li")
    before = lines.count()
    log(40)
    expect(lines).to_have_count(before + 40)
    assert page.locator("#log").evaluate(
        "l => l.scrollTop > 0 && l.scrollTop + l.clientHeight >= l.scrollHeight - 1"
    )
    page.locator("#log").evaluate("log => log.scrollTop = 0")
    log(1)
    expect(lines).to_have_count(before + 41)
    assert page.locator("#log").evaluate("log => log.scrollTop") == 0


def test_a_tuning_job_is_submitted_and_shows_its_trials(server, page):
    sign_in(page, server, "#new=tune")
    page.get_by_text("More fields").click()
    typed = {name: str(value) for name, value in TUNING.items() if name != "kind"}
    for name, text in (typed | {"params": "eta = 0.8", "space": "nthread = [1, 2]"}).items():
        page.get_by_label(name, exact=True).fill(text)
    press(page, "Submit")
    expect(page.locator("#field-space-error")).to_contain_text("nthread cannot differ")
    page.get_by_label("space", exact=True).fill("max_depth = [1, 2, 3]")
    press(page, "Submit")
    expect(page.locator("#trials thead")).to_contain_text("TrialStatusScoreRoundsWeightmax_depth")
    job = server.job(page.locator("#id").inner_text())
    expect(page.locator("#score")).to_have_text(f"{job['score']['value']:.5g}out-of-fold rmse")
    scores = [f"{one['score']:.5g}{' best' * one['best']}" for one in job["result"]["trials"]]
    expect(page.locator("#trials td:nth-of-type(2)")).to_have_text(scores)

    # Without a result, as while it runs, the same table is made from the events.
    server.edit_store("UPDATE jobs SET result = NULL WHERE id = ?", job["id"])
    page.reload()
    expect(page.locator("#trials thead")).to_contain_text("TrialStatusScoreRoundsmax_depth")
    expect(page.locator("#trials td:nth-of-type(2)")).to_have_text(scores)


def test_only_what_a_user_may_do_is_offered(server, page):
    server.block()
    job = server.submit()
    for role, offered in (("read-only", []), ("user", ["Copy", "Predict", "Train further"])):
        sign_in(page, server.as_user(server.new_token(f"a-{role}", role)), f"#job={job}")
        expect(page.locator("#owner")).to_have_text("admin")
        assert page.locator(".actions > *").all_inner_texts() == offered
        press(page, "Sign out")


def test_a_frozen_or_dead_service_is_shown_and_a_lost_cancel_is_not_forgotten(tmp_path, tabs):
    with socket.socket() as closed:  # no cluster is needed, so the service is given none
        closed.bind(("127.0.0.1", 0))
        scheduler = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with Server(tmp_path, data_root(tmp_path), "--scheduler", scheduler) as server:
            job, page = server.submit(name="unwanted"), tabs.new_page()
            sign_in(page, server, f"#job={job}")
            status = page.locator("#cluster")
            expect(status).to_have_text("Waiting for workers")
            server.process.send_signal(signal.SIGSTOP)
            expect(status).to_contain_text("not answering")
            server.process.send_signal(signal.SIGCONT)
            expect(status).to_have_text("Waiting for workers")

            server.end(kill=True)
            press(page, "Cancel job")
            expect(status).to_contain_text("not answering")
            server.start()
            expect(status).to_have_text("Waiting for workers")
            page.get_by_role("link", name="All jobs").click()
            expect(page.locator("td.state")).to_have_text("queued")
            expect(page.locator("#messages")).to_contain_text(
                "Job unwanted may not have been cancelled"
            )
            press(page, "Try again")
            expect(page.locator("td.state")).to_have_text("cancelled")
            expect(page.locator("#messages")).to_be_empty()
