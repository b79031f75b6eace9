"""Where a token is sent, by Python and by the command line, which uses the C library."""

import contextlib

import pytest

import recurd
from command_line import complaint, report, text
from recurd._transport import routes
from recurd.tune._spreading import _portable
from relay import Proxy
from wire import Wire

# Only the tests' proxy, on loopback, is ever told this name.
FAR = "gpu.test:7878"


@pytest.fixture
def server(make_daemon, monkeypatch):
    """It serves those without a token too, so the user's name shows whether one came."""
    daemon = make_daemon("--auth", "none", listen="127.0.0.1:0")
    daemon.command += ["--listen", f"unix:{daemon.socket}"]
    with Wire(daemon.start().addresses[1]) as wire:
        daemon.token = wire.call("CreateToken", user="user-a").secret
    monkeypatch.setenv("RECURD_TOKEN", daemon.token)
    return daemon


@pytest.fixture
def proxy(server, monkeypatch):
    for name in (*routes._PROXY_VARIABLES, *routes._EXCEPTION_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    with contextlib.closing(Proxy(server)) as proxy:
        monkeypatch.setenv("grpc_proxy", f"http://{proxy.address}")
        yield proxy


def python_user(address):
    with recurd.connect(address) as connection:
        return connection.status().user


def command_user(address):
    return report("status", *(["--address", address] if address else []))["user"]


@pytest.mark.parametrize("user_at", [python_user, command_user])
def test_the_variables_token_goes_only_to_the_variables_address(user_at, server, monkeypatch):
    port, socket = server.addresses
    assert user_at(port) == user_at(socket) == "user-a"
    monkeypatch.setenv("RECURD_ADDRESS", socket)
    assert (user_at(None), user_at(socket), user_at(port)) == ("user-a", "user-a", ":anonymous")
    monkeypatch.setenv("RECURD_ADDRESS", f"tls://{port}")
    assert user_at(port) == "user-a" != user_at(socket)


@pytest.mark.parametrize("user_at", [python_user, command_user])
def test_a_daemon_that_was_not_named_is_sent_none(user_at, server, monkeypatch):
    monkeypatch.setenv("RECURD_MACHINE_SOCKET", str(server.socket))
    assert user_at(None) != "user-a"


def test_a_search_carries_it_only_for_that_address(server, monkeypatch):
    port, socket = server.addresses
    monkeypatch.setenv("RECURD_ADDRESS", port)
    assert [_portable(each, {})["token"] for each in (port, socket)] == [server.token, ""]


def test_python_needs_tls_beyond_loopback_unless_asked(server, proxy, monkeypatch):
    for token in (None, server.token):
        with pytest.raises(recurd.AccessError, match=f"without TLS.*insecure://{FAR}"):
            recurd.connect(FAR, token)
    assert proxy.requests == []

    monkeypatch.setenv("RECURD_CA", "ignored.pem")
    with pytest.warns(recurd.SecurityWarning, match="without TLS") as caught:
        assert python_user(f"insecure://{FAR}") == "user-a"
    assert [each.filename for each in caught] == [__file__]
    with pytest.raises(recurd.InvalidArgumentError, match="TLS is for"):
        recurd.connect(f"insecure://{FAR}", ca="server.pem")
    monkeypatch.delenv("RECURD_CA")
    monkeypatch.delenv("RECURD_TOKEN")
    assert python_user(FAR) == ":anonymous"


def test_a_command_needs_tls_beyond_loopback_unless_asked(server, proxy, monkeypatch, tmp_path):
    (tmp_path / "token").write_text(server.token)
    for flags in ([], ["--token-file", tmp_path / "token"]):
        assert "insecure://" in complaint("status", "--address", FAR, *flags)
    assert proxy.requests == []

    assert text("health", "--address", FAR) == "serving\n"
    monkeypatch.setenv("RECURD_CA", "ignored.pem")
    assert command_user(f"insecure://{FAR}") == "user-a"
    assert "no TLS" in complaint("status", "--address", f"insecure://{FAR}", "--ca", "server.pem")
    monkeypatch.delenv("RECURD_CA")
    monkeypatch.delenv("RECURD_TOKEN")
    assert command_user(FAR) == ":anonymous"
