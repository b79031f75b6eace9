"""How Keras comes to run on recurd. Each program has a new process."""

import os
import subprocess
import sys

import keras
import pytest

import recurd
from recurd._aliases import KERAS_NAMES

SLOW = "{'jax', 'keras', 'h5py', 'matplotlib', 'pandas', 'scipy', 'sklearn'} & sys.modules.keys()"


def run(program, **variables):
    environment = {name: value for name, value in os.environ.items() if "KERAS_" not in name}
    environment |= {"KERAS_HOME": os.environ["KERAS_HOME"], **variables}
    command = [sys.executable, "-c", f"import sys\n{program}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def output(program, **variables):
    result = run(program, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_recurd_alone_imports_no_keras_and_sets_no_variable():
    program = "import os, recurd; recurd.connect, recurd.jobs, dir(recurd); hasattr(recurd, 'x')"
    assert output(f"{program}; print({SLOW}, os.getenv('KERAS_BACKEND'))") == "set() None"


def test_keras_comes_without_its_optional_packages_and_finds_them_when_it_needs_them():
    program = f"""import recurd.layers
print(*sorted({SLOW}))
recurd.visualization.plot_image_gallery(recurd.ops.zeros((1, 2, 2, 3)), show=False)
print("matplotlib.pyplot" in sys.modules)"""
    assert output(program, MPLBACKEND="agg").splitlines() == ["h5py keras", "True"]


@pytest.mark.parametrize("first", ["recurd.layers", "recurd; import keras"])
def test_after_recurd_keras_runs_on_it_whatever_the_variable_says(first):
    program = f"import {first}; import keras; print(keras.backend.backend())"
    assert output(program, KERAS_BACKEND="jax") == "recurd"


@pytest.mark.parametrize("first", ["keras", "keras_recurd.src.ops"])
def test_plain_keras_needs_only_its_own_variables(first):
    program = f"import {first}; import keras; print(keras.Model.submit.__name__)"
    assert output(program, KERAS_BACKEND="recurd", KERAS_ALLOW_UNOFFICIAL_BACKEND="1") == "submit"


# Keras as it is on another back end, which the quick tests do not have.
OTHER_KERAS = """import types
for name in ("keras", "keras.src"):
    sys.modules[name] = types.ModuleType(name)
"""


def test_a_keras_on_another_back_end_gives_way_if_nothing_uses_it():
    assert output(f"{OTHER_KERAS}import recurd; print(recurd.backend.backend())") == "recurd"


@pytest.mark.parametrize("use", ["import keras", "Dense = type('D', (), {'__module__': 'keras'})"])
def test_one_that_is_in_use_is_refused_with_the_remedy(use):
    errors = run(f"{OTHER_KERAS}{use}\nimport recurd; recurd.layers").stderr
    assert "by your program" in errors and "Put `import recurd` before" in errors


def test_another_version_of_keras_is_refused_with_the_command(tmp_path):
    (tmp_path / "keras-3.15.1.dist-info").mkdir()
    (tmp_path / "keras-3.15.1.dist-info/METADATA").write_text("Name: keras\nVersion: 3.15.1\n")
    errors = run(f"sys.path.insert(0, {str(tmp_path)!r}); import recurd.layers").stderr
    assert 'but 3.15.1 is installed. Run: pip install "keras~=3.16.0"' in errors


def test_every_public_name_of_keras_is_recurds():
    public = {name for name in dir(keras) if name[0] != "_"} - {"src"}
    assert public <= set(KERAS_NAMES) <= set(dir(recurd))
    assert all(getattr(recurd, name) is getattr(keras, name) for name in public - {"wrappers"})


def test_its_modules_can_be_imported_under_recurd():
    from recurd.optimizers.schedules import CosineDecay

    assert CosineDecay is keras.optimizers.schedules.CosineDecay
    assert keras.optimizers.schedules.__name__ == "keras.optimizers.schedules"
    with pytest.raises(ModuleNotFoundError):
        import recurd.layers.absent  # noqa: F401
