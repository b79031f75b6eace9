from recurd.v1 import graph_pb2 as _graph_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
STATE_START_GIVEN: StateStart
STATE_START_SEED: StateStart
STATE_START_UNSPECIFIED: StateStart
STATE_START_ZEROS: StateStart

class DeleteModelRequest(_message.Message):
    __slots__ = ["all_versions", "model"]
    ALL_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    all_versions: bool
    model: ModelName
    def __init__(self, model: _Optional[_Union[ModelName, _Mapping]] = ..., all_versions: bool = ...) -> None: ...

class DeleteModelResponse(_message.Message):
    __slots__ = ["versions"]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    versions: int
    def __init__(self, versions: _Optional[int] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ["page"]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    page: int
    def __init__(self, page: _Optional[int] = ...) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ["models", "next_page"]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    next_page: int
    def __init__(self, models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ..., next_page: _Optional[int] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ["is_public", "name", "owner", "published_at", "shared_with", "size_bytes", "version"]
    IS_PUBLIC_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    PUBLISHED_AT_FIELD_NUMBER: _ClassVar[int]
    SHARED_WITH_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    is_public: bool
    name: str
    owner: str
    published_at: float
    shared_with: _containers.RepeatedScalarFieldContainer[str]
    size_bytes: int
    version: int
    def __init__(self, name: _Optional[str] = ..., owner: _Optional[str] = ..., version: _Optional[int] = ..., published_at: _Optional[float] = ..., size_bytes: _Optional[int] = ..., is_public: bool = ..., shared_with: _Optional[_Iterable[str]] = ...) -> None: ...

class ModelName(_message.Message):
    __slots__ = ["name", "owner", "version"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    owner: str
    version: int
    def __init__(self, name: _Optional[str] = ..., owner: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class ModelSignature(_message.Message):
    __slots__ = ["description", "inputs", "output_names", "states"]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_NAMES_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    description: bytes
    inputs: _containers.RepeatedCompositeFieldContainer[_graph_pb2.Declaration]
    output_names: _containers.RepeatedScalarFieldContainer[str]
    states: _containers.RepeatedCompositeFieldContainer[ModelState]
    def __init__(self, inputs: _Optional[_Iterable[_Union[_graph_pb2.Declaration, _Mapping]]] = ..., output_names: _Optional[_Iterable[str]] = ..., states: _Optional[_Iterable[_Union[ModelState, _Mapping]]] = ..., description: _Optional[bytes] = ...) -> None: ...

class ModelState(_message.Message):
    __slots__ = ["data", "start"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    start: StateStart
    def __init__(self, start: _Optional[_Union[StateStart, str]] = ..., data: _Optional[bytes] = ...) -> None: ...

class OpenModelRequest(_message.Message):
    __slots__ = ["model"]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: ModelName
    def __init__(self, model: _Optional[_Union[ModelName, _Mapping]] = ...) -> None: ...

class OpenModelResponse(_message.Message):
    __slots__ = ["model", "signature", "workspace_id"]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    model: Model
    signature: ModelSignature
    workspace_id: str
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ..., signature: _Optional[_Union[ModelSignature, _Mapping]] = ..., workspace_id: _Optional[str] = ...) -> None: ...

class PublishModelRequest(_message.Message):
    __slots__ = ["graph_id", "name", "request_id", "signature", "workspace_id"]
    GRAPH_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_ID_FIELD_NUMBER: _ClassVar[int]
    graph_id: int
    name: str
    request_id: str
    signature: ModelSignature
    workspace_id: str
    def __init__(self, workspace_id: _Optional[str] = ..., graph_id: _Optional[int] = ..., name: _Optional[str] = ..., signature: _Optional[_Union[ModelSignature, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class PublishModelResponse(_message.Message):
    __slots__ = ["model"]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: Model
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ...) -> None: ...

class ShareModelRequest(_message.Message):
    __slots__ = ["everyone", "model", "revoke", "users"]
    EVERYONE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    REVOKE_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    everyone: bool
    model: ModelName
    revoke: bool
    users: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, model: _Optional[_Union[ModelName, _Mapping]] = ..., users: _Optional[_Iterable[str]] = ..., everyone: bool = ..., revoke: bool = ...) -> None: ...

class ShareModelResponse(_message.Message):
    __slots__ = ["model"]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: Model
    def __init__(self, model: _Optional[_Union[Model, _Mapping]] = ...) -> None: ...

class StateStart(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
