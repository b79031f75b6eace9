"""What the web page asks of the HTTP port: its files, its calls, and TLS. system/viewers/ has the
page itself, in a browser."""

import contextlib
import json
import re
import ssl
import subprocess
from urllib.parse import urlencode

import pytest
from google.protobuf import json_format

from harness import ROOT, binary, wait_until
from lab import WireJob, learner_plan, wait_for_job
from recurd.v1.job_pb2 import JobLabels, JobParam
from scraping import HTTP_FLAGS, fetch, scrape
from visiting import Visitor, bearer, tls_flags, trusting, visit
from wire import METHODS, Learner, response_of

pytestmark = pytest.mark.dev_only  # the kit has no libmicrohttpd

READABLE = {"GetStatus", "GetMetrics", "GetUsage", "ListJobs", "WatchJob", "WatchMetrics"}
REPLY_BYTES, TLS_BYTES = 256 << 10, 640 << 10


@pytest.fixture
def lab(make_lab):
    return make_lab(*HTTP_FLAGS)


def call(lab, secret, method, fields=(), tls=None):
    """The status, and the message or else the text."""
    path = f"/api/{method}?{urlencode(fields)}"
    response = visit(lab.daemon, path, tls, secret and bearer(secret))
    if response.status != 200:
        return response.status, response.text
    return 200, json_format.Parse(response.text, response_of(method, b""))


def charged(lab):
    return scrape(lab.daemon)['host_memory_used_bytes{use="connections"}']


def test_every_file_of_the_page_is_served_under_the_policy(lab):
    files = {f"/{each.name}": each for each in (ROOT / "src/server/http/page").iterdir()}
    files["/"] = files.pop("/index.html")
    files["/uplot.js"] = ROOT / "third_party/uplot/uPlot.iife.min.js"
    for path, file in files.items():
        response = fetch(lab.daemon, path)
        assert (response.status, response.text) == (200, file.read_text()), path
        policy = response.getheader("Content-Security-Policy")
        assert policy.startswith("default-src 'none';") and not re.search(r"unsafe|\*|:", policy)
        assert response.getheader("X-Content-Type-Options") == "nosniff"
    for path in ("/index.html", "/../CMakeLists.txt", "//", "/page.css/", "/api"):
        assert fetch(lab.daemon, path).status == 404, path


def test_a_connection_stays_open_only_if_its_client_asks(lab):
    assert fetch(lab.daemon, "/healthz").will_close
    assert not visit(lab.daemon, "/healthz", None).will_close
    assert visit(lab.daemon, "/healthz", None, {"Content-Length": "9"}).will_close


def test_only_methods_that_read_can_be_called_and_only_with_a_good_token(make_lab):
    lab = make_lab(*HTTP_FLAGS, "--auth", "none")
    admin, revoked = lab.token("keeper", is_admin=True), lab.token("user-a")
    lab.admin.call("RevokeToken", id=revoked.token.id)
    assert {name for name in METHODS if call(lab, admin.secret, name)[0] != 404} == READABLE
    for name in READABLE:
        for secret in (None, "wrong", revoked.secret, admin.secret + "0"):
            assert call(lab, secret, name)[0] == 401
        assert call(lab, None, name, {"access_token": admin.secret})[0] == 401
    assert scrape(lab.daemon)['refusals_total{reason="unauthenticated"}'] == 5 * len(READABLE)
    posted = fetch(lab.daemon, "/api/GetStatus", "POST", headers=bearer(admin.secret))
    assert (posted.status, posted.getheader("Access-Control-Allow-Origin")) == (405, None)


def test_a_call_gives_what_the_rpc_gives_to_the_same_user(lab):
    owner = lab.wire("user-a")
    job = WireJob(owner, "a+b & é", epochs=3, samples=4)
    job.wait_for("FINISHED")
    wait_until(lambda: lab.admin.call("GetStatus").running_jobs == 0, "the job has left")
    mine, other = lab.token("user-a").secret, lab.token("user-b").secret
    admin = lab.token("keeper", is_admin=True).secret
    everyone = {"all_users": "true", "with_details": "true"}
    listed = owner.call("ListJobs", with_details=True)
    assert (
        call(lab, mine, "ListJobs", everyone)
        == call(lab, admin, "ListJobs", everyone)
        == (200, listed)
    )
    assert not call(lab, other, "ListJobs", everyone)[1].jobs
    assert [each.user for each in call(lab, other, "GetUsage")[1].users] == ["user-b"]

    named = {"job.name": job.name, "job.owner": "user-a"}
    for method in ("WatchJob", "WatchMetrics", "GetMetrics"):
        statuses = [call(lab, secret, method, named)[0] for secret in (mine, admin, other)]
        assert statuses == [200, 200, 403]
        assert call(lab, other, method, {"job.name": job.name})[0] == 404
        assert call(lab, other, "GetMetrics", {"workspace_id": job.learner.id})[0] in (403, 404)
    _, history = call(lab, mine, "WatchJob", named | {"first_epoch": 1, "follow": "true"})
    assert [each.epoch for each in history.epochs] == [1, 2]


def test_a_bad_query_is_refused_with_its_cause(lab):
    headers = bearer(lab.token("user-a").secret)
    causes = {
        "names no field": [
            "nope=1",
            "job=a",
            "job.=a",
            "job.name.x=a",
            "follow.x=true",
            "=1",
            "a" * 5000 + "=1",
        ],
        "cannot have that value": [
            "follow=1",
            "first_epoch=-1",
            "first_epoch=4294967296",
            "first_epoch=",
            "job.name=%ff",
        ],
        "malformed": ["follow", "job.name=a%00b", "follow%00=true", "&".join(["follow=true"] * 9)],
        "names no job": ["", "first_epoch=4294967295", "&".join(["follow=true"] * 8)],
    }
    for cause, queries in causes.items():
        for query in queries:
            response = fetch(lab.daemon, f"/api/WatchJob?{query}", headers=headers)
            assert (response.status, cause in response.text) == (400, True), (query, response.text)
            assert response.getheader("Content-Type").startswith("text/plain")


def test_the_largest_pages_of_jobs_fit_in_a_reply(lab):
    wire, secret = lab.wire("user-a"), lab.token("user-a").secret
    learner = Learner(wire)
    plan = learner_plan(wire, learner, epochs=1, samples=1)
    # JSON takes six bytes for each of these.
    params = [JobParam(name=chr(1 + place), text="\1" * 55) for place in range(64)]
    names = ["\1" * 127 + str(number) for number in range(7)]
    for name in names:
        wire.call(
            "SubmitJob",
            workspace_id=learner.id,
            name=name,
            plan=plan,
            labels=JobLabels(params=params),
        )
    wait_for_job(wire, names[-1], "FINISHED")
    found, page = [], 0
    while page or not found:
        path = f"/api/ListJobs?with_details=true&page={page}"
        text = fetch(lab.daemon, path, headers=bearer(secret)).text
        assert len(text) < REPLY_BYTES / 2
        found += [each["name"] for each in json.loads(text)["jobs"]]
        page = json.loads(text)["next_page"]
    assert found == names


def test_one_port_serves_plain_text_and_tls_and_takes_a_new_certificate(make_daemon, tmp_path):
    daemon = make_daemon(*HTTP_FLAGS, *tls_flags(tmp_path), listen="default").start()
    old = trusting(tmp_path)
    with Visitor(daemon, old) as visitor:
        assert visitor.get("/healthz").text == "ok\n"
        first = visitor.client.sock
        assert len(visitor.get("/uplot.js").text) > 50_000
        assert visitor.client.sock is first and first.selected_alpn_protocol() == "http/1.1"
    closing = visit(daemon, "/uplot.js", old, headers={"Connection": "close"})
    assert closing.text == fetch(daemon, "/uplot.js").text
    tls_flags(tmp_path, "--force")
    daemon.reload()
    assert visit(daemon, "/readyz", trusting(tmp_path)).status == 200
    with pytest.raises(ssl.SSLCertVerificationError):
        visit(daemon, "/readyz", old)


def test_under_mutual_tls_a_call_needs_both_a_certificate_and_a_token(make_lab, tmp_path):
    flags = tls_flags(tmp_path)
    subprocess.run([binary(), "certificate", "--dir", tmp_path, "--client", "user-a"], check=True)
    lab = make_lab(*HTTP_FLAGS, *flags, "--tls-client-ca", str(tmp_path / "clients.pem"))
    secret, tls = lab.token("user-a").secret, trusting(tmp_path)
    assert call(lab, secret, "GetStatus")[0] == 403
    with pytest.raises(OSError):
        call(lab, secret, "GetStatus", tls=tls)
    tls.load_cert_chain(tmp_path / "client-user-a.pem", tmp_path / "client-user-a.key")
    assert call(lab, None, "GetStatus", tls=tls)[0] == 401
    assert call(lab, secret, "GetStatus", tls=tls)[1].user == "user-a"
    assert fetch(lab.daemon, "/readyz").status == 200


@pytest.mark.parametrize("is_secure", [False, True])
def test_viewers_are_on_the_ledger_and_take_a_quarter_of_the_room_at_most(
    make_lab, tmp_path, is_secure
):
    lab = make_lab(*HTTP_FLAGS, *tls_flags(tmp_path), "--host-memory", "96M")
    headers, tls = bearer(lab.token("user-a").secret), is_secure and trusting(tmp_path)
    lab.close()
    wait_until(lambda: charged(lab) == 0, "the admin's connection has gone")
    each, quarter = TLS_BYTES if is_secure else REPLY_BYTES, (6 << 20) // 4
    with contextlib.ExitStack() as stack:
        # Those beyond the room get it when an earlier one has been idle for a while.
        for count in range(1, quarter // each + 3):
            visitor = stack.enter_context(Visitor(lab.daemon, tls))
            wait_until(
                lambda v=visitor: v.get("/api/GetStatus", headers=headers).status == 200,
                "it is served",
            )
            assert charged(lab) == each * min(count, quarter // each)
        assert lab.daemon.connect().status().version
    lab.daemon.finish_test()
    wait_until(lambda: charged(lab) == 0, "all is given back")
