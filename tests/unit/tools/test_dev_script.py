"""./dev's own command line."""

import os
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
