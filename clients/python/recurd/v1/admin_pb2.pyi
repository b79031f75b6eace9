from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CreateTokenRequest(_message.Message):
    __slots__ = ["is_admin", "label", "lifetime_seconds", "user"]
    IS_ADMIN_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    LIFETIME_SECONDS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    is_admin: bool
    label: str
    lifetime_seconds: float
    user: str
    def __init__(self, user: _Optional[str] = ..., is_admin: bool = ..., label: _Optional[str] = ..., lifetime_seconds: _Optional[float] = ...) -> None: ...

class CreateTokenResponse(_message.Message):
    __slots__ = ["secret", "token"]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    secret: str
    token: Token
    def __init__(self, token: _Optional[_Union[Token, _Mapping]] = ..., secret: _Optional[str] = ...) -> None: ...

class DeleteUserDataRequest(_message.Message):
    __slots__ = ["user"]
    USER_FIELD_NUMBER: _ClassVar[int]
    user: str
    def __init__(self, user: _Optional[str] = ...) -> None: ...

class DeleteUserDataResponse(_message.Message):
    __slots__ = ["datasets", "jobs", "model_versions", "tokens", "workspaces"]
    DATASETS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    MODEL_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    WORKSPACES_FIELD_NUMBER: _ClassVar[int]
    datasets: int
    jobs: int
    model_versions: int
    tokens: int
    workspaces: int
    def __init__(self, jobs: _Optional[int] = ..., workspaces: _Optional[int] = ..., datasets: _Optional[int] = ..., tokens: _Optional[int] = ..., model_versions: _Optional[int] = ...) -> None: ...

class DrainDeviceRequest(_message.Message):
    __slots__ = ["device", "resume"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    device: str
    resume: bool
    def __init__(self, device: _Optional[str] = ..., resume: bool = ...) -> None: ...

class DrainDeviceResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetUsageRequest(_message.Message):
    __slots__ = ["days", "page"]
    DAYS_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    days: int
    page: int
    def __init__(self, days: _Optional[int] = ..., page: _Optional[int] = ...) -> None: ...

class GetUsageResponse(_message.Message):
    __slots__ = ["next_page", "users"]
    NEXT_PAGE_FIELD_NUMBER: _ClassVar[int]
    USERS_FIELD_NUMBER: _ClassVar[int]
    next_page: int
    users: _containers.RepeatedCompositeFieldContainer[Usage]
    def __init__(self, users: _Optional[_Iterable[_Union[Usage, _Mapping]]] = ..., next_page: _Optional[int] = ...) -> None: ...

class Holding(_message.Message):
    __slots__ = ["quota", "used"]
    QUOTA_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    quota: int
    used: int
    def __init__(self, used: _Optional[int] = ..., quota: _Optional[int] = ...) -> None: ...

class ListTokensRequest(_message.Message):
    __slots__ = ["page"]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    page: int
    def __init__(self, page: _Optional[int] = ...) -> None: ...

class ListTokensResponse(_message.Message):
    __slots__ = ["next_page", "tokens"]
    NEXT_PAGE_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    next_page: int
    tokens: _containers.RepeatedCompositeFieldContainer[Token]
    def __init__(self, tokens: _Optional[_Iterable[_Union[Token, _Mapping]]] = ..., next_page: _Optional[int] = ...) -> None: ...

class RevokeTokenRequest(_message.Message):
    __slots__ = ["id"]
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class RevokeTokenResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Token(_message.Message):
    __slots__ = ["created_at", "expires_at", "id", "is_admin", "label", "revoked_at", "user"]
    CREATED_AT_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    IS_ADMIN_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    REVOKED_AT_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    created_at: float
    expires_at: float
    id: str
    is_admin: bool
    label: str
    revoked_at: float
    user: str
    def __init__(self, id: _Optional[str] = ..., user: _Optional[str] = ..., is_admin: bool = ..., label: _Optional[str] = ..., created_at: _Optional[float] = ..., expires_at: _Optional[float] = ..., revoked_at: _Optional[float] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ["device_memory", "device_seconds", "disk", "host_memory", "jobs", "streams", "user", "weight"]
    DEVICE_MEMORY_FIELD_NUMBER: _ClassVar[int]
    DEVICE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DISK_FIELD_NUMBER: _ClassVar[int]
    HOST_MEMORY_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    device_memory: Holding
    device_seconds: float
    disk: Holding
    host_memory: Holding
    jobs: Holding
    streams: Holding
    user: str
    weight: int
    def __init__(self, user: _Optional[str] = ..., device_seconds: _Optional[float] = ..., host_memory: _Optional[_Union[Holding, _Mapping]] = ..., device_memory: _Optional[_Union[Holding, _Mapping]] = ..., disk: _Optional[_Union[Holding, _Mapping]] = ..., streams: _Optional[_Union[Holding, _Mapping]] = ..., jobs: _Optional[_Union[Holding, _Mapping]] = ..., weight: _Optional[int] = ...) -> None: ...
