from recurd.v1 import job_pb2 as _job_pb2
from recurd.v1 import status_pb2 as _status_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CardLoad(_message.Message):
    __slots__ = ["total_bytes", "used_bytes", "utilization"]
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    UTILIZATION_FIELD_NUMBER: _ClassVar[int]
    total_bytes: int
    used_bytes: int
    utilization: float
    def __init__(self, utilization: _Optional[float] = ..., used_bytes: _Optional[int] = ..., total_bytes: _Optional[int] = ...) -> None: ...

class Count(_message.Message):
    __slots__ = ["count", "name"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    count: int
    name: str
    def __init__(self, name: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...

class DeviceMetrics(_message.Message):
    __slots__ = ["busy_seconds", "card", "cudnn_fallbacks", "cudnn_passes", "device_batches", "faults", "graph_captures", "grouped_steps", "is_drained", "memory", "name", "plain_steps", "replayed_steps", "samples", "spent", "steps", "warnings", "worker"]
    BUSY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CARD_FIELD_NUMBER: _ClassVar[int]
    CUDNN_FALLBACKS_FIELD_NUMBER: _ClassVar[int]
    CUDNN_PASSES_FIELD_NUMBER: _ClassVar[int]
    DEVICE_BATCHES_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    GRAPH_CAPTURES_FIELD_NUMBER: _ClassVar[int]
    GROUPED_STEPS_FIELD_NUMBER: _ClassVar[int]
    IS_DRAINED_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PLAIN_STEPS_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_STEPS_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    busy_seconds: float
    card: CardLoad
    cudnn_fallbacks: int
    cudnn_passes: int
    device_batches: int
    faults: int
    graph_captures: int
    grouped_steps: int
    is_drained: bool
    memory: _status_pb2.Memory
    name: str
    plain_steps: int
    replayed_steps: int
    samples: int
    spent: TimeSpent
    steps: int
    warnings: int
    worker: ProcessMetrics
    def __init__(self, name: _Optional[str] = ..., memory: _Optional[_Union[_status_pb2.Memory, _Mapping]] = ..., worker: _Optional[_Union[ProcessMetrics, _Mapping]] = ..., faults: _Optional[int] = ..., is_drained: bool = ..., warnings: _Optional[int] = ..., busy_seconds: _Optional[float] = ..., steps: _Optional[int] = ..., samples: _Optional[int] = ..., spent: _Optional[_Union[TimeSpent, _Mapping]] = ..., card: _Optional[_Union[CardLoad, _Mapping]] = ..., replayed_steps: _Optional[int] = ..., plain_steps: _Optional[int] = ..., graph_captures: _Optional[int] = ..., cudnn_passes: _Optional[int] = ..., cudnn_fallbacks: _Optional[int] = ..., grouped_steps: _Optional[int] = ..., device_batches: _Optional[int] = ...) -> None: ...

class GetMetricsRequest(_message.Message):
    __slots__ = ["all_users", "job", "page", "workspace_id"]
    ALL_USERS_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    all_users: bool
    job: _job_pb2.JobName
    page: int
    workspace_id: str
    def __init__(self, job: _Optional[_Union[_job_pb2.JobName, _Mapping]] = ..., workspace_id: _Optional[str] = ..., all_users: bool = ..., page: _Optional[int] = ...) -> None: ...

class GetMetricsResponse(_message.Message):
    __slots__ = ["devices", "host", "next_page", "runs"]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_FIELD_NUMBER: _ClassVar[int]
    RUNS_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[DeviceMetrics]
    host: HostMetrics
    next_page: int
    runs: _containers.RepeatedCompositeFieldContainer[RunMetrics]
    def __init__(self, host: _Optional[_Union[HostMetrics, _Mapping]] = ..., devices: _Optional[_Iterable[_Union[DeviceMetrics, _Mapping]]] = ..., runs: _Optional[_Iterable[_Union[RunMetrics, _Mapping]]] = ..., next_page: _Optional[int] = ...) -> None: ...

class HostMetrics(_message.Message):
    __slots__ = ["calls", "connections", "dataset_bytes", "dataset_quota_bytes", "disk_bytes", "disk_free_bytes", "ended_jobs", "is_memory_short", "max_connections", "memory", "queued_jobs", "refusals", "running_jobs", "server", "started_at", "streams", "waiting_calls", "waiting_connections", "waiting_streams", "workspaces"]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    CONNECTIONS_FIELD_NUMBER: _ClassVar[int]
    DATASET_BYTES_FIELD_NUMBER: _ClassVar[int]
    DATASET_QUOTA_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    ENDED_JOBS_FIELD_NUMBER: _ClassVar[int]
    IS_MEMORY_SHORT_FIELD_NUMBER: _ClassVar[int]
    MAX_CONNECTIONS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    QUEUED_JOBS_FIELD_NUMBER: _ClassVar[int]
    REFUSALS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_JOBS_FIELD_NUMBER: _ClassVar[int]
    SERVER_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    WAITING_CALLS_FIELD_NUMBER: _ClassVar[int]
    WAITING_CONNECTIONS_FIELD_NUMBER: _ClassVar[int]
    WAITING_STREAMS_FIELD_NUMBER: _ClassVar[int]
    WORKSPACES_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[Count]
    connections: int
    dataset_bytes: int
    dataset_quota_bytes: int
    disk_bytes: int
    disk_free_bytes: int
    ended_jobs: _containers.RepeatedCompositeFieldContainer[Count]
    is_memory_short: bool
    max_connections: int
    memory: _status_pb2.Memory
    queued_jobs: int
    refusals: _containers.RepeatedCompositeFieldContainer[Count]
    running_jobs: int
    server: ProcessMetrics
    started_at: float
    streams: int
    waiting_calls: int
    waiting_connections: int
    waiting_streams: int
    workspaces: int
    def __init__(self, started_at: _Optional[float] = ..., memory: _Optional[_Union[_status_pb2.Memory, _Mapping]] = ..., is_memory_short: bool = ..., server: _Optional[_Union[ProcessMetrics, _Mapping]] = ..., connections: _Optional[int] = ..., waiting_connections: _Optional[int] = ..., max_connections: _Optional[int] = ..., waiting_calls: _Optional[int] = ..., streams: _Optional[int] = ..., waiting_streams: _Optional[int] = ..., workspaces: _Optional[int] = ..., running_jobs: _Optional[int] = ..., queued_jobs: _Optional[int] = ..., ended_jobs: _Optional[_Iterable[_Union[Count, _Mapping]]] = ..., calls: _Optional[_Iterable[_Union[Count, _Mapping]]] = ..., refusals: _Optional[_Iterable[_Union[Count, _Mapping]]] = ..., dataset_bytes: _Optional[int] = ..., dataset_quota_bytes: _Optional[int] = ..., disk_free_bytes: _Optional[int] = ..., disk_bytes: _Optional[int] = ...) -> None: ...

class ProcessMetrics(_message.Message):
    __slots__ = ["cpu_seconds", "pid", "resident_bytes"]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_BYTES_FIELD_NUMBER: _ClassVar[int]
    cpu_seconds: float
    pid: int
    resident_bytes: int
    def __init__(self, pid: _Optional[int] = ..., resident_bytes: _Optional[int] = ..., cpu_seconds: _Optional[float] = ...) -> None: ...

class Reading(_message.Message):
    __slots__ = ["gradient_norm", "learning_rate", "loss", "step"]
    GRADIENT_NORM_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    gradient_norm: float
    learning_rate: float
    loss: float
    step: int
    def __init__(self, step: _Optional[int] = ..., loss: _Optional[float] = ..., learning_rate: _Optional[float] = ..., gradient_norm: _Optional[float] = ...) -> None: ...

class RunMetrics(_message.Message):
    __slots__ = ["device", "job", "notice", "owner", "reading", "recent", "samples", "samples_per_second", "seconds_left", "seconds_since_step", "spent", "steps", "steps_per_second", "workspace_id"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    READING_FIELD_NUMBER: _ClassVar[int]
    RECENT_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    SECONDS_LEFT_FIELD_NUMBER: _ClassVar[int]
    SECONDS_SINCE_STEP_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    STEPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    device: str
    job: _job_pb2.Job
    notice: str
    owner: str
    reading: Reading
    recent: TimeSpent
    samples: int
    samples_per_second: float
    seconds_left: float
    seconds_since_step: float
    spent: TimeSpent
    steps: int
    steps_per_second: float
    workspace_id: str
    def __init__(self, job: _Optional[_Union[_job_pb2.Job, _Mapping]] = ..., workspace_id: _Optional[str] = ..., owner: _Optional[str] = ..., device: _Optional[str] = ..., steps: _Optional[int] = ..., samples: _Optional[int] = ..., reading: _Optional[_Union[Reading, _Mapping]] = ..., spent: _Optional[_Union[TimeSpent, _Mapping]] = ..., recent: _Optional[_Union[TimeSpent, _Mapping]] = ..., steps_per_second: _Optional[float] = ..., samples_per_second: _Optional[float] = ..., seconds_since_step: _Optional[float] = ..., seconds_left: _Optional[float] = ..., notice: _Optional[str] = ...) -> None: ...

class StepPoint(_message.Message):
    __slots__ = ["epoch", "gradient_norm", "learning_rate", "loss", "samples", "scores", "spent", "step", "steps", "time"]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    GRADIENT_NORM_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    gradient_norm: float
    learning_rate: float
    loss: float
    samples: int
    scores: _containers.RepeatedScalarFieldContainer[float]
    spent: TimeSpent
    step: int
    steps: int
    time: float
    def __init__(self, step: _Optional[int] = ..., steps: _Optional[int] = ..., epoch: _Optional[int] = ..., loss: _Optional[float] = ..., scores: _Optional[_Iterable[float]] = ..., learning_rate: _Optional[float] = ..., gradient_norm: _Optional[float] = ..., samples: _Optional[int] = ..., spent: _Optional[_Union[TimeSpent, _Mapping]] = ..., time: _Optional[float] = ...) -> None: ...

class TimeSpent(_message.Message):
    __slots__ = ["computing_seconds", "waiting_for_data_seconds", "waiting_for_device_seconds"]
    COMPUTING_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_DATA_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_DEVICE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    computing_seconds: float
    waiting_for_data_seconds: float
    waiting_for_device_seconds: float
    def __init__(self, computing_seconds: _Optional[float] = ..., waiting_for_data_seconds: _Optional[float] = ..., waiting_for_device_seconds: _Optional[float] = ...) -> None: ...

class WatchMetricsRequest(_message.Message):
    __slots__ = ["first_step", "follow", "job", "workspace_id"]
    FIRST_STEP_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    first_step: int
    follow: bool
    job: _job_pb2.JobName
    workspace_id: str
    def __init__(self, job: _Optional[_Union[_job_pb2.JobName, _Mapping]] = ..., workspace_id: _Optional[str] = ..., first_step: _Optional[int] = ..., follow: bool = ...) -> None: ...

class WatchMetricsResponse(_message.Message):
    __slots__ = ["points", "run", "score_names"]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    SCORE_NAMES_FIELD_NUMBER: _ClassVar[int]
    points: _containers.RepeatedCompositeFieldContainer[StepPoint]
    run: RunMetrics
    score_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, run: _Optional[_Union[RunMetrics, _Mapping]] = ..., score_names: _Optional[_Iterable[str]] = ..., points: _Optional[_Iterable[_Union[StepPoint, _Mapping]]] = ...) -> None: ...
