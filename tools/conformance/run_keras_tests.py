"""Runs Keras's own tests on the back end: run_keras_tests.py CHECKOUT SCRATCH [ARG...]

The published Keras has no tests, so the checkout's are laid over a copy of it in SCRATCH. Further
arguments go to pytest, where a path such as keras/src/losses replaces the usual folders.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

AREAS = ("layers", "losses", "metrics", "optimizers", "callbacks", "models", "trainers", "saving")
HERE = Path(__file__).resolve().parent


def lay_out(checkout: Path, scratch: Path) -> None:
    installed = importlib.util.find_spec("keras")
    assert installed and installed.origin
    shutil.rmtree(scratch / "keras", ignore_errors=True)
    shutil.copytree(Path(installed.origin).parent, scratch / "keras")
    patterns = ("conftest.py", "keras/src/**/*_test.py", "keras/src/**/test_data/**/*")
    for file in (each for pattern in patterns for each in checkout.glob(pattern) if each.is_file()):
        copy = scratch / file.relative_to(checkout)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    # This file knows only the back ends that come with Keras.
    trainer_test = scratch / "keras/src/trainers/trainer_test.py"
    text = trainer_test.read_text().replace("CPU_DEVICES[backend.backend()]", '"cpu"')
    ours = "from keras_recurd.src.trainer import Trainer"
    trainer_test.write_text(re.sub(r'raise ImportError\(f"Invalid backend.*', ours, text))
    folders = " ".join(f"keras/src/{area}" for area in AREAS)
    (scratch / "pytest.ini").write_text(f"[pytest]\ntestpaths = {folders}\n")


def install_jax(target: Path) -> None:
    """Many of the tests compare with it. It lies apart, since our own tests must do without."""
    if not (target / "jaxlib").exists():
        options = ["--quiet", "--no-deps", "--no-compile", "--target", str(target)]
        options += ["-c", str(HERE.parent / "pip/constraints.txt"), "jax", "jaxlib", "opt_einsum"]
        subprocess.run([sys.executable, "-I", "-m", "pip", "install", *options], check=True)


def main(checkout: str, scratch: str, *arguments: str) -> int:
    directory = Path(scratch).resolve()
    lay_out(Path(checkout), directory)
    install_jax(directory / "jax-packages")
    paths = [HERE, HERE.parents[1] / "clients/python", directory / "jax-packages"]
    environment = os.environ | {
        "KERAS_BACKEND": "recurd",
        "KERAS_ALLOW_UNOFFICIAL_BACKEND": "1",
        "KERAS_HOME": str(directory / "home"),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
    }
    command = [sys.executable, "-m", "pytest", "-p", "keras_test_plugin", "-q", "--tb=short"]
    command += ["--disable-warnings", "--continue-on-collection-errors", *arguments]
    return subprocess.call(command, cwd=directory, env=environment)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
