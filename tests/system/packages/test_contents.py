"""What the packages hold, and what they say of themselves."""

import email
import os
import re
import subprocess
import tomllib
import zipfile

import pytest

import recurd
from installing import ROOT, TOOLCHAIN, Place, packaging

GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util)\.so")


@pytest.fixture(scope="module", params=["wheel", "tarball", "deb"])
def prefix(request, packages):
    with Place() as place:
        if request.param == "wheel":
            zipfile.ZipFile(packages.server).extractall(place.directory)
            yield place.directory / "recurd_server"
        elif request.param == "tarball":
            yield place.untar(packages.tarball)
        else:
            subprocess.run(["dpkg-deb", "--extract", packages.deb, place.directory], check=True)
            yield place.directory / "usr"


def binaries(prefix):
    return [prefix / "bin/recurd", *prefix.glob("lib/**/*.so*")]


def metadata(wheel):
    with zipfile.ZipFile(wheel) as archive:
        [name] = [name for name in archive.namelist() if name.endswith(".dist-info/METADATA")]
        return email.message_from_bytes(archive.read(name))


def project(directory):
    return tomllib.loads((ROOT / directory / "pyproject.toml").read_text())["project"]


def test_there_are_four_packages_with_their_sums_and_one_version(packages):
    files = [packages.client, packages.server, packages.tarball, packages.deb]
    checked = subprocess.check_output(["sha256sum", "-c", "SHA256SUMS"], cwd=packages.directory)
    assert set(checked.decode().splitlines()) == {f"{file.name}: OK" for file in files}
    of_deb = subprocess.check_output(["dpkg-deb", "--field", packages.deb, "Version"], text=True)
    versions = {metadata(wheel)["Version"] for wheel in files[:2]} | {of_deb.strip()}
    assert versions == {recurd.__version__}


def test_the_clients_wheel_is_all_of_its_python_and_nothing_else(packages):
    names = set(zipfile.ZipFile(packages.client).namelist())
    source = ROOT / "clients/python"
    files = [*source.glob("*recurd/**/*.py"), *source.glob("recurd/**/*.pyi")]
    expected = {str(file.relative_to(source)) for file in files} | {"recurd/py.typed"}
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert f"recurd-{recurd.__version__}.dist-info/licenses/LICENSE" in names


def test_the_repositorys_wheel_has_the_packages_of_both():
    def packages(directory):
        settings = tomllib.loads((ROOT / directory / "pyproject.toml").read_text())
        named = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        return {ROOT / directory / each for each in named}

    assert packages(".") == packages("clients/python") | {ROOT / "deploy/wheel/recurd_server"}


def test_the_repository_asks_for_what_the_two_wheels_do():
    whole, client, server = project("."), project("clients/python"), project("deploy/wheel")
    assert whole["requires-python"] == client["requires-python"]
    assert whole["dependencies"] == client["dependencies"]
    assert whole["scripts"] == server["scripts"]
    extras = client.get("optional-dependencies", {}) | server["optional-dependencies"]
    assert whole["optional-dependencies"] == extras


def test_nothing_is_needed_from_outside_but_glibc_2_28(prefix):
    listing = subprocess.check_output(
        ["ldd", *binaries(prefix)], env={"PATH": os.defpath}, text=True
    )
    for name, path in re.findall(r"(\S+) => (\S+)", listing):
        assert path.startswith(str(prefix)) or GLIBC.match(name), f"{name} => {path}"
    versions = packaging('in_core "$triple-readelf" -V "$0" "$@"', *binaries(prefix))
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", versions))) <= 28


def test_no_file_names_the_toolchain(prefix):
    files = [file for file in prefix.rglob("*") if file.is_file()]
    assert [file for file in files if bytes(TOOLCHAIN) in file.read_bytes()] == []


def test_every_bundled_library_has_its_licence(prefix):
    licenses, covered = prefix / "share/doc/recurd/licenses", set()
    for entry in (licenses / "README").read_text().split("\n\n")[1:]:
        heading, *libraries = entry.splitlines()
        covered |= {library.strip() for library in libraries}
        texts = [file for file in (licenses / heading.split()[0]).rglob("*") if file.is_file()]
        words = "".join(file.read_text(errors="replace") for file in texts).lower()
        assert "warranty" in words or "warranties" in words or "blessing" in heading, heading
    assert covered == {file.name for file in prefix.glob("lib/recurd/*.so*")}
    name, version, _ = heading.split()
    assert name == "uplot"
    assert f"uPlot (v{version.rstrip(':')})".encode() in (prefix / "bin/recurd").read_bytes()


def test_the_tarball_is_one_directory_of_roots_that_nobody_else_may_change(packages):
    for line in subprocess.check_output(["tar", "-tvzf", packages.tarball], text=True).splitlines():
        mode, owner, _, _, _, name, *_ = line.split()
        assert name.startswith(packages.tarball.name.removesuffix(".tar.gz") + "/")
        assert owner == "0/0" and mode in ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx")
