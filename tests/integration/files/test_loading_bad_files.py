"""A file that is damaged, does not fit, or reaches beyond itself is refused, to no effect."""

import base64
import json
import marshal
import random
import sys
import zipfile
from unittest import mock

import h5py
import numpy as np
import pytest

import recurd
from recurd import layers
from recurd._files import transfer
from recurd.saving import load_model
from test_saving import EVERY, WHOLE, assert_equal, make, save, train

pytestmark = [
    pytest.mark.dev_only,
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.usefixtures("connection"),
]

LAST_WEIGHT = "layers/dense/vars/1"


def saved(path):
    model = make()
    model.optimizer.build(model.trainable_weights)
    save(model, path, **({"include_optimizer": False} if path.name in WHOLE else {}))
    return model


def assert_refused(path, message, model=None, **options):
    model = model or make()
    model.optimizer.build(model.trainable_weights)
    before = model.get_weights()
    # With a variable a group, nothing stays whole merely because it was sent in one piece.
    with (
        mock.patch.object(transfer, "GROUP_BYTES", 1),
        pytest.raises(recurd.InvalidArgumentError, match=message) as failure,
    ):
        model.load_weights(path, **options)
    assert str(path) in str(failure.value)
    assert_equal(model.get_weights(), before)


def repack(path, change, method=zipfile.ZIP_STORED):
    """Calls `change` on a dict of the zip's members."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)


def reconfigured(tmp_path, change):
    """A .keras file whose configuration `change` has altered."""
    path = tmp_path / "model.keras"
    make().save(path)

    def alter(members):
        config = json.loads(members["config.json"])
        change(config)
        members["config.json"] = json.dumps(config)

    repack(path, alter)
    return path


def with_layer(tmp_path, kind, module="keras.layers", **config):
    entry = {"module": module, "class_name": kind, "config": {"name": "added", **config}}
    return reconfigured(tmp_path, lambda whole: whole["config"]["layers"].append(entry))


def with_top(*top):
    return recurd.Sequential([recurd.Input((3, 2)), layers.LSTM(3, name="memory"), *top])


@pytest.mark.parametrize("name", EVERY)
def test_another_shape_names_the_layer_and_both_shapes(name, tmp_path):
    source, model = saved(tmp_path / name), with_top(layers.Dense(5, name="wide"))
    model.compile()
    message = r"wide .*\(3, 5\).*\(3, 2\)"
    assert_refused(tmp_path / name, message, model)

    model = with_top(layers.Dense(5, name="wide"))
    top = model.layers[1].get_weights()
    with pytest.warns(UserWarning, match="skipped: .*wide"):
        model.load_weights(tmp_path / name, skip_mismatch=True)
    assert_equal(model.get_weights(), [*source.layers[0].get_weights(), *top])


@pytest.mark.parametrize("name", EVERY)
def test_a_mismatch_in_a_cell_names_its_layer(name, tmp_path):
    saved(tmp_path / name)
    assert_refused(tmp_path / name, r"memory.*\(2, 16\).*\(2, 12\)", make(units=4))


@pytest.mark.parametrize("name", EVERY)
def test_other_numbers_of_layers_or_weights(name, tmp_path):
    saved(tmp_path / name)
    for top, message in [
        ([layers.Dense(2), layers.Dense(1, name="extra")], "extra"),
        (
            [layers.Dense(2, use_bias=False, name="lean")],
            r"lean .*(\[\(3, 2\)\].*\(2,\)\]|1 variables.* 2 variables)",
        ),
    ]:
        model = with_top(*top)
        model.compile()
        assert_refused(tmp_path / name, message, model)


def test_weights_that_the_model_has_no_place_for_are_refused_unless_skipped(tmp_path):
    source, model = saved(tmp_path / "model.keras"), with_top()
    model.compile()
    assert_refused(tmp_path / "model.keras", "the model lacks, in layers/dense", model)
    with pytest.warns(UserWarning, match="skipped: .*layers/dense"):
        model.load_weights(tmp_path / "model.keras", skip_mismatch=True)
    assert_equal(model.get_weights(), source.layers[0].get_weights())


def test_by_name(tmp_path):
    source = saved(tmp_path / "model.h5")
    model = with_top(layers.Dense(3, name="middle"), layers.Dense(2, name="top"))
    middle = model.layers[1].get_weights()

    model.load_weights(tmp_path / "model.h5", by_name=True)

    weights = source.get_weights()
    assert_equal(model.get_weights(), [*weights[:3], *middle, *weights[3:]])
    stranger = recurd.Sequential([recurd.Input((3,)), layers.Dense(2)])
    stranger.compile()
    assert_refused(tmp_path / "model.h5", "which has memory, top", stranger, by_name=True)
    saved(tmp_path / "model.keras")
    path = (tmp_path / "model.keras").rename(tmp_path / "renamed.h5")
    assert_refused(path, "`by_name` is for another format", by_name=True)


def test_another_optimizers_state_is_left_out_with_a_warning(tmp_path):
    source, model = saved(tmp_path / "model.weights.h5"), make("rmsprop")
    train(model)
    state = model.optimizer.get_weights()

    with pytest.warns(UserWarning, match="does not fit RMSprop"):
        model.load_weights(tmp_path / "model.weights.h5")

    assert_equal(model.get_weights(), source.get_weights())
    assert_equal(model.optimizer.get_weights(), state)


@pytest.mark.parametrize("name", EVERY)
def test_a_truncated_file(name, tmp_path):
    saved(tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    for length in [0, 1, 8, len(whole) // 3, len(whole) - 1]:
        (tmp_path / name).write_bytes(whole[:length])
        assert_refused(tmp_path / name, "damaged or incomplete")


def test_a_changed_byte_in_an_archive_never_changes_the_model(tmp_path):
    path = tmp_path / "model.keras"
    weights, whole, refusals = saved(path).get_weights(), path.read_bytes(), 0
    rng = random.Random(0)
    # The zip's own records are at its two ends.
    places = [*range(0, 48, 3), *range(len(whole) - 200, len(whole), 3)]
    for place in places + rng.sample(range(len(whole)), 40):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert_equal(load_model(path).get_weights(), weights)
        except recurd.InvalidArgumentError:
            refusals += 1
    assert refusals > 40


def test_what_is_not_a_model_file(tmp_path):
    (tmp_path / "pointer.h5").write_text("version 1 of a pointer to a large file")
    assert_refused(tmp_path / "pointer.h5", "begins with b'version ', like neither")
    assert_refused(tmp_path, "SavedModel")
    with pytest.raises(FileNotFoundError, match=r"absent\.keras"):
        load_model(tmp_path / "absent.keras")
    saved(tmp_path / "model.weights.h5")
    with pytest.raises(recurd.InvalidArgumentError, match="call its load_weights"):
        load_model(tmp_path / "model.weights.h5")
    saved(tmp_path / "model.keras")
    repack(tmp_path / "model.keras", lambda members: members.pop("model.weights.h5"))
    assert_refused(tmp_path / "model.keras", r"it has no model\.weights\.h5")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("external link", "is a link"),
        ("linked group", "is a link"),
        ("soft link", "is a link"),
        ("external storage", "kept in another file"),
        ("virtual", "kept in another file"),
        ("plug-in", "needs a plug-in"),
        ("hollow", "would unpack to"),
        ("vast chunks", "would unpack to"),
        ("text", "is of type"),
        ("group", "not an array"),
        ("nan", r"top/bias\[1\] is nan"),
        ("overflow", r"top/bias\[0\]"),
    ],
)
def test_an_array_that_is_not_plainly_there(kind, message, tmp_path):
    path, other, raw = (tmp_path / name for name in ("model.weights.h5", "other.h5", "raw"))
    saved(path)
    raw.write_bytes(bytes(8))
    with h5py.File(other, "w") as file:
        file["1"] = np.ones(2, np.float32)
    layout = h5py.VirtualLayout((2,), "f4")
    layout[:] = h5py.VirtualSource(other, "1", (2,))

    with h5py.File(path, "r+") as file:

        def put(value, name=LAST_WEIGHT):
            file.pop(name, None)
            file[name] = value

        def create(shape=(2,), **options):
            file.create_dataset(LAST_WEIGHT, shape, "f4", **options)

        del file[LAST_WEIGHT]
        {
            "external link": lambda: put(h5py.ExternalLink(other, "1")),
            "linked group": lambda: put(h5py.ExternalLink(other, "/"), "layers/dense/vars"),
            "soft link": lambda: put(h5py.SoftLink("/optimizer/vars/11")),
            "external storage": lambda: create(external=[(raw, 0, 8)]),
            "virtual": lambda: file.create_virtual_dataset(LAST_WEIGHT, layout),
            "plug-in": lambda: create(compression=32001, allow_unknown_filter=True),
            "hollow": lambda: create((1 << 40,), chunks=(16,)),
            "vast chunks": lambda: create(chunks=(1 << 29,), maxshape=(None,)),
            "text": lambda: put([b"1", b"2"]),
            "group": lambda: file.create_group(LAST_WEIGHT),
            "nan": lambda: put([0, np.nan]),
            "overflow": lambda: put([1e300, 0]),
        }[kind]()

    assert_refused(path, message)


def test_compressed_arrays_and_other_types_are_read(tmp_path):
    path, model = tmp_path / "model.weights.h5", with_top(layers.Dense(2))
    model.save_weights(path)
    with h5py.File(path, "r+") as file:
        del file[LAST_WEIGHT]
        file.create_dataset(LAST_WEIGHT, data=[1, 2], dtype=">f8", compression="gzip", shuffle=True)
    model.load_weights(path)
    assert model.get_weights()[-1].tolist() == [1, 2]


@pytest.mark.parametrize("layers_name", ["layers\\", "_layer_checkpoint_dependencies/"])
def test_the_paths_of_earlier_releases_are_read(layers_name, tmp_path):
    path, source = tmp_path / "model.weights.h5", with_top(layers.Dense(2))
    source.save_weights(path)
    with h5py.File(path, "r+") as file:
        for name in ("lstm", "dense"):
            file.move(f"layers/{name}", layers_name + name)
    model = with_top(layers.Dense(2))
    model.load_weights(path)
    assert_equal(model.get_weights(), source.get_weights())


def test_an_archive_may_be_compressed_but_not_without_bound(tmp_path):
    path = tmp_path / "model.keras"
    weights = saved(path).get_weights()
    repack(path, lambda members: None, zipfile.ZIP_DEFLATED)
    assert_equal(load_model(path).get_weights(), weights)

    repack(path, lambda members: None, zipfile.ZIP_BZIP2)
    assert_refused(path, "other than deflate")

    repack(path, lambda members: members.update(padding=bytes(65 << 20)), zipfile.ZIP_DEFLATED)
    assert_refused(path, "would unpack to")


def test_the_names_in_an_archive_lead_nowhere(tmp_path, monkeypatch):
    path = tmp_path / "inner" / "model.keras"
    weights = saved(path).get_weights()
    names = ["../escaped", "assets/../../escaped", str(tmp_path / "escaped")]
    repack(path, lambda members: members.update(dict.fromkeys(names, b"text")))
    monkeypatch.chdir(path.parent)

    with pytest.raises(recurd.InvalidArgumentError, match="leads to another directory"):
        load_model(path)
    repack(path, lambda members: members.pop(names[1]))
    assert_equal(load_model(path).get_weights(), weights)
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["inner", "model.keras"]


@pytest.mark.parametrize("module", ["planted", "keras_hub"])
def test_no_module_that_a_file_names_is_imported(module, tmp_path, monkeypatch):
    (tmp_path / f"{module}.py").write_text("class Planted: pass")
    monkeypatch.syspath_prepend(tmp_path)
    function = {"module": module, "class_name": "function", "config": "Planted"}

    for kind, config in [("Planted", {"module": module}), ("Lambda", {"function": function})]:
        path = with_layer(tmp_path, kind, **config)
        with pytest.raises(recurd.UnsupportedError, match=r"'Planted'.*custom_objects"):
            load_model(path, safe_mode=False)
        with zipfile.ZipFile(path) as archive, pytest.raises(recurd.UnsupportedError):
            recurd.models.model_from_json(archive.read("config.json"))
    assert module not in sys.modules


def test_a_file_can_name_only_those_functions_of_keras_that_compute(tmp_path):
    def applying(module, name):
        function = {"module": module, "class_name": "function", "config": name}
        return load_model(with_layer(tmp_path, "Lambda", function=function), compile=False)

    assert applying("keras.ops", "tanh").layers[-1].function is recurd.ops.tanh
    with pytest.raises(recurd.UnsupportedError, match="'set_floatx' is not known"):
        applying("keras.config", "set_floatx")


@pytest.mark.parametrize("name", EVERY)
def test_a_flipped_bit_in_a_weight_is_refused(name, tmp_path):
    kernel = saved(path := tmp_path / name).get_weights()[-2]
    contents = bytearray(path.read_bytes())
    contents[contents.index(kernel.tobytes())] ^= 1
    path.write_bytes(contents)
    assert_refused(path, "damaged")


def test_a_damaged_backup_gives_way_to_the_earlier_one(tmp_path):
    def backup():
        return [recurd.callbacks.BackupAndRestore(tmp_path, "epoch", True, False)]

    model, other = make(dropout=0.3), make(dropout=0.3)
    train(model, callbacks=backup())
    (tmp_path / "latest.weights.h5").write_text("damaged")
    assert len(train(other, callbacks=backup())["loss"]) == 1
    assert_equal(other.get_weights(), model.get_weights())


def test_no_code_in_a_file_is_run(tmp_path):
    marker = tmp_path / "ran"
    code = compile(f"open({str(marker)!r}, 'w')", "", "eval")
    stored = {"code": base64.b64encode(marshal.dumps(code)).decode(), "defaults": None}
    function = {"class_name": "__lambda__", "config": stored}

    for kind, key in [("Lambda", "function"), ("Activation", "activation")]:
        with pytest.raises(recurd.UnsupportedError, match="custom_objects"):
            load_model(with_layer(tmp_path, kind, **{key: function}), safe_mode=False)
    assert not marker.exists()


def test_no_file_that_a_configuration_names_is_read(tmp_path):
    (tmp_path / "private").write_text("secret")
    path = with_layer(tmp_path, "TextVectorization", vocabulary=str(tmp_path / "private"))
    with pytest.raises(recurd.InvalidArgumentError, match="names the file"):
        load_model(path)


def test_what_recurd_lacks_is_named(tmp_path):
    with pytest.raises(recurd.UnsupportedError, match="'Conv4D' is not known"):
        load_model(with_layer(tmp_path, "Conv4D"))

    unknown = {"module": None, "class_name": "function", "config": "own"}
    path = reconfigured(tmp_path, lambda whole: whole["compile_config"].update(loss=unknown))
    with pytest.raises(recurd.UnsupportedError, match=r"'own'.*compile=False"):
        load_model(path)
    assert load_model(path, compile=False).built


def test_any_wrong_value_in_a_configuration_gives_one_of_our_errors(tmp_path):
    rng = random.Random(0)

    def spoil(nest):
        key = rng.choice(list(nest) if isinstance(nest, dict) else range(len(nest)))
        if isinstance(nest[key], (dict, list)) and nest[key] and rng.random() < 0.9:
            spoil(nest[key])
        else:
            nest[key] = rng.choice([None, -1, 10**12, 0.5, "text", [], [[1]], {}, {"config": 1}])

    refusals = 0
    for _ in range(60):
        path = reconfigured(
            tmp_path, lambda whole: spoil(rng.choice([whole, whole["config"]["layers"]]))
        )
        try:
            load_model(path)
        except recurd.InvalidArgumentError:
            refusals += 1
    assert refusals > 20
