"""Tokens, keys and certificates are refused if other users can write them."""

import grp
import os

import pytest

import recurd
from command_line import complaint, report, run

TOKEN = "t" * 32
FILES = {
    "--tokens": "tokens",
    "--tls-key": "server.key",
    "--tls-cert": "server.pem",
    "--tls-client-ca": "clients.pem",
    "--config": "recurd.conf",
}
CLIENTS_FILES = {"ca": "server.pem", "cert": "client-user-a.pem", "key": "client-user-a.key"}


@pytest.fixture
def files(tmp_path):
    directory = tmp_path / "files"
    for subject in (["localhost"], ["--client", "user-a"]):
        run("certificate", "--dir", directory, *subject)
    for name, text in {"tokens": f"user-a = {TOKEN}", "token": TOKEN, "recurd.conf": ""}.items():
        (directory / name).write_text(text)
        (directory / name).chmod(0o600)
    return directory


def daemon_on(directory, make_daemon):
    flags = [f"{flag}={directory / name}" for flag, name in FILES.items()]
    return make_daemon(*flags, listen="127.0.0.1:0")


def python_user(daemon, directory):
    given = {name: directory / file for name, file in CLIENTS_FILES.items()}
    with recurd.connect(daemon.address, TOKEN, **given) as connection:
        return connection.status().user


def command(daemon, directory):
    flags = [f"--{name}={directory / file}" for name, file in CLIENTS_FILES.items()]
    return "status", "--address", daemon.address, f"--token-file={directory / 'token'}", *flags


@pytest.mark.parametrize("name", FILES.values())
def test_the_daemon_neither_starts_nor_reloads_with_one(name, files, make_daemon):
    daemon = daemon_on(files, make_daemon)
    (files / name).chmod(0o602)
    assert f"Other users can write to {files / name}" in daemon.refusal()
    (files / name).chmod(0o644)
    assert python_user(daemon.start(), files) == "user-a"
    (files / name).chmod(0o666)
    assert "Nothing was reloaded: Other users can write" in daemon.reload()


def test_nor_where_others_could_replace_it(files, make_daemon, tmp_path):
    links = tmp_path / "links"
    links.mkdir(0o755)
    for name in FILES.values():
        (links / name).symlink_to(files / name)
    for directory in (files, links, tmp_path):
        directory.chmod(0o777)
        assert f"they can write to {directory}." in daemon_on(links, make_daemon).refusal()
        directory.chmod(0o755)


def test_a_volume_laid_out_as_kubernetes_does_is_accepted(files, make_daemon, tmp_path):
    volume = tmp_path / "volume"
    volume.mkdir()
    volume.chmod(0o3777)
    files.rename(volume / "..2026_01_05")
    (volume / "..data").symlink_to("..2026_01_05")
    for each in (volume / "..data").iterdir():
        each.chmod(0o440)
        (volume / each.name).symlink_to(f"..data/{each.name}")
    daemon = daemon_on(volume, make_daemon).start()
    assert python_user(daemon, volume) == report(*command(daemon, volume))["user"] == "user-a"


@pytest.mark.parametrize("name", ["token", *CLIENTS_FILES.values()])
def test_clients_refuse_theirs(name, files, make_daemon):
    daemon = daemon_on(files, make_daemon).start()
    (files / name).chmod(0o666)
    assert f"Other users can write to {files / name}" in complaint(*command(daemon, files))
    if name != "token":
        with pytest.raises(recurd.AccessError, match=f"Other users can write to .*{name}"):
            python_user(daemon, files)


@pytest.mark.as_root
def test_a_group_may_write_only_if_it_is_the_owners_own(files, make_daemon):
    for each in files.iterdir():
        each.chmod(0o664)
    daemon = daemon_on(files, make_daemon).start()
    assert python_user(daemon, files) == report(*command(daemon, files))["user"] == "user-a"

    shared = next(each.gr_gid for each in grp.getgrall() if each.gr_gid != os.getegid())
    os.chown(files / "server.pem", -1, shared)
    assert "Other users can write" in daemon.reload()
    assert "Other users can write" in complaint(*command(daemon, files))
    with pytest.raises(recurd.AccessError, match="Other users can write"):
        python_user(daemon, files)
