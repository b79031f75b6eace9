"""Every kind of input gives the same batches, whether it is streamed or uploaded."""

import hashlib
import mmap
import re

import numpy as np
import pytest

import recurd
from recurd import Input, Sequential, data
from recurd import _mapped as mapped
from recurd._data import placement, tables
from recurd._data.order import Order, shuffled
from recurd._data.tables import as_table
from recurd._transport import uploads
from recurd.callbacks import LambdaCallback
from recurd.layers import GRU, Dense
from small_models import assert_same_bits, small_data, small_model

ROWS, WIDTH = 700, 200  # More than a message, and than a block.


def numbers(seed=0, rows=ROWS):
    return np.random.default_rng(seed).standard_normal((rows, WIDTH), np.float32)


def dense_model(width=WIDTH):
    recurd.utils.set_random_seed(0)
    model = Sequential([Input((width,), name="features"), Dense(2)])
    model.compile("adam", "mse", metrics=["mae"])
    return model


def outcome(model, *arrays, **options):
    history = model.fit(*arrays, verbose=0, **options).history
    return history, [each.tobytes() for each in model.get_weights()]


def stored_files(daemon):
    return {name: path.stat().st_size for name, path in daemon.datasets().items()}


@pytest.fixture
def own_daemon(make_daemon):
    daemon = make_daemon().start()
    daemon.connect()
    return daemon


@pytest.mark.parametrize("count", [1, 2, 63, 64, 65, 1000, 16384, 16385, 70_000])
def test_an_order_is_a_permutation_however_it_is_read(count):
    whole = shuffled(np.arange(count), count, seed=7)
    np.testing.assert_array_equal(np.sort(whole), np.arange(count))
    order = Order(count, 7)
    parts = [order.rows(start, min(999, count - start)) for start in range(0, count, 999)]
    np.testing.assert_array_equal(np.concatenate(parts), whole)


def as_frame(x, _):
    import pandas

    frame = pandas.DataFrame(x, index=np.arange(len(x))[::-1])
    return frame.astype({0: "Int64", 1: "int8", 2: "float64"})


def as_hdf5(x, directory):
    import h5py

    return h5py.File(directory / "x.h5", "w").create_dataset("x", data=x)


def as_sparse(x, _):
    import scipy.sparse

    return scipy.sparse.coo_matrix(x)


def as_memory_map(x, directory):
    np.save(directory / "x.npy", np.asfortranarray(x))
    return np.load(directory / "x.npy", mmap_mode="r")


def as_objects(x, _):
    rows = np.empty(len(x), object)
    rows[:] = x.tolist()
    return rows


@pytest.mark.parametrize(
    "convert",
    [
        *(
            pytest.param(each, marks=pytest.mark.dev_only)
            for each in (as_frame, as_hdf5, as_sparse)
        ),
        as_memory_map,
        as_objects,
        pytest.param(lambda x, _: list(x), id="list of rows"),
        pytest.param(lambda x, _: [x], id="list of one input"),
        pytest.param(lambda x, _: {"features": x}, id="dict"),
        pytest.param(lambda x, _: x.astype("float16"), id="half"),
        pytest.param(lambda x, _: x[::-1].copy()[::-1], id="backwards"),
    ],
)
def test_every_container_gives_the_same_result(convert, connection, tmp_path):
    x = np.round(4 * numbers()) + 0
    given, y = convert(x, tmp_path), x[:, :2] / 3
    for epochs in (1, 3):  # The first is streamed, and the second uploaded.
        connection.uploads.automatic = epochs > 1
        options = {"epochs": epochs, "validation_split": 0.1}
        assert outcome(dense_model(), given, y, **options) == outcome(
            dense_model(), x, y, **options
        )
    model = dense_model()
    assert_same_bits([model.predict(given, verbose=0)], [model.predict(x, verbose=0)])


@pytest.mark.dev_only
def test_a_frame_is_refused_by_its_column_or_its_missing_value():
    import pandas

    frame = pandas.DataFrame({"age": pandas.array([3, None], "Int64"), "town": ["Ayr", "Ely"]})
    with pytest.raises(ValueError, match=r"x\['town'\] holds .* not real numbers"):
        dense_model(2).fit(frame, np.ones((2, 2)))
    with pytest.raises(ValueError, match=r"x\[1, 0\] is nan"):
        dense_model(1).fit(frame[["age"]], np.ones((2, 2)))


def test_any_view_of_a_memory_map_is_read_and_written_in_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "_WINDOW_BYTES", 1000)
    rng = np.random.default_rng(0)
    whole = np.memmap(tmp_path / "x", "f4", "w+", offset=12, shape=(60, 30, 8))
    for _ in range(40):
        whole[:] = rng.random(whole.shape)
        view = whole.transpose(rng.permutation(3))
        view = np.asarray(view[tuple(slice(None, None, s) for s in rng.choice([1, -1, 2, -3], 3))])
        for rows in (rng.integers(0, len(view), 25), slice(1, len(view))):
            np.testing.assert_array_equal(mapped.read_rows(view, rows), view[rows])
        values = rng.random(view[1:].shape, "f4")
        mapped.write_rows(view, slice(1, len(view)), values)
        np.testing.assert_array_equal(view[1:], values)


def test_changes_to_a_private_mapping_survive_being_read(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "_WINDOW_BYTES", 1000)
    np.zeros(5000).tofile(tmp_path / "x")
    with open(tmp_path / "x", "rb") as file:
        raw = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    for private in (np.memmap(tmp_path / "x", "f8", "c"), raw):
        private[:] = 1
        assert as_table("x", private).bounds() == (1, 1)
        assert private.min() == 1


@pytest.mark.parametrize(
    ("values", "narrowest"),
    [
        ([True, False], "u1"),
        ([0.0, 255.0], "u1"),
        ([-128, 127], "i1"),
        ([0, 256], "<u2"),
        ([-1, 128], "<i2"),
        ([-1, 32768], "<i4"),
        ([0, 2**24 + 1], "<i4"),
        ([0, 2**31], "<f4"),
        ([0, 0.5], "<f4"),
        ([-0.0, 1], "<f4"),
    ],
)
def test_an_upload_takes_the_narrowest_exact_type(values, narrowest, connection):
    array = np.array(values)[:, None]
    uploaded = data.upload(array)
    assert uploaded.dataset_id == hashlib.sha256(array.astype(narrowest).tobytes()).hexdigest()
    model = Sequential([Input((1,)), recurd.layers.Activation("linear")])
    assert_same_bits([model.predict(uploaded, 1, verbose=0)], [array.astype("f4")])


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 2},
        {"batch_size": 690, "shuffle": False},
        {"validation_split": 0.3, "steps_per_epoch": 8, "epochs": 12},
    ],
    ids=str,
)
@pytest.mark.usefixtures("over_grpc")
def test_uploading_changes_no_bit_of_the_result(options, device, daemon):
    x = numbers(seed=len(str(options))).astype("f8")
    connection, options = daemon.connect(), {"epochs": 2} | options
    before = set(stored_files(daemon))
    connection.uploads.automatic = False
    streamed = outcome(dense_model(), x, x[:, 5:7], **options)
    assert set(stored_files(daemon)) == before
    connection.uploads.automatic = True
    assert outcome(dense_model(), x, x[:, 5:7], **options) == streamed
    assert len(set(stored_files(daemon)) - before) == 2


@pytest.mark.usefixtures("over_grpc")
def test_a_loop_of_fits_uploads_its_data_once_and_notices_a_change(own_daemon, monkeypatch):
    x, y = numbers(), np.zeros((ROWS, 2))
    at_once = outcome(dense_model(), x + 0, y, epochs=4, shuffle=False)[1]
    for name in stored_files(own_daemon):
        own_daemon.datasets()[name].unlink()
    own_daemon.connect()
    sent = []
    monkeypatch.setattr(uploads, "bytes_of", lambda a: sent.append(a.nbytes) or a.data)
    model = dense_model()
    outcome(model, x, y, shuffle=False)
    assert not sent
    assert [outcome(model, x, y, shuffle=False)[1] for _ in range(3)][-1] == at_once
    assert sum(sent) == x.nbytes + y.size
    x[123, 45] = 1e3
    assert outcome(model, x, y)[0]["loss"] > outcome(model, numbers(), y)[0]["loss"]


def test_an_upload_goes_on_from_where_it_was_cut(own_daemon):
    x = numbers(rows=3000)
    contents = placement.contents_of(as_table("x", x), "<f4")
    transport, offsets = own_daemon.connect()._service(), []

    def read(offset):
        offsets.append(offset)
        for number, block in enumerate(contents.read(offset)):
            if len(offsets) == 1 and number == 3:
                raise OSError("the disk was unplugged")
            yield block

    with pytest.raises(OSError, match="unplugged"):
        uploads.upload(transport, contents._replace(read=read))
    uploads.upload(transport, contents._replace(read=read))
    assert offsets[0] == 0 < offsets[1]
    assert own_daemon.datasets()[contents.id].read_bytes() == x.tobytes()


@pytest.mark.parametrize("rows", [3000, 22_000])
@pytest.mark.usefixtures("over_grpc")
def test_a_fit_beyond_the_quota_streams_and_says_so_once(rows, make_daemon, connection, capsys):
    x, y = numbers(rows=rows), np.ones((rows, 2))
    uploaded = outcome(dense_model(), x, y, 500, 2)
    make_daemon("--disk-quota", "1M").start().connect()
    assert [outcome(dense_model(), x, y, 500, 2) for _ in range(2)] == [uploaded] * 2
    [line] = capsys.readouterr().err.splitlines()
    assert "sent batch by batch" in line and re.search(r"1\.0+ MiB", line)
    with pytest.raises(recurd.ResourceExhaustedError, match="--disk-quota"):
        data.upload(x)


@pytest.mark.parametrize("every_time", [False, True])
@pytest.mark.usefixtures("over_grpc")
def test_a_data_set_that_the_daemon_drops_is_sent_again(
    every_time, own_daemon, monkeypatch, capsys
):
    x, y, model = numbers(), np.ones((ROWS, 2)), dense_model()

    def drop(*_):
        for name in stored_files(own_daemon):
            own_daemon.datasets()[name].unlink()

    # Reading the weights ends the fit's stream, and with it the hold on its data.
    callback = LambdaCallback(on_epoch_end=lambda *_: (model.get_weights(), drop()))
    if every_time:
        store = uploads.Uploads.store
        monkeypatch.setattr(uploads.Uploads, "store", lambda *a, **k: (store(*a, **k), drop()))
    disturbed = outcome(model, x, y, epochs=3, callbacks=[callback])
    assert ("batch by batch" in capsys.readouterr().err) == every_time
    assert disturbed == outcome(dense_model(), x, y, epochs=3)


def test_an_uploaded_array_is_not_read_again(own_daemon, monkeypatch):
    x, y = numbers(rows=20_000), np.ones((900, 2))
    expected = outcome(dense_model(), x[100:1000], y, shuffle=False)
    uploaded, rows, read = data.upload(x), [], tables.read_rows

    def counted(source, wanted):
        found = read(source, wanted)
        rows.append(len(found) * (source is x))
        return found

    monkeypatch.setattr(tables, "read_rows", counted)
    assert outcome(dense_model(), uploaded[100:1000], y, shuffle=False) == expected
    assert 0 < sum(rows) < 50
    uploaded.delete()
    x[:] = np.nan
    assert uploaded.dataset_id not in stored_files(own_daemon)
    with pytest.raises(ValueError, match=r"x\[0, 0\] is nan"):
        dense_model().fit(uploaded, np.ones((len(x), 2)), shuffle=False)


def test_lazy_arrays_equal_the_arrays_that_they_describe(connection):
    rng = np.random.default_rng(0)
    for _ in range(10):
        ids = rng.integers(0, 5, (60, 2))
        length, stride, rate, start, step = rng.integers(1, 4, 5)
        starts = range(0, 60 - (length - 1) * rate, stride)
        dense = np.eye(5, dtype="f4")[np.stack([ids[i::rate][:length] for i in starts])]
        dense = dense[start::step]
        uploaded = data.upload(ids)
        for lazy in (
            data.windows(data.one_hot(ids, 5), length, stride, rate)[start::step],
            data.one_hot(data.windows(uploaded, length, stride, rate), 5)[start::step],
        ):
            for key in (..., -1, [2, 0], slice(None, None, -1), (slice(3), 0), (1, 0, 1), slice(0)):
                np.testing.assert_array_equal(lazy[key], dense[key], strict=True)
            model = Sequential([Input(dense.shape[1:]), recurd.layers.Activation("linear")])
            np.testing.assert_array_equal(model.predict(lazy, 4, verbose=0), dense)


def test_a_shuffled_time_series_trains_as_its_own_batches_do(connection):
    series = np.random.default_rng(0).standard_normal((300, 3))

    def run(wrap):
        model = small_model()
        batches = data.timeseries_dataset_from_array(
            series[:-5], series[5:, 0], 5, batch_size=16, shuffle=True, seed=4
        )
        model.fit(wrap(batches), epochs=2, verbose=0)
        return model.get_weights()

    class Plain:
        def __init__(self, batches):
            self.batches = batches

        def __iter__(self):
            return iter(self.batches)

    assert_same_bits(run(lambda batches: batches), run(Plain))


def test_predictions_can_fill_an_array_or_come_in_batches(device, connection, tmp_path):
    model, x = small_model(), small_data(50)[0]
    expected = model.predict(x, 8, verbose=0)
    for out in (np.memmap(tmp_path / "y", "f4", "w+", shape=(50, 1)), np.zeros((50, 3))[:, 1:2]):
        assert model.predict(x, 8, verbose=0, out=out) is out
        np.testing.assert_array_equal(out, expected)
    batches = list(model.predict_batches(x, 8))
    assert [len(batch) for batch in batches] == [8] * 6 + [2]
    np.testing.assert_array_equal(np.concatenate(batches), expected)
    for out, message in [
        (np.zeros((49, 1)), r"\(50, 1\) do not fit `out`, which has shape \(49, 1\)"),
        (np.zeros((50, 1), int), "`out` is of type int64"),
        (np.broadcast_to(0.0, (50, 1)), "read-only"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(x, out=out)


def test_batches_may_change_their_shape(device, connection):
    def build():
        recurd.utils.set_random_seed(0)
        model = Sequential([Input((None, 3)), GRU(4, return_sequences=True), Dense(1)])
        model.compile("adam", "mse")
        return model

    sizes = [(4, 2), (4, 2), (3, 9), (4, 2), (1, 1)]
    batches = [(small_data(n, (t, 3))[0], np.ones((n, t))) for n, t in sizes]
    fitted, stepped = build(), build()
    [loss] = fitted.fit(iter(batches), verbose=0).history["loss"]
    losses = [stepped.train_on_batch(*batch) for batch in batches]
    assert_same_bits(fitted.get_weights(), stepped.get_weights())
    # Keras's metrics add up in float32.
    total = sum(
        np.float32(each) * np.float32(n) for each, (n, _) in zip(losses, sizes, strict=True)
    )
    assert loss == pytest.approx(total / 16, rel=2**-22)
    assert [each.shape[:2] for each in fitted.predict_batches(iter(batches))] == sizes
    with pytest.raises(ValueError, match=r"\(2, 1\) and \(9, 1\).*predict_batches"):
        fitted.predict(iter(batches), verbose=0)


@pytest.mark.parametrize("hook", ["on_epoch_begin", "on_epoch_end"])
def test_a_callback_that_changes_the_arrays_changes_only_later_epochs(hook, connection):
    """Batches so large are sent from where they lie."""

    def train(by_callback):
        recurd.utils.set_random_seed(0)
        x, y = np.ones((6, 100_000), np.float32), np.ones((6, 1), np.float32)
        model = recurd.Sequential([recurd.Input(x.shape[1:]), recurd.layers.Dense(1)])
        model.compile(recurd.optimizers.SGD(1e-7), "mse")
        options = {"batch_size": 3, "shuffle": False, "verbose": 0}

        def change(epoch, logs=None):
            x[:] = y[:] = epoch + 1 + (hook == "on_epoch_end")

        if by_callback:
            callback = recurd.callbacks.LambdaCallback(**{hook: change})
            model.fit(x, y, epochs=3, callbacks=[callback], **options)
        for epoch in range(0 if by_callback else 3):
            model.fit(x * (epoch + 1), y * (epoch + 1), **options)
        return model.get_weights()[0]

    np.testing.assert_array_equal(train(True), train(False))
