"""A variable goes in and out in pieces, so that it needs room only once."""

import numpy as np

import recurd
from recurd.layers import Dense, Embedding, Flatten
from recurd.v1.stream_pb2 import Command
from small_models import assert_same_bits
from wire import Code, Wire, declaration, floats, outputs, read, refused, write


def test_a_frozen_table_that_fits_can_be_written_used_and_read(make_daemon):
    make_daemon("--host-memory", "256M").start().connect()
    rng = np.random.default_rng(0)
    table = rng.standard_normal((80_000, 256), np.float32)
    layer = Embedding(*table.shape, trainable=False)
    model = recurd.Sequential([recurd.Input((2,), dtype="int32"), layer, Flatten(), Dense(1)])
    layer.set_weights([table])
    model.compile("adam", "mse")
    ids = rng.integers(len(table), size=(64, 2))
    first, *_, last = model.fit(ids, table[ids[:, 0], :1], epochs=5, verbose=0).history["loss"]
    assert last < first
    assert_same_bits(layer.get_weights(), [table])


def test_a_large_write_that_is_cut_short_changes_nothing(make_daemon):
    with Wire(make_daemon().start().address) as wire:
        elements = 10_000_000
        workspace = wire.workspace(declaration("table", [elements]))
        stream, piece = wire.stream(workspace), floats(np.ones(100_000))
        stream.send(write("table", piece))
        for _ in range(elements // 100_000 - 2):
            stream.send(Command(data=piece))
        with refused(Code.INVALID_ARGUMENT, "truncated"):
            stream.finish()
        values = outputs(wire.run(workspace, read("table")))
        assert len(values) == elements and not any(values)
