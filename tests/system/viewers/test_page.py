"""The web page in Firefox. The `browser` fixture also fails a test if the page has logged an error,
broken its content security policy, or asked another origin for anything."""

import math
import re

import numpy as np
import pytest

import recurd
from browser import OTHER_MACHINE
from harness import wait_until
from job_cases import endless, submit
from lab import WireJob, learner_plan, wait_for_job
from recurd.v1.job_pb2 import JobLabels, JobName, JobParam
from scraping import HTTP_FLAGS, fetch, http_address
from small_models import small_data, small_model, train
from visiting import bearer, tls_flags
from wire import Learner

ABSENT = "\N{EN DASH}"
HOSTILE = [
    "<img src=x onerror=console.error(1)>",
    "</td><script>console.error(2)</script>",
    "a&job.owner=root#b+c%00?'\"",
    "__proto__",
    "W" * 64,
]


def url_of(lab, scheme="http", host="127.0.0.1"):
    return f"{scheme}://{host}:{http_address(lab.daemon).rpartition(':')[2]}/"


def open_as(browser, lab, user, **terms):
    browser.open(url_of(lab), lab.token(user, **terms).secret)


def names_listed(browser):
    return browser.texts("#jobs tbody td:nth-child(2) > bdi")


def tick(browser, row):
    browser.click(f"#jobs tbody tr:nth-child({row}) input")


def wait_for_curves(browser, selector, colors):
    wait_until(lambda: browser.colors_drawn(selector) == colors, f"{selector} has its curves")


@pytest.fixture
def lab(make_lab):
    return make_lab(*HTTP_FLAGS, "--threads", "1", "--user-jobs", "1", "--host-memory", "1G")


def test_without_a_token_it_reads_only_the_metrics(lab, browser):
    wire = lab.wire("user-a")
    WireJob(wire, "secret-plan").wait_for("RUNNING")
    WireJob(wire, "secret-too")
    browser.open(url_of(lab))
    browser.wait_for("#devices", "% busy")
    assert re.search(r"Jobs running\s+1\s+Jobs queued\s+1", browser.text("#totals"))
    assert "of 1.0 GiB" in browser.text("#devices")
    assert "variables" in browser.text("#devices")
    assert not re.search("secret|user-a", browser.driver.page_source)
    paths = {each["url"].removeprefix(url_of(lab)) for each in browser.requests}
    assert {path for path in paths if not re.fullmatch(r"\w+\.(js|css|svg)", path)} == {
        "",
        "metrics",
    }


def test_a_gpu_has_its_whole_cards_figures_and_says_when_it_is_drained(make_lab, browser):
    lab = make_lab(*HTTP_FLAGS, device="fake_cuda")
    WireJob(lab.wire("user-a"), "on-the-card").wait_for("RUNNING")
    open_as(browser, lab, "user-a")
    browser.wait_for("#devices", "The whole card is")
    device = lab.admin.call("GetStatus").devices[0]
    assert browser.texts("#devices h3") == ["Host memory", f"{device.name} {device.description}"]
    assert re.search(r"is \d+% busy, and holds [\d.]+ .iB of [\d.]+ .iB", browser.text("#devices"))
    lab.admin.call("DrainDevice")
    browser.wait_for("#devices", "drained")
    browser.wait_for("#queue", "An admin has drained the device")


def test_a_wrong_token_is_refused_and_forgotten(lab, browser):
    browser.open(url_of(lab))
    browser.sign_in("not a tökén")
    browser.wait_for("#refusal", "That is no token")
    assert browser.tokens_sent() == set()
    browser.sign_in(lab.token("user-a").secret[:-1])
    browser.wait_for("#refusal", "The daemon does not know the token")
    assert browser.run("return sessionStorage.length") == 0
    assert browser.text("#sign-in") and not browser.text("#work")


def test_users_see_their_own_work_and_admins_everyones(lab, browser):
    for user in ("user-a", "user-b"):
        wire = lab.wire(user)
        WireJob(wire, f"run-of-{user}").wait_for("RUNNING")
        WireJob(wire, f"next-of-{user}")
    open_as(browser, lab, "user-a")
    browser.wait_for("#runs", "run-of-user-a")
    assert names_listed(browser) == ["next-of-user-a", "run-of-user-a"]
    assert '"user-a" has reached the quota for jobs that run at once' in browser.text("#queue")
    assert [row[:2] for row in browser.rows("#users")] == [["user-a", "1"]]
    assert "user-b" not in browser.driver.page_source

    browser.click("#sign-out")
    browser.wait_for("#sign-in", "Sign in")
    assert "user-a" not in browser.driver.page_source
    browser.sign_in(lab.token("keeper", is_admin=True).secret)
    browser.wait_for("#runs", "run-of-user-b")
    assert (len(names_listed(browser)), len(browser.rows("#queue"))) == (4, 2)
    assert len(browser.texts("#runs .card")) == 2
    shares = lambda: [row[2].strip() for row in browser.rows("#users")[:2]]  # noqa: E731
    wait_until(lambda: all(re.fullmatch(r"[1-9]\d*%", x) for x in shares()), "both have a share")


def test_a_token_stays_in_its_header_and_ends_when_it_is_revoked(lab, browser):
    WireJob(lab.wire("user-a"), "mine", epochs=1, samples=2)
    made = lab.token("user-a")
    browser.open(url_of(lab), made.secret)
    browser.driver.refresh()
    browser.wait_for("#jobs", "mine")
    assert browser.tokens_sent() == {f"Bearer {made.secret}"}
    kept = browser.run("return [location.href, document.cookie, JSON.stringify(localStorage)]")
    places = [
        *kept,
        *(x["url"] for x in browser.requests),
        browser.driver.page_source,
        lab.daemon.log,
    ]
    assert [each for each in places if made.secret[-20:] in each] == []
    lab.admin.call("RevokeToken", id=made.token.id)
    browser.wait_for("#refusal", "The token has been revoked")
    assert "mine" not in browser.driver.page_source


def test_from_another_machine_it_signs_in_only_over_https(make_lab, browser, tmp_path):
    lab = make_lab("--http-listen", f"{OTHER_MACHINE}:0", *tls_flags(tmp_path, OTHER_MACHINE))
    secret = lab.token("user-a").secret
    browser.open(url_of(lab, host=OTHER_MACHINE))
    assert "plain text" in browser.text("#plain-text")
    assert browser.text("#sign-in") == ""
    browser.run("sessionStorage.setItem('recurd-token', arguments[0])", secret)
    browser.driver.refresh()
    browser.wait_for("#totals", "Samples a second\n0")
    assert browser.tokens_sent() == set()

    link = browser.run("return document.getElementById('secure-link').href")
    assert link == url_of(lab, "https", OTHER_MACHINE)
    browser.open(link, secret)
    assert browser.text("#user") == "user-a"


def test_hostile_names_stay_text_in_a_narrow_window(lab, browser):
    wire = lab.wire("user-a")
    learner = Learner(wire)
    for place, name in enumerate([*HOSTILE, "left\u202eright\n"]):
        plan = learner_plan(wire, learner, epochs=3 if place < 3 else 1_000_000, samples=500)
        plan.training.score_names[0] = HOSTILE[0]
        params = [JobParam(name=each, text=name) for each in HOSTILE]
        labels = JobLabels(params=params, tags=HOSTILE)
        wire.call("SubmitJob", workspace_id=learner.id, name=name, plan=plan, labels=labels)
    wait_for_job(wire, HOSTILE[3], "RUNNING")
    held = JobName(name=HOSTILE[4], owner="user-a")
    lab.admin.call("ControlJob", job=held, action="JOB_ACTION_HOLD", reason=HOSTILE[1])
    browser.resize(320, 640)
    open_as(browser, lab, "keeper", is_admin=True)
    assert names_listed(browser)[::-1] == [*HOSTILE, "left\\u202eright\\u000a"]
    for row in range(3, 7):
        tick(browser, row)
    # A history can be read only if its job's name has survived the URL.
    readout = lambda: browser.texts("#comparison .readout > span")[:-1]  # noqa: E731
    wait_until(lambda: not any(x.endswith(ABSENT) for x in readout()), "every history has come")
    assert [each.rpartition(" ")[0] for each in readout()] == HOSTILE[3::-1]
    assert browser.rows("#comparison-table")[:5] == [[x, *HOSTILE[3::-1]] for x in HOSTILE]
    assert HOSTILE[1] in browser.text("#queue")
    browser.wait_for("#runs", HOSTILE[3])
    assert browser.run("return document.querySelectorAll('main img, body script').length") == 0
    assert not browser.overflows()
    browser.resize(2560, 1440)
    wait_until(
        lambda: browser.run("return document.querySelector('#runs canvas').width") > 2000,
        "the chart has grown",
    )


def test_the_policy_holds_and_its_violations_are_seen(lab, browser):
    browser.open(url_of(lab))
    script = """try { document.body.innerHTML = "<b>"; } catch { return "refused"; }"""
    assert browser.run(script) == "refused"
    browser.run("document.body.setAttribute('style', 'color: red')")
    wait_until(lambda: "violation of style-src-attr" in browser.errors, "it is reported")
    browser.errors.clear()


def test_a_job_and_a_fit_have_live_curves(lab, browser):
    lab.connect("user-a")
    job = endless(name="long", validation_split=0.25)
    model = small_model()
    train(model)
    open_as(browser, lab, "user-a")
    browser.wait_for("#runs", "fit ")
    wait_for_curves(browser, "#runs .card:first-child", [0, 1])
    seen = browser.texts("#runs .facts.quiet")
    train(model)
    wait_until(lambda: browser.texts("#runs .facts.quiet")[0] != seen[0], "the job has gone on")
    browser.click("#runs-log")
    wait_for_curves(browser, "#runs .card:last-child", [0])
    job.cancel("enough")
    browser.wait_for("#jobs", "Cancelled by user-a: enough")
    wait_until(lambda: "long" not in browser.text("#runs"), "its card has gone")


def test_a_comparison_has_the_jobs_own_figures(lab, browser):
    lab.connect("user-a")
    histories = {}
    for rate in (0.001, 0.03):
        model = small_model()
        model.compile(recurd.optimizers.Adam(rate), "mse", metrics=["mae"])
        params = {"seed": 2**62 + 1, "rate": rate, "schedule": None}
        job = submit(
            model,
            *small_data(),
            name=f"at-{rate}",
            epochs=600,
            validation_split=0.25,
            params=params,
        )
        histories[job.name] = job.wait(verbose=0)
    open_as(browser, lab, "user-a")
    tick(browser, 2)
    tick(browser, 1)
    wait_for_curves(browser, "#comparison", [0, 1])
    rows = {title: cells for title, *cells in browser.rows("#comparison-table")}
    assert list(rows)[:3] == ["rate", "seed", "schedule"]
    assert (rows["rate"], rows["seed"]) == (["0.001", "0.03"], [str(2**62 + 1)] * 2)
    for name in ("loss", "mae", "val_loss", "val_mae"):
        for kind, choose in {"best": min, "last": lambda values: values[-1]}.items():
            expected = [choose(each[name]) for each in histories.values()]
            np.testing.assert_allclose(np.float64(rows[f"{kind} {name}"]), expected, rtol=5e-3)
    assert min(rows["best val_mae"], key=float) in browser.texts("#comparison .best")

    browser.click("#score option[value=mae]")
    legend = [f"{name} {last}" for name, last in zip(histories, rows["last mae"], strict=True)]
    wait_until(lambda: browser.texts("#comparison .readout > span")[:2] == legend, "it plots mae")
    epoch_pointed_at = lambda: int(browser.texts("#comparison .readout > span")[-1].split()[1])  # noqa: E731
    browser.drag("#comparison .u-over", 0.1, 0.3)
    browser.click("#jobs [data-order=Name]")  # which draws the page again
    browser.drag("#comparison .u-over", 0.9, 0.9)
    assert 150 < epoch_pointed_at() < 185
    browser.double_click()
    browser.drag("#comparison .u-over", 0.8, 0.8)
    assert 460 < epoch_pointed_at() < 500
    browser.click("#clear")
    assert browser.text("#comparison") == ""


@pytest.mark.parametrize("is_logarithmic", [False, True])
def test_a_chart_survives_any_scores(lab, browser, is_logarithmic):
    browser.open(url_of(lab))
    cases = [
        [],
        [0],
        [1, 1],
        [-1, 0, math.nan, math.inf],
        [1e-45, 3e38],
        [1e-45, 2e-45],
        [1e-30, 1e-23],
    ]
    cases += [[3e38, 3.1e38], [-3e38, 3e38], [1, 1 + 1e-15], [1e15, 1e15 + 1], [1e-300, 1e300]]
    script = """return (async ([cases, isLogarithmic]) => {
        const { Chart } = await import(new URL("chart.js", location));
        const chart = new Chart("step");
        document.body.append(chart.element);
        const shown = [];
        for (const y of cases.map((each) => each.map(Number))) {
            const x = y.map((_, at) => 1e12 + at);
            chart.draw([{ label: "a", color: 0, x, y }], isLogarithmic);
            await new Promise((resolve) => setTimeout(resolve));
            shown.push(chart.element.querySelector(".readout span").textContent);
        }
        return shown;
    })(arguments)"""
    texts = [[str(x).replace("inf", "Infinity") for x in case] for case in cases]
    shown = browser.run(script, texts, is_logarithmic)
    assert shown[:5] == [f"a {ABSENT}", "a 0.000", "a 1.000", "a Infinity", "a 3.00e+38"]
    assert len(shown) == len(cases)


def test_a_thousand_jobs(make_lab, browser):
    lab = make_lab(*HTTP_FLAGS, "--threads", "1", "--user-jobs", "1")
    for user in range(5):
        wire = lab.wire(f"user-{user}")
        learner = Learner(wire)
        plan = learner_plan(wire, learner, **({"epochs": 1, "samples": 2} if user < 4 else {}))
        for number in range(200 * user, 200 * user + 200):
            labels = JobLabels(params=[JobParam(name="units", whole=number)], tags=["sweep"])
            wire.call(
                "SubmitJob", workspace_id=learner.id, name=f"job-{number}", plan=plan, labels=labels
            )
    wait_until(lambda: lab.admin.call("GetStatus").queued_jobs == 199, "the short jobs are over")
    open_as(browser, lab, "keeper", is_admin=True)
    browser.wait_for("#jobs", "1 to 25 of 1,000")
    browser.wait_for("#queue", "99 more are waiting")
    assert names_listed(browser) == [f"job-{999 - place}" for place in range(25)]
    browser.click("#jobs [data-order=Name]")
    browser.click("#jobs [data-move='25']")
    assert names_listed(browser) == [f"job-{25 + place}" for place in range(25)]
    browser.type("#filter", "finished units=77")
    assert names_listed(browser) == ["job-77", *(f"job-{770 + place}" for place in range(10))]
    for row in range(1, 11):
        tick(browser, row)
    assert browser.run("return document.querySelectorAll('#jobs input:disabled').length") == 1
    assert len(browser.texts("#comparison-table th")) == 11
    assert not browser.overflows()


def test_it_says_when_the_daemon_is_away_and_goes_on_afterwards(make_lab, browser):
    lab = make_lab("--http-listen", "127.0.0.1:7879")
    open_as(browser, lab, "user-a")
    lab.daemon.stop()
    browser.wait_for("#outage", "The daemon does not answer")
    lab.daemon.start()
    wait_until(lambda: browser.text("#outage") == "", "it has seen the daemon again")
    assert browser.text("#user") == "user-a"


@pytest.mark.parametrize("flags", [(), ("--no-tls",)])
def test_the_daemon_takes_no_plain_token_from_another_machine_unless_told_to(make_lab, flags):
    lab = make_lab("--http-listen", f"{OTHER_MACHINE}:0", *flags)
    response = fetch(lab.daemon, "/api/GetStatus", headers=bearer(lab.token("user-a").secret))
    assert (response.status, "plain text" in response.text) == (
        (200, False) if flags else (403, True)
    )
    assert fetch(lab.daemon, "/metrics").status == 200
