"""./dev's own command line."""

import os
import shutil
import subprocess

import pytest

from harness import ROOT

DEV = ROOT / "dev"


def dev(directory, *arguments):
    environment = os.environ | {"RECURD_TOOLCHAIN": str(directory / "toolchain")}
    return subprocess.run(
        [DEV, *arguments], cwd=directory, env=environment, capture_output=True, text=True
    )


def test_help_works_from_any_directory_and_fetches_nothing(tmp_path):
    result = dev(tmp_path, "help")
    assert result.returncode == 0
    for command in ["build", "demo", "test", "lint", "format", "proto", "bench", "gpu-kit"]:
        assert f"\n  {command} " in result.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["typo"], ["test", "typo"], ["lint", "ruff", "typo"]])
def test_an_unknown_name_is_refused_before_anything_is_fetched(tmp_path, arguments):
    result = dev(tmp_path, *arguments)
    assert result.returncode == 1
    assert '"typo"' in result.stderr
    assert not list(tmp_path.iterdir())


class Checkout:
    """A copy of ./dev that fetches, builds and runs nothing, and writes down what it would."""

    STUBS = """
        provide() {
            echo "fetch $1" >>log
            mkdir -p "$toolchain/$1/bin" && touch "$toolchain/$1/.recipe"
            ln -sf /bin/true "$toolchain/$1/bin/python"
        }
        has_nvidia_gpu() { false; }
        in_core() {
            echo "$*" >>log
            [[ $1 != cmake ]] || { mkdir -p "$5" && grep -o 'RECURD_CUDA=\\w*' <<<"$*" |
                sed 's/=/:STRING=/' >"$5/CMakeCache.txt"; }
        }
    """

    def __init__(self, directory):
        self.directory = directory
        shutil.copytree(ROOT / "tools", directory / "tools")
        (directory / "clients").symlink_to(ROOT / "clients")
        script = DEV.read_text().replace("\ncase ${1:-} in", f"\n{self.STUBS}\ncase ${{1:-}} in")
        (directory / "dev").write_text(script)

    def run(self, *arguments):
        """The lines of what it did."""
        (self.directory / "log").write_text("")
        environment = os.environ | {"RECURD_TOOLCHAIN": str(self.directory / "toolchain")}
        subprocess.run(["bash", self.directory / "dev", *arguments], env=environment, check=True)
        return (self.directory / "log").read_text().splitlines()

    def configurations(self, *arguments):
        return {line for line in self.run(*arguments) if line.startswith("cmake -S . -B build ")}


def test_the_quick_tests_fetch_only_a_compiler_the_daemons_libraries_and_one_python(tmp_path):
    lines = Checkout(tmp_path).run("test")
    fetched = {line.removeprefix("fetch ") for line in lines if line.startswith("fetch ")}
    assert fetched == {"core", "protobuf-c", "http", "opencl-headers", "python", "python-quick"}


def test_no_command_undoes_anothers_configuration(tmp_path):
    """That would have the engine or the tests compiled again."""
    checkout = Checkout(tmp_path)
    (without_cuda,) = checkout.configurations("test")
    assert "-DRECURD_CUDA=OFF" in without_cuda
    for command in "build", "demo", "bench":
        assert checkout.configurations(command) == {without_cuda}, command
    (with_cuda,) = checkout.configurations("test", "c-gpu")
    assert "-DRECURD_CUDA=ON" in with_cuda
    for command in "test", "build", "demo", "bench", "test all":
        assert checkout.configurations(*command.split()) == {with_cuda}, command
