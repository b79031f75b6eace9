"""Packs the PredictRequests of a loop, which differ only in their data and their number."""

from __future__ import annotations

from collections.abc import Sequence

from recurd._transport.train_call import PAYLOAD_BYTES, varint
from recurd._types import ELEMENT_BYTES, FLOAT32, INT32, Array, TensorType
from recurd.v1.graph_pb2 import Tensor
from recurd.v1.service_pb2 import PredictRequest

_TENSOR_FRAMING_BYTES = 128
# A field's number, and whether a length follows.
_INPUTS_TAG = bytes([PredictRequest.INPUTS_FIELD_NUMBER << 3 | 2])
_SEQUENCE_TAG = bytes([PredictRequest.SEQUENCE_FIELD_NUMBER << 3])
_DATA_TAG = bytes([Tensor.DATA_FIELD_NUMBER << 3 | 2])


def fits_a_message(types: Sequence[TensorType]) -> bool:
    return sum(ELEMENT_BYTES * kind.size + _TENSOR_FRAMING_BYTES for kind in types) <= PAYLOAD_BYTES


class StepFormat:
    """For steps of a graph on arrays like `inputs`."""

    def __init__(self, workspace_id: str, graph_id: int, inputs: Sequence[Array]) -> None:
        self.types = [
            TensorType(INT32 if x.dtype.kind in "iu" else FLOAT32, x.shape) for x in inputs
        ]
        # Cleared if its outputs turn out not to fit, or it takes too long.
        self.suits_predict = fits_a_message(self.types)
        self._head = PredictRequest(
            workspace_id=workspace_id, graph_id=graph_id, only_if_brief=True
        ).SerializeToString()
        self._before_data = []
        for kind in self.types:
            size = ELEMENT_BYTES * kind.size
            fields = Tensor(type=kind.message()).SerializeToString() + _DATA_TAG + varint(size)
            self._before_data.append(_INPUTS_TAG + varint(len(fields) + size) + fields)

    def request(self, inputs: Sequence[Array], sequence: int) -> bytes:
        parts = [self._head]
        for before, kind, array in zip(self._before_data, self.types, inputs):
            parts += before, array.astype(kind.dtype, copy=False).tobytes()
        if sequence:
            parts += _SEQUENCE_TAG, varint(sequence)
        return b"".join(parts)
