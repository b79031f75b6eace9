"""Shows the batches that the daemon cuts from a data set, and the order that they should have."""

from recurd.v1.dataset_pb2 import Column, Samples
from recurd.v1.graph_pb2 import TensorType
from wire import declaration, outputs, steps, store_dataset

INT32, FLOAT32 = "DATA_TYPE_INT32", "DATA_TYPE_FLOAT32"


def documented_order(count, seed):
    """The permutation of docs/protocol.md."""

    def mix(z):
        z %= 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    half = max(3, -(-(count - 1).bit_length() // 2))
    keys = [mix(seed + r * 0x9E3779B97F4A7C15) for r in range(1, 7)]

    def sample(i):
        left, right = divmod(i, 2**half)
        for key in keys:
            left, right = right, left ^ mix(right + key) % 2**half
        i = left << half | right
        return i if i < count else sample(i)

    return [sample(i) if seed else i for i in range(count)]


class Echo:
    """A workspace whose step returns its one input, which is read from `table`."""

    def __init__(self, wire, table, width, dtype=FLOAT32):
        self.wire, self.width, self.dtype = wire, width, dtype
        self.id = wire.workspace()
        self.graph_id = wire.graph(self.id, [declaration("x", [-1, width], dtype)], [], ["x"])
        self.dataset_id = store_dataset(wire, table)
        self.column = {
            "dataset_id": self.dataset_id,
            "element_type": f"ELEMENT_TYPE_{table.dtype.name.upper()}",
            "row_elements": table[0].size,
        }

    def command(self, count, batch=1, n_steps=None, seed=0, first=0, column=(), **fields):
        columns = [Column(**self.column | dict(column))]
        samples = Samples(columns=columns, count=count, shuffle_seed=seed, first=first)
        shapes = [TensorType(dtype=self.dtype, shape=[batch, self.width])]
        n_steps = n_steps or (count - first) // batch
        return steps("evaluate", self.graph_id, n_steps, shapes=shapes, samples=samples, **fields)

    def run(self, *commands):
        responses = self.wire.run(self.id, *commands, dataset_ids=[self.dataset_id])
        return outputs(responses, "<i4" if self.dtype == INT32 else "<f4")
