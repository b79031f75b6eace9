from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Device(_message.Message):
    __slots__ = ["busy_seconds", "description", "is_drained", "memory", "name", "reserves_memory", "warnings", "worker_pid"]
    BUSY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    IS_DRAINED_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    RESERVES_MEMORY_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    WORKER_PID_FIELD_NUMBER: _ClassVar[int]
    busy_seconds: float
    description: str
    is_drained: bool
    memory: Memory
    name: str
    reserves_memory: bool
    warnings: _containers.RepeatedScalarFieldContainer[str]
    worker_pid: int
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., warnings: _Optional[_Iterable[str]] = ..., worker_pid: _Optional[int] = ..., memory: _Optional[_Union[Memory, _Mapping]] = ..., reserves_memory: bool = ..., is_drained: bool = ..., busy_seconds: _Optional[float] = ...) -> None: ...

class ErrorDetail(_message.Message):
    __slots__ = ["available_bytes", "fits_later", "hint", "largest_batch", "needed_bytes", "statement", "step"]
    AVAILABLE_BYTES_FIELD_NUMBER: _ClassVar[int]
    FITS_LATER_FIELD_NUMBER: _ClassVar[int]
    HINT_FIELD_NUMBER: _ClassVar[int]
    LARGEST_BATCH_FIELD_NUMBER: _ClassVar[int]
    NEEDED_BYTES_FIELD_NUMBER: _ClassVar[int]
    STATEMENT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    available_bytes: int
    fits_later: bool
    hint: str
    largest_batch: int
    needed_bytes: int
    statement: str
    step: int
    def __init__(self, statement: _Optional[str] = ..., hint: _Optional[str] = ..., needed_bytes: _Optional[int] = ..., available_bytes: _Optional[int] = ..., step: _Optional[int] = ..., fits_later: bool = ..., largest_batch: _Optional[int] = ...) -> None: ...

class Finding(_message.Message):
    __slots__ = ["is_absence", "is_problem", "remedy", "statement", "topic"]
    IS_ABSENCE_FIELD_NUMBER: _ClassVar[int]
    IS_PROBLEM_FIELD_NUMBER: _ClassVar[int]
    REMEDY_FIELD_NUMBER: _ClassVar[int]
    STATEMENT_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    is_absence: bool
    is_problem: bool
    remedy: str
    statement: str
    topic: str
    def __init__(self, topic: _Optional[str] = ..., is_problem: bool = ..., statement: _Optional[str] = ..., remedy: _Optional[str] = ..., is_absence: bool = ...) -> None: ...

class Memory(_message.Message):
    __slots__ = ["limit_bytes", "used_bytes", "uses"]
    LIMIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    limit_bytes: int
    used_bytes: int
    uses: _containers.RepeatedCompositeFieldContainer[MemoryUse]
    def __init__(self, limit_bytes: _Optional[int] = ..., used_bytes: _Optional[int] = ..., uses: _Optional[_Iterable[_Union[MemoryUse, _Mapping]]] = ...) -> None: ...

class MemoryUse(_message.Message):
    __slots__ = ["bytes", "name"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    name: str
    def __init__(self, name: _Optional[str] = ..., bytes: _Optional[int] = ...) -> None: ...
