from recurd.v1 import status_pb2 as _status_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Count(_message.Message):
    __slots__ = ["count", "name"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    count: int
    name: str
    def __init__(self, name: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...

class DeviceMetrics(_message.Message):
    __slots__ = ["busy_seconds", "faults", "is_drained", "memory", "name", "warnings", "worker"]
    BUSY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    IS_DRAINED_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    WORKER_FIELD_NUMBER: _ClassVar[int]
    busy_seconds: float
    faults: int
    is_drained: bool
    memory: _status_pb2.Memory
    name: str
    warnings: int
    worker: ProcessMetrics
    def __init__(self, name: _Optional[str] = ..., memory: _Optional[_Union[_status_pb2.Memory, _Mapping]] = ..., worker: _Optional[_Union[ProcessMetrics, _Mapping]] = ..., faults: _Optional[int] = ..., is_drained: bool = ..., warnings: _Optional[int] = ..., busy_seconds: _Optional[float] = ...) -> None: ...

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
