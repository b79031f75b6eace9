"""`./dev test all` runs each test once: the suites share them out, and leave none over."""

import os
import subprocess
import sys

from harness import ROOT

# Each has a suite of its own, in one of the scripts in tools/, or is run by ./dev installs.
OWN_SUITES = {
    f"system/{name}" for name in ("deploy", "fuzz", "image", "packages/slow", "ray", "soak")
} | {"conformance/pytorch", "system/fuzz/engine", "system/viewers"}


def collected(*options):
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-p", "no:cacheprovider"]
    environment = os.environ | {"RECURD_TRIALS": "full"}
    environment.pop("RECURD_TEST_DEVICES", None)
    listing = subprocess.check_output([*command, *options], cwd=ROOT, env=environment, text=True)
    return [line for line in listing.splitlines() if "::" in line]


def test_every_test_is_in_exactly_one_part():
    quick, slow, whole = collected("--part", "quick"), collected("--part", "slow"), collected()
    assert sorted(quick + slow) == sorted(whole)

    files = {ROOT / name.partition("::")[0] for name in whole}
    others = set(ROOT.glob("tests/**/test_*.py")) - files
    assert {os.path.relpath(path.parent, ROOT / "tests") for path in others} == OWN_SUITES
