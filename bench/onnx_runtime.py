"""ONNX Runtime in the calling process, as a peer for inference."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from bench.call_kinds import Work
from bench.framework import Target
from bench.workloads import Array, Dense, Recurrent, Workload

_OPSET, _FILE_VERSION = 17, 8
# Keras's gates are input, forget, candidate and output. ONNX has the output gate second.
_GATE_ORDER = [0, 3, 1, 2]


def _model(workload: Workload) -> bytes:
    """Of one LSTM layer and one dense layer."""
    match workload.layers:
        case (Recurrent("LSTM", units, False, False, False), Dense(outputs, None)):
            (kernel, recurrent, bias), (head, head_bias) = workload.first_weights()
        case _:
            raise ValueError("there is no ONNX graph for these layers")
    order = np.arange(4 * units).reshape(4, -1)[_GATE_ORDER].ravel()
    constants = {
        "kernel": kernel.T[None, order],
        "recurrent": recurrent.T[None, order],
        "bias": np.concatenate([bias[order], np.zeros_like(bias)])[None],
        "head": head,
        "head_bias": head_bias,
        "first_axis": np.array([0]),
    }
    nodes = [
        helper.make_node("Transpose", ["x"], ["steps"], perm=[1, 0, 2]),
        helper.make_node(
            "LSTM", ["steps", "kernel", "recurrent", "bias"], ["", "state"], hidden_size=units
        ),
        helper.make_node("Squeeze", ["state", "first_axis"], ["last"]),
        helper.make_node("Gemm", ["last", "head", "head_bias"], ["y"]),
    ]
    rows = workload.batch_size
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, (rows, *workload.sample_shape))],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, (rows, outputs))],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_FILE_VERSION)
    return bytes(model.SerializeToString())


class _Calls:
    def __init__(self, workload: Workload) -> None:
        self._batch_size = workload.batch_size
        self._session = onnxruntime.InferenceSession(_model(workload))

    def predict_on_batch(self, x: Array, y: Array) -> Any:
        return self._session.run(None, {"x": x})[0]

    def predict_all(self, x: Array, y: Array) -> object:
        batches = np.split(x, len(x) // self._batch_size)
        return np.concatenate([self.predict_on_batch(each, y) for each in batches])


class OnnxRuntime:
    def __init__(self, target: Target) -> None:
        if target.device != "cpu":
            raise RuntimeError("this ONNX Runtime has only the CPU")
        self.version = f"ONNX Runtime {onnxruntime.__version__}"

    def calls(self, work: Work) -> object:
        return _Calls(work.workload) if hasattr(_Calls, work.call) else None
