"""Installs librecurd from the current build, and builds and runs programs against it."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import ROOT, TIMEOUT_SECONDS, binary

# conda's linker has a sysroot, and so does not follow an RPATH.
PRELUDE = """set -euo pipefail
    for part in toolchain build; do source tools/$part.sh; done
    runs="-Wl,-rpath-link,$toolchain/core/lib -Wl,-rpath,$PREFIX/lib:$toolchain/protobuf-c/lib"
"""


def shell(prefix, script):
    environment = os.environ | {"PREFIX": str(prefix), "BUILD": str(Path(binary()).parent)}
    return subprocess.check_output(
        ["bash", "-c", PRELUDE + script], cwd=ROOT, env=environment, text=True
    )


def install(directory):
    """The prefix, which is moved to show that it can be."""
    shell(directory / "installed", 'in_core cmake --install "$BUILD" --prefix "$PREFIX"')
    moved = (directory / "installed").rename(directory / "moved")
    if not (moved / "lib").exists():
        (moved / "lib").symlink_to("lib64")
    return moved


def compile_c(prefix, source, *flags):
    """As docs/c.md says to, against the library under that prefix."""
    program = source.with_suffix("")
    script = f"""search=$PREFIX/lib/pkgconfig:$toolchain/protobuf-c/lib/pkgconfig
        flags=$(in_core env PKG_CONFIG_PATH="$search" pkg-config --cflags --libs recurd)
        in_core "$triple-gcc" -Werror {shlex.join(map(str, [*flags, source, "-o", program]))} \\
            $flags $runs -lm"""
    shell(prefix, script)
    return program


def run(program, *arguments, address=""):
    result = subprocess.run(
        [program, *arguments],
        env=os.environ | {"RECURD_ADDRESS": address},
        capture_output=True,
        text=True,
        check=False,
        timeout=TIMEOUT_SECONDS,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def check_example(program, address):
    output = run(program, address=address)
    losses = [float(loss) for loss in re.findall(r"Epoch \d+: loss (\S+)", output)]
    assert output.startswith("Training on cpu\n") and losses[0] > 0.1 and losses[-1] <= 5e-4
    guess = float(re.search(r"Predicted (\S+);", output)[1])
    assert guess == pytest.approx(np.sin(0.3 * (1024 + 16)), abs=0.05)
