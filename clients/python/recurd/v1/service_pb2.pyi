from recurd.v1 import admin_pb2 as _admin_pb2
from recurd.v1 import dataset_pb2 as _dataset_pb2
from recurd.v1 import graph_pb2 as _graph_pb2
from recurd.v1 import job_pb2 as _job_pb2
from recurd.v1 import metrics_pb2 as _metrics_pb2
from recurd.v1 import model_pb2 as _model_pb2
from recurd.v1 import status_pb2 as _status_pb2
from recurd.v1 import stream_pb2 as _stream_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CancelWorkRequest(_message.Message):
    __slots__ = ["owner", "reason", "workspace_id"]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    owner: str
    reason: str
    workspace_id: str
    def __init__(self, workspace_id: _Optional[str] = ..., reason: _Optional[str] = ..., owner: _Optional[str] = ...) -> None: ...

class CancelWorkResponse(_message.Message):
    __slots__ = ["workspace"]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    workspace: Workspace
    def __init__(self, workspace: _Optional[_Union[Workspace, _Mapping]] = ...) -> None: ...

class CreateGraphRequest(_message.Message):
    __slots__ = ["graph", "workspace_id"]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    graph: _graph_pb2.Graph
    workspace_id: str
    def __init__(self, workspace_id: _Optional[str] = ..., graph: _Optional[_Union[_graph_pb2.Graph, _Mapping]] = ...) -> None: ...

class CreateGraphResponse(_message.Message):
    __slots__ = ["graph_id"]
    GRAPH_ID_FIELD_NUMBER: _ClassVar[int]
    graph_id: int
    def __init__(self, graph_id: _Optional[int] = ...) -> None: ...

class CreateVariablesRequest(_message.Message):
    __slots__ = ["variables", "workspace_id"]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    variables: _containers.RepeatedCompositeFieldContainer[_graph_pb2.Declaration]
    workspace_id: str
    def __init__(self, workspace_id: _Optional[str] = ..., variables: _Optional[_Iterable[_Union[_graph_pb2.Declaration, _Mapping]]] = ...) -> None: ...

class CreateVariablesResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class CreateWorkspaceRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class CreateWorkspaceResponse(_message.Message):
    __slots__ = ["workspace"]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    workspace: Workspace
    def __init__(self, workspace: _Optional[_Union[Workspace, _Mapping]] = ...) -> None: ...

class DeleteGraphRequest(_message.Message):
    __slots__ = ["graph_id", "workspace_id"]
    GRAPH_ID_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    graph_id: int
    workspace_id: str
    def __init__(self, workspace_id: _Optional[str] = ..., graph_id: _Optional[int] = ...) -> None: ...

class DeleteGraphResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DeleteWorkspaceRequest(_message.Message):
    __slots__ = ["workspace_id"]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    workspace_id: str
    def __init__(self, workspace_id: _Optional[str] = ...) -> None: ...

class DeleteWorkspaceResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DiagnoseRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DiagnoseResponse(_message.Message):
    __slots__ = ["findings"]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    findings: _containers.RepeatedCompositeFieldContainer[_status_pb2.Finding]
    def __init__(self, findings: _Optional[_Iterable[_Union[_status_pb2.Finding, _Mapping]]] = ...) -> None: ...

class EstimateMemoryRequest(_message.Message):
    __slots__ = ["graph", "inputs", "variables"]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    graph: _graph_pb2.Graph
    inputs: _containers.RepeatedCompositeFieldContainer[_graph_pb2.TensorType]
    variables: _containers.RepeatedCompositeFieldContainer[_graph_pb2.Declaration]
    def __init__(self, variables: _Optional[_Iterable[_Union[_graph_pb2.Declaration, _Mapping]]] = ..., graph: _Optional[_Union[_graph_pb2.Graph, _Mapping]] = ..., inputs: _Optional[_Iterable[_Union[_graph_pb2.TensorType, _Mapping]]] = ...) -> None: ...

class EstimateMemoryResponse(_message.Message):
    __slots__ = ["device", "device_memory", "host_memory", "parts", "recomputes", "rows_are_independent"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_MEMORY_FIELD_NUMBER: _ClassVar[int]
    HOST_MEMORY_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    RECOMPUTES_FIELD_NUMBER: _ClassVar[int]
    ROWS_ARE_INDEPENDENT_FIELD_NUMBER: _ClassVar[int]
    device: str
    device_memory: _status_pb2.Memory
    host_memory: _status_pb2.Memory
    parts: int
    recomputes: bool
    rows_are_independent: bool
    def __init__(self, device: _Optional[str] = ..., device_memory: _Optional[_Union[_status_pb2.Memory, _Mapping]] = ..., host_memory: _Optional[_Union[_status_pb2.Memory, _Mapping]] = ..., parts: _Optional[int] = ..., rows_are_independent: bool = ..., recomputes: bool = ...) -> None: ...

class GetStatusRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetStatusResponse(_message.Message):
    __slots__ = ["dataset_bytes", "dataset_quota_bytes", "devices", "host_limit_source", "host_memory", "is_admin", "max_connections", "pid", "queued_jobs", "running_jobs", "shortage", "streams", "user", "version", "waiting_calls", "workspaces"]
    DATASET_BYTES_FIELD_NUMBER: _ClassVar[int]
    DATASET_QUOTA_BYTES_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    HOST_LIMIT_SOURCE_FIELD_NUMBER: _ClassVar[int]
    HOST_MEMORY_FIELD_NUMBER: _ClassVar[int]
    IS_ADMIN_FIELD_NUMBER: _ClassVar[int]
    MAX_CONNECTIONS_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    QUEUED_JOBS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_JOBS_FIELD_NUMBER: _ClassVar[int]
    SHORTAGE_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WAITING_CALLS_FIELD_NUMBER: _ClassVar[int]
    WORKSPACES_FIELD_NUMBER: _ClassVar[int]
    dataset_bytes: int
    dataset_quota_bytes: int
    devices: _containers.RepeatedCompositeFieldContainer[_status_pb2.Device]
    host_limit_source: str
    host_memory: _status_pb2.Memory
    is_admin: bool
    max_connections: int
    pid: int
    queued_jobs: int
    running_jobs: int
    shortage: str
    streams: int
    user: str
    version: str
    waiting_calls: int
    workspaces: int
    def __init__(self, version: _Optional[str] = ..., pid: _Optional[int] = ..., host_memory: _Optional[_Union[_status_pb2.Memory, _Mapping]] = ..., devices: _Optional[_Iterable[_Union[_status_pb2.Device, _Mapping]]] = ..., workspaces: _Optional[int] = ..., streams: _Optional[int] = ..., waiting_calls: _Optional[int] = ..., max_connections: _Optional[int] = ..., host_limit_source: _Optional[str] = ..., shortage: _Optional[str] = ..., dataset_bytes: _Optional[int] = ..., dataset_quota_bytes: _Optional[int] = ..., user: _Optional[str] = ..., is_admin: bool = ..., running_jobs: _Optional[int] = ..., queued_jobs: _Optional[int] = ...) -> None: ...

class ListWorkspacesRequest(_message.Message):
    __slots__ = ["page"]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    page: int
    def __init__(self, page: _Optional[int] = ...) -> None: ...

class ListWorkspacesResponse(_message.Message):
    __slots__ = ["next_page", "workspaces"]
    NEXT_PAGE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACES_FIELD_NUMBER: _ClassVar[int]
    next_page: int
    workspaces: _containers.RepeatedCompositeFieldContainer[ListedWorkspace]
    def __init__(self, workspaces: _Optional[_Iterable[_Union[ListedWorkspace, _Mapping]]] = ..., next_page: _Optional[int] = ...) -> None: ...

class ListedWorkspace(_message.Message):
    __slots__ = ["expires_at", "id", "is_abandoned", "is_parked", "owner", "size_bytes"]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    IS_ABANDONED_FIELD_NUMBER: _ClassVar[int]
    IS_PARKED_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    expires_at: float
    id: str
    is_abandoned: bool
    is_parked: bool
    owner: str
    size_bytes: int
    def __init__(self, id: _Optional[str] = ..., owner: _Optional[str] = ..., is_parked: bool = ..., is_abandoned: bool = ..., size_bytes: _Optional[int] = ..., expires_at: _Optional[float] = ...) -> None: ...

class OpenLinkRequest(_message.Message):
    __slots__ = ["workspace_id"]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    workspace_id: str
    def __init__(self, workspace_id: _Optional[str] = ...) -> None: ...

class OpenLinkResponse(_message.Message):
    __slots__ = ["ticket"]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    ticket: str
    def __init__(self, ticket: _Optional[str] = ...) -> None: ...

class PredictRequest(_message.Message):
    __slots__ = ["graph_id", "inputs", "model", "only_if_brief", "sequence", "workspace_id"]
    GRAPH_ID_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ONLY_IF_BRIEF_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    graph_id: int
    inputs: _containers.RepeatedCompositeFieldContainer[_graph_pb2.Tensor]
    model: _model_pb2.ModelName
    only_if_brief: bool
    sequence: int
    workspace_id: str
    def __init__(self, workspace_id: _Optional[str] = ..., graph_id: _Optional[int] = ..., inputs: _Optional[_Iterable[_Union[_graph_pb2.Tensor, _Mapping]]] = ..., sequence: _Optional[int] = ..., only_if_brief: bool = ..., model: _Optional[_Union[_model_pb2.ModelName, _Mapping]] = ...) -> None: ...

class PredictResponse(_message.Message):
    __slots__ = ["applied", "model_version", "notice", "outputs"]
    APPLIED_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    applied: _stream_pb2.Position
    model_version: int
    notice: str
    outputs: _containers.RepeatedCompositeFieldContainer[_graph_pb2.Tensor]
    def __init__(self, outputs: _Optional[_Iterable[_Union[_graph_pb2.Tensor, _Mapping]]] = ..., applied: _Optional[_Union[_stream_pb2.Position, _Mapping]] = ..., model_version: _Optional[int] = ..., notice: _Optional[str] = ...) -> None: ...

class RenewLeaseRequest(_message.Message):
    __slots__ = ["workspace_id"]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    workspace_id: str
    def __init__(self, workspace_id: _Optional[str] = ...) -> None: ...

class RenewLeaseResponse(_message.Message):
    __slots__ = ["workspace"]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    workspace: Workspace
    def __init__(self, workspace: _Optional[_Union[Workspace, _Mapping]] = ...) -> None: ...

class Workspace(_message.Message):
    __slots__ = ["id", "lease_seconds", "owner", "retention_seconds"]
    ID_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    RETENTION_SECONDS_FIELD_NUMBER: _ClassVar[int]
    id: str
    lease_seconds: float
    owner: str
    retention_seconds: float
    def __init__(self, id: _Optional[str] = ..., owner: _Optional[str] = ..., lease_seconds: _Optional[float] = ..., retention_seconds: _Optional[float] = ...) -> None: ...
