"""Tokens from --tokens, and --auto-reload."""

import grpc
import pytest

import recurd
from command_line import complaint, run
from harness import wait_until
from wire import SERVICE, Code, refused

FIRST, SECOND = "8d1f0c5e7a3b49d2a6c4e8f0b1d3a5c7", "q83vEjRWeJq83vEjRWeJ+q83vEjRWeJq83vEjRWe/A=="


def with_tokens(make_daemon, text, *flags):
    daemon = make_daemon(*flags, listen="127.0.0.1:0")
    daemon.tokens = daemon.directory / "tokens"
    daemon.tokens.write_bytes(text if isinstance(text, bytes) else text.encode())
    daemon.command += ["--tokens", str(daemon.tokens)]
    return daemon


def replace(path, text):
    path.with_name("new").write_text(text)
    path.with_name("new").rename(path)


def user_of(daemon, token, **options):
    try:
        with recurd.connect(daemon.address, token, **options) as connection:
            return connection.status().user
    except recurd.AccessError:
        return None


@pytest.mark.parametrize(
    "text",
    [
        f"user-a={FIRST}\nb@lab.example={SECOND}",
        f"\ufeffuser-a = {FIRST} \r\n\r\n  b@lab.example\t{SECOND}\t\r\n",
        f"# note\ruser-a:\xa0'{FIRST}' # laptop\rb@lab.example = \"{SECOND}\"\ruser-a {FIRST}\r",
    ],
)
def test_a_file_as_people_save_it(text, make_daemon):
    daemon = with_tokens(make_daemon, text).start()
    tokens = FIRST, SECOND, FIRST[:-1], FIRST.upper(), ""
    assert [user_of(daemon, each) for each in tokens] == ["user-a", "b@lab.example", *[None] * 3]


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        (FIRST, "one word only"),
        (SECOND, "user's name"),
        (f"= {FIRST}", "user's name"),
        (f"[{FIRST}]", "user's name"),
        (f"user-b,{FIRST}", "one word only"),
        (f"{FIRST} = a-user-whose-name-is-as-long-as-a-token", "starts with a token"),
        (f"user-b = {FIRST[:-1]}", "31 characters"),
        (f"user-b = {FIRST * 9}", "288 characters"),
        (f"user-b = {FIRST} admin", "a character other than"),
        (f'user-b = "{FIRST}', "quotes"),
        (f"user-b = {SECOND}", "another user"),
    ],
)
def test_a_mistake_is_named_by_its_line_and_never_quoted(line, phrase, make_daemon):
    said = with_tokens(make_daemon, f"user-a = {SECOND}\n{line}\n").refusal()
    assert "tokens, line 2" in said and phrase in said
    assert FIRST[:8] not in said and SECOND[:8] not in said


def test_files_that_cannot_be_used(make_daemon):
    many = "".join(f"user-a = {number:032}\n" for number in range(1025))
    assert "line 1025: There are more than 1024" in with_tokens(make_daemon, many).refusal()
    assert "UTF-8" in with_tokens(make_daemon, f"a = {FIRST}".encode("utf-16")).refusal()
    assert "Check --tokens" in complaint("doctor", "--tokens", "/nonexistent", status=2)


def test_only_admin_makes_an_admin_and_nothing_stores_a_token(make_daemon):
    text = f"user-a = {FIRST}\nuser-b = {SECOND}"
    daemon = with_tokens(make_daemon, text, "--admin", "user-a").start()
    create = "token", "create", "user-c", "--address", daemon.address
    assert "Only an admin" in complaint(*create, RECURD_TOKEN=SECOND)
    assert user_of(daemon, run(*create, RECURD_TOKEN=FIRST).stdout) == "user-c"
    daemon.stop()
    stored = b"".join(each.read_bytes() for each in daemon.state_dir.rglob("*") if each.is_file())
    assert b"user-b" in stored and FIRST.encode() not in stored + daemon.log.encode()


def test_a_reload_ends_the_calls_of_removed_tokens_and_no_others(make_daemon):
    daemon = with_tokens(make_daemon, f"user-a = {FIRST}\nuser-a = {SECOND}").start()
    recurd.connect(daemon.address, FIRST)
    model = recurd.Sequential([recurd.Input((1,)), recurd.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.submit([[1.0]], [[1.0]], name="a", epochs=1_000_000, verbose=0).pause()
    request = recurd.v1.job_pb2.WatchJobRequest(job={"name": "a"}, follow=True).SerializeToString()
    with grpc.insecure_channel(daemon.address, [("grpc.enable_http_proxy", 0)]) as channel:
        watch = channel.unary_stream(SERVICE + "WatchJob")
        kept, removed = (
            watch(request, timeout=60, metadata=[("authorization", f"Bearer {token}")])
            for token in (FIRST, SECOND)
        )
        assert next(kept) and next(removed)

        daemon.tokens.write_text(f"user-a = {FIRST}\n{SECOND}")
        assert "Nothing was reloaded" in daemon.reload()
        assert user_of(daemon, SECOND) == "user-a"

        daemon.tokens.write_text(f"user-b = {SECOND}\nuser-a = {FIRST}")
        assert "have been reloaded" in daemon.reload()
        with refused(Code.UNAUTHENTICATED, "revoked"):
            list(removed)
        assert user_of(daemon, SECOND) == "user-b"
        run("cancel", "a", "--address", daemon.address, RECURD_TOKEN=FIRST)
        list(kept)
        assert kept.code() == Code.OK
    assert SECOND[:8] not in daemon.log


def test_auto_reload_takes_up_tokens_and_certificates_once_each(make_daemon, tmp_path):
    for name in ("old", "new"):
        run("certificate", "--dir", tmp_path / name)
    (link := tmp_path / "current").symlink_to("old")
    tls = "--tls-cert", link / "server.pem", "--tls-key", link / "server.key"
    flags = *tls, "--auto-reload", "--snapshot-interval", "200ms"
    daemon = with_tokens(make_daemon, f"user-a = {FIRST}", *flags).start()

    replace(daemon.tokens, "a mistake")
    wait_until(lambda: "Nothing was reloaded" in daemon.log, "the mistake is logged")
    assert user_of(daemon, FIRST, ca=link / "server.pem") == "user-a"
    replace(daemon.tokens, f"user-b = {SECOND}")
    wait_until(lambda: "have been reloaded" in daemon.log, "the tokens are taken up")
    assert user_of(daemon, FIRST, ca=link / "server.pem") is None

    (tmp_path / "next").symlink_to("new")
    (tmp_path / "next").rename(link)
    wait_until(lambda: daemon.log.count("have been reloaded") == 2, "the certificate is taken up")
    assert user_of(daemon, SECOND, ca=tmp_path / "new/server.pem") == "user-b"
    assert daemon.log.count("reloaded") == 3
