"""An upload never stands for an array that has since been changed."""

import h5py
import numpy as np
import pytest

import recurd
from harness import wait_until
from recurd.data import upload, windows

pytestmark = pytest.mark.usefixtures("connection")

ROWS = 300_000  # Too many to be hashed at every use.


def total(x):
    """Of what the daemon is given."""
    model = recurd.Sequential([recurd.Input(x.shape[1:]), recurd.layers.Identity()])
    return model.predict(x, batch_size=50_000, verbose=0).sum()


def test_an_array_is_read_only_until_its_upload_is_deleted_or_dropped():
    flat = np.zeros(ROWS)
    array = flat.reshape(-1, 1)
    first, second = upload(array), upload(array)
    for each in (array, flat):
        with pytest.raises(ValueError, match="read-only"):
            each[7] = 1
    del second
    assert not array.flags.writeable
    first.delete()
    # Another thread of the client may hold the dropped upload for a moment.
    wait_until(lambda: array.flags.writeable and flat.flags.writeable, "the array is released")
    array[7] = flat[8] = 1
    assert total(first) == 2


def test_an_array_that_was_read_only_stays_so():
    array = np.zeros((8, 1))
    array.flags.writeable = False
    upload(array)
    assert not array.flags.writeable


def test_a_change_to_part_of_a_larger_array_takes_effect():
    whole = np.zeros((ROWS + 1, 1))
    uploaded = upload(whole[:ROWS])
    lazy = windows(uploaded, 2)
    assert total(uploaded) == 0
    whole[7] = 1
    assert (total(lazy), total(uploaded[:100]), total(uploaded)) == (2, 1, 1)


@pytest.mark.parametrize(("rows", "changed"), [(60_000, slice(7, 8)), (ROWS, slice(None))])
def test_a_change_through_an_older_view_takes_effect(rows, changed):
    array = np.zeros((rows, 1))
    view = array[changed]
    uploaded = upload(array)
    view += 1
    assert total(uploaded) == len(view)


def test_a_change_to_a_mapped_file_takes_effect(tmp_path):
    path = tmp_path / "data"
    np.zeros(ROWS).tofile(path)
    uploaded = upload(np.memmap(path, np.float64, "r", shape=(ROWS, 1)))
    assert total(uploaded) == 0
    with path.open("r+b") as file:
        file.seek(56)
        file.write(np.float64(1).tobytes())
    assert total(uploaded) == 1


def test_a_change_to_an_hdf5_data_set_takes_effect(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        stored = file.create_dataset("x", data=np.zeros((ROWS, 1)))
        uploaded = upload(stored)
        stored[7] = 1
        assert total(uploaded) == 1
