"""Tokens, TLS and proxies, as the Python client's user meets them."""

import contextlib
import re
import shutil
import socket
import ssl
import subprocess
import textwrap
import traceback
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import recurd
from harness import Daemon, binary, short_directory, wait_until
from recurd._transport import routes
from recurd.callbacks import LambdaCallback
from recurd.v1.admin_pb2 import CreateTokenRequest, CreateTokenResponse, RevokeTokenRequest
from relay import Proxy
from small_models import assert_same_bits, assert_trains, small_data, small_model, train
from wire import Wire

# A failure that waited for this would outlast the test.
FOR_EVER = 10**6
# Only the tests' proxy is ever told this name.
FAR_HOST = "gpu.test"


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in (*routes._PROXY_VARIABLES, *routes._EXCEPTION_VARIABLES):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def files():
    """The daemon's certificates, and another's under "other"."""
    directory = short_directory()
    for place in (directory, directory / "other"):
        for subject in ([FAR_HOST], ["--client", "user-a"]):
            command = [binary(), "certificate", "--dir", place, *subject]
            subprocess.run(command, check=True, capture_output=True)
    yield directory
    shutil.rmtree(directory)


def on_tcp(*flags):
    """It also listens on a unix socket, where its tokens are made."""
    daemon = Daemon(*map(str, flags), listen="127.0.0.1:0")
    daemon.command += ["--listen", f"unix:{daemon.socket}"]
    try:
        daemon.start()
        daemon.port = int(daemon.address.rpartition(":")[2])
        daemon.token = new_token(daemon).secret
        yield daemon
    finally:
        daemon.dispose()


def with_tls(files):
    return ["--tls-cert", files / "server.pem", "--tls-key", files / "server.key"]


@pytest.fixture(scope="module")
def plain():
    yield from on_tcp("--lease", "1s")


@pytest.fixture(scope="module")
def secure(files):
    yield from on_tcp(*with_tls(files))


@pytest.fixture(scope="module")
def mutual(files):
    yield from on_tcp(*with_tls(files), "--tls-client-ca", files / "clients.pem")


def as_admin(daemon, method, request):
    with Wire(f"unix:{daemon.socket}") as wire:
        return wire.call_with_bytes(method, request.SerializeToString())


def new_token(daemon, **fields):
    request = CreateTokenRequest(user="user-a", **fields)
    return CreateTokenResponse.FromString(as_admin(daemon, "CreateToken", request))


def revoke(daemon, made):
    as_admin(daemon, "RevokeToken", RevokeTokenRequest(id=made.token.id))


def assert_refused(kind, pattern, address, **options):
    with pytest.raises(kind, match=pattern) as caught:
        recurd.connect(address, timeout=FOR_EVER, **options)
    assert caught.value.remedy
    return caught.value


def test_tokens_work_as_they_are_pasted(plain, monkeypatch):
    token = plain.token
    for pasted in (f"  {token}\r\n", f'"{token}"', f"Bearer {token}", f"{token[:9]}\n{token[9:]}"):
        with recurd.connect(plain.address, token=pasted) as connection:
            assert connection.status().user == "user-a"
    monkeypatch.setenv("RECURD_TOKEN", f"{token}\n")
    assert recurd.connect(f" {plain.address}\n").status().user == "user-a"


def test_a_bad_token_is_named_but_never_shown(plain):
    revoked, expired = new_token(plain), new_token(plain, lifetime_seconds=0.001)
    revoke(plain, revoked)
    assert_refused(recurd.AccessError, "needs a token.*RECURD_TOKEN", plain.address)
    for token, cause in [
        (revoked.secret, "revoked"),
        (expired.secret, "expired"),
        (plain.token[:-1], "does not know"),
        (f"{plain.token}\N{HORIZONTAL ELLIPSIS}", "character"),
    ]:
        error = assert_refused(recurd.Error, cause, plain.address, token=token)
        report = traceback.TracebackException.from_exception(error, capture_locals=True)
        ours = [frame for frame in report.stack if frame.filename != __file__]
        assert token[-20:-1] not in repr([error, [frame.locals for frame in ours]])
    assert plain.token not in str(assert_refused(ValueError, "not an address", plain.token))
    connection = recurd.connect(plain.address, plain.token)
    assert plain.token not in repr([connection, vars(connection), vars(connection._service())])


def test_a_fit_whose_token_is_revoked_can_go_on_with_another(plain, capsys):
    made, said = new_token(plain), []
    with recurd.connect(plain.address, made.secret):
        model, twin = small_model(), small_model()
        train(twin, 3)
        hooks = [LambdaCallback(on_epoch_end=lambda *_: revoke(plain, made))]
        with pytest.raises(recurd.AccessError, match="revoked"):
            model.fit(*small_data(), 4, epochs=2, callbacks=hooks, shuffle=False, verbose=0)
        wait_until(lambda: said.append(capsys.readouterr().err) or any(said), "a renewal fails")
        recurd.connect(plain.address, plain.token)
        train(model)
        assert_same_bits(model.get_weights(), twin.get_weights())
    [line] = ("".join(said) + capsys.readouterr().err).splitlines()
    assert "cannot be kept in use" in line and "revoked" in line


def test_a_certificate_is_trusted_as_a_path_or_as_text(secure, files, monkeypatch):
    path = files / "server.pem"
    pasted = "\n" + textwrap.indent(path.read_text(), "    ")
    for ca in (path, str(path), pasted, path.read_bytes(), path.read_text().replace("\n", "\\n")):
        with recurd.connect(secure.address, secure.token, ca=ca) as connection:
            assert connection.status().user == "user-a"
    with monkeypatch.context() as settings:
        settings.setenv("SSL_CERT_FILE", str(path))
        recurd.connect(f"tls://localhost:{secure.port}", secure.token).close()
    monkeypatch.setenv("RECURD_CA", str(path))
    recurd.connect(secure.address, secure.token)
    assert_trains()
    # The variable is for remote daemons.
    recurd.connect(f"unix:{secure.socket}").close()


def test_a_mismatch_of_tls_is_named_at_once(plain, secure, files):
    ca = files / "server.pem"
    assert_refused(recurd.UnavailableError, "expects TLS.*RECURD_CA", secure.address)
    assert_refused(recurd.UnavailableError, "does not speak TLS", plain.address, ca=ca)
    assert_refused(recurd.AccessError, "not trusted by the system's", f"tls://{secure.address}")
    other = files / "other" / "server.pem"
    assert_refused(recurd.AccessError, "not trusted by `ca`", secure.address, ca=other)


def test_an_expired_certificate_is_named(files):
    # Nobody checks the signature of a certificate that is itself trusted.
    der = ssl.PEM_cert_to_DER_cert((files / "server.pem").read_text())
    der, dates = re.subn(rb"(?<=\x17\x0d)\d{12}Z", b"200101000000Z", der)
    assert dates == 2
    pem, server = ssl.DER_cert_to_PEM_cert(der), grpc.server(ThreadPoolExecutor(1))
    pair = (files / "server.key").read_bytes(), pem.encode()
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    server.start()
    try:
        assert_refused(recurd.AccessError, "has expired", f"127.0.0.1:{port}", ca=pem)
    finally:
        server.stop(None).wait()


def test_a_client_certificate_is_presented_or_asked_for(mutual, files, monkeypatch):
    def pair(place):
        return {"cert": place / "client-user-a.pem", "key": place / "client-user-a.key"}

    given = {"token": mutual.token, "ca": files / "server.pem"}
    assert_refused(recurd.AccessError, "asks for a client certificate", mutual.address, **given)
    stranger = pair(files / "other")
    assert_refused(recurd.AccessError, "refused this client's", mutual.address, **given, **stranger)
    recurd.connect(mutual.address, **given, **pair(files)).close()
    for name, path in pair(files).items():
        monkeypatch.setenv(f"RECURD_{name.upper()}", str(path))
    assert recurd.connect(mutual.address, **given).status().user == "user-a"


def test_files_that_cannot_serve_are_refused_before_connecting(plain, files):
    cert, key = files / "client-user-a.pem", files / "client-user-a.key"
    for pattern, options in [
        ("absent.pem: No such file.*RECURD_CA", {"ca": files / "absent.pem"}),
        ("holds no certificate", {"ca": key}),
        ("without `cert`", {"key": key}),
        ("not a certificate and its key", {"cert": cert}),
        ("not a certificate and its key", {"cert": cert, "key": files / "server.key"}),
        ("absent.key: No such file", {"cert": cert, "key": files / "absent.key"}),
        ("`key` is not a file's name", {"cert": cert, "key": key.read_text()}),
        ("`patience` is -1", {"patience": -1}),
    ]:
        assert "PRIVATE" not in str(assert_refused(ValueError, pattern, plain.address, **options))
    assert_refused(ValueError, "TLS is for", f"unix:{plain.socket}", ca=cert)
    assert_refused(ValueError, "not an address", "127.0.0.1:70000")


@pytest.fixture
def proxy(secure, monkeypatch):
    with contextlib.closing(Proxy(secure)) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://user-a:pass%40word@{proxy.address}/")
        yield proxy


def test_a_far_daemon_is_reached_through_the_proxy_and_a_near_one_is_not(proxy, secure, files):
    given = {"token": secure.token, "ca": files / "server.pem"}
    recurd.connect(secure.address, **given).close()
    assert proxy.requests == []
    with recurd.connect(f"{FAR_HOST}:7878", **given):
        assert_trains()
    assert proxy.requests[0].startswith(f"CONNECT {FAR_HOST}:7878 ")
    assert "dXNlci1hOnBhc3NAd29yZA==" in proxy.requests[0]  # user-a:pass@word
    assert_refused(recurd.AccessError, "not for the name other.test", "other.test:1", **given)


def test_a_failure_behind_a_proxy_says_so(proxy, files, monkeypatch):
    address, ca = f"{FAR_HOST}:7878", files / "server.pem"
    for proxy.status, cause in [(407, "password"), (403, "status 403")]:
        error = assert_refused(recurd.UnavailableError, f"HTTPS_PROXY.*{cause}", address, ca=ca)
        assert "no_proxy" in error.remedy and "40word" not in str(error)
    proxy.status = 503
    with pytest.raises(recurd.UnavailableError, match=r"through the proxy.*answered 503"):
        recurd.connect(address, ca=ca, timeout=0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("grpc_proxy", f"127.0.0.1:{closed.getsockname()[1]}")
        assert_refused(recurd.UnavailableError, "grpc_proxy.*cannot be reached", address, ca=ca)
    monkeypatch.setenv("grpc_proxy", f"socks5://{proxy.address}")
    assert_refused(ValueError, "grpc_proxy does not name an HTTP proxy", address, ca=ca)


@pytest.mark.parametrize(
    ("exceptions", "direct", "proxied"),
    [
        (
            "a.test, .lab.test",
            ["a.test:1", "GPU.lab.test:1", "lab.test:1"],
            ["b.test:1", "slab.test:1"],
        ),
        ("192.0.2.0/28,2001:db8::1", ["192.0.2.9:1", "[2001:db8::1]:1"], ["192.0.2.99:1"]),
        ("a.test:7", ["a.test:7", "tls://a.test:7"], ["a.test:8"]),
        ("*", ["a.test:1"], []),
        ("", ["localhost:1", "tls://[::1]:1", "unix:/a"], ["a.test:1"]),
    ],
)
def test_no_proxy_names_hosts_domains_and_networks(exceptions, direct, proxied, monkeypatch):
    monkeypatch.setenv("https_proxy", "127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", exceptions)
    assert [each for each in direct + proxied if routes.Route(each).proxy] == proxied


def test_the_machines_daemon_comes_after_ones_own(make_daemon, runtime_dir, monkeypatch, capsys):
    directory = runtime_dir / "machine"
    directory.mkdir(0o755)
    machines = make_daemon(listen=f"unix:{directory}/recurd.sock").start()
    # The daemon would refuse it.
    monkeypatch.setenv("RECURD_TOKEN", "for-another-daemon")
    with recurd.connect() as connection:
        assert connection.status().pid == machines.process.pid
    assert f"this machine's daemon at {machines.address}" in capsys.readouterr().err
    directory.chmod(0o775)
    with pytest.raises(recurd.AccessError, match="only its owner can write"):
        recurd.connect()
    own = make_daemon(listen="default").start()
    assert recurd.connect().status().pid == own.process.pid


@pytest.mark.parametrize("name", ["a#b", "a%20b", "été ?x"])
def test_a_socket_may_have_any_name(name, make_daemon, runtime_dir):
    daemon = make_daemon(listen=f"unix:{runtime_dir}/{name}").start()
    assert daemon.connect(patience=0).status().pid == daemon.process.pid


def test_a_comma_in_a_sockets_path_is_refused_by_name(make_daemon, runtime_dir):
    address = f"unix:{runtime_dir}/a,b"
    assert "holds a comma" in make_daemon(listen=address).refusal()
    with pytest.raises(recurd.InvalidArgumentError, match="holds a comma"):
        recurd.connect(address)
