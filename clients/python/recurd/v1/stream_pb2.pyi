from recurd.v1 import dataset_pb2 as _dataset_pb2
from recurd.v1 import graph_pb2 as _graph_pb2
from recurd.v1 import metrics_pb2 as _metrics_pb2
from recurd.v1 import status_pb2 as _status_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Batches(_message.Message):
    __slots__ = ["graph_id", "inputs", "samples", "steps", "sum_outputs"]
    GRAPH_ID_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    SUM_OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    graph_id: int
    inputs: _containers.RepeatedCompositeFieldContainer[_graph_pb2.TensorType]
    samples: _dataset_pb2.Samples
    steps: int
    sum_outputs: bool
    def __init__(self, graph_id: _Optional[int] = ..., steps: _Optional[int] = ..., inputs: _Optional[_Iterable[_Union[_graph_pb2.TensorType, _Mapping]]] = ..., samples: _Optional[_Union[_dataset_pb2.Samples, _Mapping]] = ..., sum_outputs: bool = ...) -> None: ...

class Command(_message.Message):
    __slots__ = ["attached_bytes", "data", "evaluate", "hold", "read_variables", "reset_variables", "resume", "sequence", "snapshot", "train", "write_variables"]
    ATTACHED_BYTES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    EVALUATE_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    READ_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    RESET_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    TRAIN_FIELD_NUMBER: _ClassVar[int]
    WRITE_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    attached_bytes: int
    data: bytes
    evaluate: Batches
    hold: Batches
    read_variables: VariableNames
    reset_variables: VariableNames
    resume: Resume
    sequence: int
    snapshot: Snapshot
    train: Batches
    write_variables: VariableNames
    def __init__(self, sequence: _Optional[int] = ..., data: _Optional[bytes] = ..., train: _Optional[_Union[Batches, _Mapping]] = ..., evaluate: _Optional[_Union[Batches, _Mapping]] = ..., reset_variables: _Optional[_Union[VariableNames, _Mapping]] = ..., write_variables: _Optional[_Union[VariableNames, _Mapping]] = ..., read_variables: _Optional[_Union[VariableNames, _Mapping]] = ..., snapshot: _Optional[_Union[Snapshot, _Mapping]] = ..., hold: _Optional[_Union[Batches, _Mapping]] = ..., resume: _Optional[_Union[Resume, _Mapping]] = ..., attached_bytes: _Optional[int] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ["sequence", "step"]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    step: int
    def __init__(self, sequence: _Optional[int] = ..., step: _Optional[int] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ["data", "outputs", "parts", "recomputes", "sequence", "summed_steps"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    RECOMPUTES_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SUMMED_STEPS_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    outputs: _containers.RepeatedCompositeFieldContainer[_graph_pb2.TensorType]
    parts: int
    recomputes: bool
    sequence: int
    summed_steps: int
    def __init__(self, sequence: _Optional[int] = ..., outputs: _Optional[_Iterable[_Union[_graph_pb2.TensorType, _Mapping]]] = ..., data: _Optional[bytes] = ..., summed_steps: _Optional[int] = ..., parts: _Optional[int] = ..., recomputes: bool = ...) -> None: ...

class Resume(_message.Message):
    __slots__ = ["drop", "held"]
    DROP_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    drop: bool
    held: int
    def __init__(self, held: _Optional[int] = ..., drop: bool = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class TrainRequest(_message.Message):
    __slots__ = ["commands", "dataset_ids", "keep_results_from", "recover_results", "workspace_id"]
    COMMANDS_FIELD_NUMBER: _ClassVar[int]
    DATASET_IDS_FIELD_NUMBER: _ClassVar[int]
    KEEP_RESULTS_FROM_FIELD_NUMBER: _ClassVar[int]
    RECOVER_RESULTS_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    commands: _containers.RepeatedCompositeFieldContainer[Command]
    dataset_ids: _containers.RepeatedScalarFieldContainer[str]
    keep_results_from: int
    recover_results: bool
    workspace_id: str
    def __init__(self, workspace_id: _Optional[str] = ..., commands: _Optional[_Iterable[_Union[Command, _Mapping]]] = ..., dataset_ids: _Optional[_Iterable[str]] = ..., keep_results_from: _Optional[int] = ..., recover_results: bool = ...) -> None: ...

class TrainResponse(_message.Message):
    __slots__ = ["applied", "credit", "device", "durable", "kept_results", "notice", "ready_microseconds", "results", "spent", "waiting"]
    APPLIED_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    KEPT_RESULTS_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    READY_MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    applied: Position
    credit: int
    device: _status_pb2.Device
    durable: Position
    kept_results: _containers.RepeatedCompositeFieldContainer[Result]
    notice: str
    ready_microseconds: _containers.RepeatedScalarFieldContainer[int]
    results: _containers.RepeatedCompositeFieldContainer[Result]
    spent: _metrics_pb2.TimeSpent
    waiting: str
    def __init__(self, credit: _Optional[int] = ..., applied: _Optional[_Union[Position, _Mapping]] = ..., durable: _Optional[_Union[Position, _Mapping]] = ..., results: _Optional[_Iterable[_Union[Result, _Mapping]]] = ..., device: _Optional[_Union[_status_pb2.Device, _Mapping]] = ..., waiting: _Optional[str] = ..., kept_results: _Optional[_Iterable[_Union[Result, _Mapping]]] = ..., spent: _Optional[_Union[_metrics_pb2.TimeSpent, _Mapping]] = ..., notice: _Optional[str] = ..., ready_microseconds: _Optional[_Iterable[int]] = ...) -> None: ...

class VariableNames(_message.Message):
    __slots__ = ["names"]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...
