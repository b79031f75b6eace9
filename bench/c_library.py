"""Predictions through the C library, on a model that Python has put on the daemon."""

import os
import subprocess
from pathlib import Path

import numpy as np

from bench.call_kinds import ROUND_SECONDS, Round, Work
from bench.framework import Target
from bench.keras_style import Recurd


class RecurdFromC(Recurd):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._address = str(target.address)
        self._program = Path(os.environ["RECURD_BINARY"]).parent / "clients/c/bench_predict"

    def calls(self, work: Work) -> object:
        if work.call != "predict_on_batch":
            return None
        self._model = self.first_trainer(work).model
        return self

    def time_round(self, work: Work, seed: int) -> Round:
        from recurd.v1.service_pb2 import PredictRequest

        x = work.workload.data(seed)[0][: work.workload.batch_size]
        like = self._model.predict_on_batch(x)
        (graph,) = self._model._step_graphs._graphs.values()
        workspace, graph_id = graph.place()
        request = PredictRequest(workspace_id=workspace.id, graph_id=graph_id)
        request.inputs.add(type={"shape": x.shape}, data=x.tobytes())
        command = [str(self._program), self._address, str(ROUND_SECONDS)]
        written = subprocess.check_output(command, input=request.SerializeToString())
        seconds = np.frombuffer(written, np.float64, offset=like.nbytes)
        return Round(float(np.median(seconds)), np.frombuffer(written, np.float32, like.size))
