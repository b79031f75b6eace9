"""TLS on the daemon's ports, and `recurd certificate`."""

import contextlib
import re
import socket
import ssl
import stat
import subprocess
import threading

import grpc
import numpy as np
import pytest

from harness import TIMEOUT_SECONDS, binary, wait_until
from wire import Wire, declaration, read, store_dataset, write


def certificate(directory, *arguments, status=0):
    command = [binary(), "certificate", "--dir", str(directory), *arguments]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == status, run.stderr
    return run.stdout + run.stderr


def alter(path, pattern, replacement):
    """Nobody checks the signature of a certificate that is trusted for itself."""
    text = re.search("-----BEGIN.*", path.read_text(), re.DOTALL)[0]
    altered, count = re.subn(pattern, replacement, ssl.PEM_cert_to_DER_cert(text))
    assert count
    path.write_text(ssl.DER_cert_to_PEM_cert(altered))


def expire(path):
    alter(path, rb"\d{12}Z\x17\x0d\d{12}Z", b"200101000000Z\x17\x0d210101000000Z")


@pytest.fixture
def files(tmp_path):
    certificate(tmp_path, "lab.example")
    return tmp_path


@pytest.fixture
def make_tls_daemon(files, make_daemon):
    def make(*flags):
        identity = ["--tls-cert", str(files / "server.pem"), "--tls-key", str(files / "server.key")]
        return make_daemon(*identity, "--auth", "none", *flags, listen="127.0.0.1:0")

    return make


@pytest.fixture
def mutual_daemon(files, make_tls_daemon):
    certificate(files, "--client", "user-a")
    return make_tls_daemon("--tls-client-ca", str(files / "clients.pem"))


def secure_wire(address, files, user=None, client_files=None):
    own = [(client_files or files) / f"client-{user}.{kind}" for kind in ("key", "pem") if user]
    texts = [path.read_bytes() for path in [files / "server.pem", *own]]
    return Wire(address, grpc.ssl_channel_credentials(*texts))


def who_is(wire):
    with wire:
        return wire.call("CreateWorkspace").workspace.owner


def assert_turned_away(wire, daemon, logged):
    before = daemon.log.count(logged)
    with wire, pytest.raises(grpc.RpcError) as caught:
        wire.call("GetStatus")
    assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
    wait_until(lambda: daemon.log.count(logged) > before, f"the log says {logged}")


def dial(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), TIMEOUT_SECONDS)


def shake_hands(daemon, files, name="lab.example", newest=ssl.TLSVersion.TLSv1_3, protocol="h2"):
    context = ssl.create_default_context(cafile=files / "server.pem")
    context.maximum_version = newest
    context.set_alpn_protocols([protocol])
    with dial(daemon.address) as plain, context.wrap_socket(plain, server_hostname=name) as secure:
        return secure.version(), secure.selected_alpn_protocol()


def test_data_crosses_unchanged_in_both_directions(files, make_tls_daemon):
    daemon = make_tls_daemon().start()
    values = np.random.default_rng(0).random(100_000, np.float32)
    with secure_wire(daemon.address, files) as wire:
        store_dataset(wire, np.tile(values, 20))  # The daemon checks its SHA-256.
        workspace = wire.workspace(declaration("v", values.shape))
        responses = wire.run(workspace, write("v", values.tobytes()), *[read("v")] * 20)
    assert results_of(responses) == values.tobytes() * 20
    assert "warning" not in daemon.log


def results_of(responses):
    return b"".join(result.data for response in responses for result in response.results)


class SlowLink:
    """Carries one connection. While it is held, it takes nothing from the daemon."""

    def __init__(self, address):
        self.flowing = threading.Event()
        self.flowing.set()
        self._daemon = socket.socket()
        self._daemon.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self._daemon.connect(("127.0.0.1", int(address.split(":")[1])))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._join, daemon=True).start()

    def _join(self):
        with self._listener:
            client = self._listener.accept()[0]
        inward = threading.Thread(target=self._carry, args=(client, self._daemon), daemon=True)
        inward.start()
        with client, self._daemon:
            self._carry(self._daemon, client)
            inward.join()

    def _carry(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(4096):
                if source is self._daemon:
                    self.flowing.wait()
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


def test_results_that_are_still_in_the_relay_outlive_their_call(files, make_tls_daemon):
    """An overflow connection is closed by gRPC after 200 ms, and a crowded one after 2 s."""
    daemon = make_tls_daemon("--host-memory", "96M").start()
    values = np.random.default_rng(0).random(60_000, np.float32)
    link = SlowLink(daemon.address)
    with secure_wire(link.address, files) as wire:
        workspace = wire.workspace(declaration("v", values.shape))
        wire.run(workspace, write("v", values.tobytes()))
        stream = wire.stream(workspace)
        link.flowing.clear()
        stream.send(read("v"))
        threading.Timer(3, link.flowing.set).start()
        assert results_of(stream.finish()) == values.tobytes()


def test_versions_names_and_protocols(files, make_tls_daemon):
    daemon = make_tls_daemon().start()
    assert shake_hands(daemon, files) == ("TLSv1.3", "h2")
    assert shake_hands(daemon, files, "localhost", ssl.TLSVersion.TLSv1_2) == ("TLSv1.2", "h2")
    with pytest.raises(ssl.SSLError):
        shake_hands(daemon, files, protocol="http/1.1")
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(daemon, files, "other.example")
    wait_until(lambda: "uses a name that is in it" in daemon.log, "the wrong name is logged")
    assert "Clients need TLS 1.2 or later, and HTTP/2" in daemon.log


def test_plain_text_is_logged_but_not_without_end(files, make_tls_daemon):
    daemon = make_tls_daemon().start()
    dial(daemon.address).close()
    assert_turned_away(Wire(daemon.address), daemon, "plain text to a TLS port")
    for _ in range(30):
        with dial(daemon.address) as plain, contextlib.suppress(ConnectionResetError):
            plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
            while plain.recv(100):
                pass
    warnings = [line for line in daemon.log.splitlines() if "warning" in line]
    assert len(warnings) == 11 and "not logged" in warnings.pop()
    assert all("plain text" in line and 'peer="127.0.0.1"' in line for line in warnings)
    assert shake_hands(daemon, files)


def test_stalled_handshakes_give_up_their_slots(files, make_tls_daemon):
    daemon = make_tls_daemon("--host-memory", "96M").start()
    with contextlib.ExitStack() as stack:
        for _ in range(6):
            stack.enter_context(dial(daemon.address)).sendall(b"\x16\x03\x01")
        with secure_wire(daemon.address, files) as wire:
            assert wire.call("GetStatus").pid == daemon.process.pid
        assert "took too long over the TLS handshake" in daemon.log


def test_files_that_cannot_serve_are_refused(files, make_tls_daemon, make_daemon):
    certificate(files / "other")
    other_key = str(files / "other/server.key")
    assert "does not match" in make_tls_daemon("--tls-key", other_key).refusal()
    assert "No such file" in make_tls_daemon("--tls-cert", str(files / "absent")).refusal()
    assert "Cannot load the key" in make_tls_daemon("--tls-key", __file__).refusal()
    assert "clients' certificates" in make_tls_daemon("--tls-client-ca", __file__).refusal()
    assert "both --tls-cert and --tls-key" in make_daemon("--tls-key", other_key).refusal()


def test_an_expired_certificate_is_logged_and_can_be_replaced(files, make_tls_daemon):
    expire(files / "server.pem")
    daemon = make_tls_daemon().start()
    assert "error: The daemon's certificate expired at 2021-01-01" in daemon.log
    assert_turned_away(secure_wire(daemon.address, files), daemon, "failed: The daemon's cert")
    certificate(files, "--force", "--days", "7")
    assert "expires soon" in daemon.reload()
    with secure_wire(daemon.address, files) as wire:
        wire.call("GetStatus")


def test_a_reload_spares_connections_and_keeps_a_good_certificate(files, make_tls_daemon):
    daemon = make_tls_daemon().start()
    with secure_wire(daemon.address, files) as wire:
        wire.call("GetStatus")
        certificate(files, "--force", "renewed.example")
        daemon.reload()
        wire.call("GetStatus")
    good = (files / "server.pem").read_text()
    expire(files / "server.pem")
    assert "Nothing was reloaded: The daemon's certificate expired" in daemon.reload()
    (files / "server.key").write_text("half written")
    assert "Nothing was reloaded: Cannot load the key" in daemon.reload()
    (files / "server.pem").write_text(good)
    assert shake_hands(daemon, files, "renewed.example")


def test_a_clients_certificate_names_it_until_it_is_revoked(files, mutual_daemon):
    certificate(files, "--client", "user-b")
    daemon = mutual_daemon.start()
    assert who_is(secure_wire(daemon.address, files, "user-a")) == "user-a"
    assert_turned_away(secure_wire(daemon.address, files), daemon, "showed no certificate")
    for user in ("user-a", "user-b"):
        assert who_is(secure_wire(daemon.address, files, "user-b")) == "user-b"
        certificate(files, "--revoke", user)
        daemon.reload()
        assert_turned_away(secure_wire(daemon.address, files, user), daemon, "was refused")
    assert "no certificate for user-a" in certificate(files, "--revoke", "user-a", status=1)


def test_another_certificate_with_the_same_name_is_refused(files, mutual_daemon):
    certificate(files / "other", "--client", "user-a")
    wire = secure_wire(mutual_daemon.start().address, files, "user-a", files / "other")
    assert_turned_away(wire, mutual_daemon, "was refused")


@pytest.mark.dev_only
def test_a_clients_certificate_cannot_vouch_for_another(files, mutual_daemon):
    command = (
        "openssl req -x509 -subj /CN=user-b -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    )
    command += " -CA client-user-a.pem -CAkey client-user-a.key"
    command += " -out client-user-b.pem -keyout client-user-b.key"
    subprocess.run(command.split(), cwd=files, check=True, capture_output=True)
    wire = secure_wire(mutual_daemon.start().address, files, "user-b")
    assert_turned_away(wire, mutual_daemon, "was refused")


def test_a_name_is_not_cut_at_a_zero_byte(files, mutual_daemon):
    for path in (files / "clients.pem", files / "client-user-a.pem"):
        alter(path, b"user-a", b"user\0a")
    wire = secure_wire(mutual_daemon.start().address, files, "user-a")
    assert_turned_away(wire, mutual_daemon, "printable common name")


def test_keys_are_private_and_never_replaced_unasked(files):
    before = (files / "server.key").read_bytes()
    assert "--force" in certificate(files, status=1)
    assert (files / "server.key").read_bytes() == before
    said = certificate(files, "--force")
    assert socket.gethostname() in said and str(files / "server.key") in said
    assert (files / "server.key").read_bytes() != before
    certificate(files, "--client", "user-a")
    certificate(files, "--client", "user-a", "--force")
    assert (files / "clients.pem").read_text().count("BEGIN") == 1
    modes = {(path.suffix, stat.S_IMODE(path.stat().st_mode)) for path in files.iterdir()}
    assert modes == {(".key", 0o600), (".pem", 0o644)}


@pytest.mark.parametrize(
    "arguments",
    ["lab:7878", "a,DNS:b", "--client ../a", "--client", "--days 0", "--client a host", "--x"],
)
def test_bad_arguments_make_no_file(arguments, tmp_path):
    assert certificate(tmp_path, *arguments.split(), status=2)
    assert list(tmp_path.iterdir()) == []


def test_doctor_checks_the_certificate(tmp_path):
    subprocess.run([binary(), "certificate", "--dir", tmp_path], check=True, capture_output=True)
    for key, status, phrase in [("server.key", 0, "can be used"), ("absent", 1, "Cannot load")]:
        flags = ["--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / key]
        command = [binary(), "doctor", "--device", "cpu", "--listen", "127.0.0.1:0", *flags]
        run = subprocess.run(command, capture_output=True, text=True)
        assert run.returncode == status and phrase in run.stdout
