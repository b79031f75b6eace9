from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
ELEMENT_TYPE_FLOAT32: ElementType
ELEMENT_TYPE_INT16: ElementType
ELEMENT_TYPE_INT32: ElementType
ELEMENT_TYPE_INT8: ElementType
ELEMENT_TYPE_UINT16: ElementType
ELEMENT_TYPE_UINT8: ElementType
ELEMENT_TYPE_UNSPECIFIED: ElementType

class Column(_message.Message):
    __slots__ = ["dataset_id", "dilation", "element_type", "first_row", "one_hot", "row_elements", "stride", "window"]
    DATASET_ID_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    ELEMENT_TYPE_FIELD_NUMBER: _ClassVar[int]
    FIRST_ROW_FIELD_NUMBER: _ClassVar[int]
    ONE_HOT_FIELD_NUMBER: _ClassVar[int]
    ROW_ELEMENTS_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    dataset_id: str
    dilation: int
    element_type: ElementType
    first_row: int
    one_hot: int
    row_elements: int
    stride: int
    window: int
    def __init__(self, dataset_id: _Optional[str] = ..., element_type: _Optional[_Union[ElementType, str]] = ..., row_elements: _Optional[int] = ..., first_row: _Optional[int] = ..., stride: _Optional[int] = ..., window: _Optional[int] = ..., dilation: _Optional[int] = ..., one_hot: _Optional[int] = ...) -> None: ...

class Dataset(_message.Message):
    __slots__ = ["expires_at", "id", "is_kept_for_job", "is_partial", "is_temporary", "owner", "size_bytes", "used_at"]
    EXPIRES_AT_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    IS_KEPT_FOR_JOB_FIELD_NUMBER: _ClassVar[int]
    IS_PARTIAL_FIELD_NUMBER: _ClassVar[int]
    IS_TEMPORARY_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    USED_AT_FIELD_NUMBER: _ClassVar[int]
    expires_at: float
    id: str
    is_kept_for_job: bool
    is_partial: bool
    is_temporary: bool
    owner: str
    size_bytes: int
    used_at: float
    def __init__(self, id: _Optional[str] = ..., owner: _Optional[str] = ..., size_bytes: _Optional[int] = ..., used_at: _Optional[float] = ..., is_partial: bool = ..., is_kept_for_job: bool = ..., is_temporary: bool = ..., expires_at: _Optional[float] = ...) -> None: ...

class DeleteDatasetRequest(_message.Message):
    __slots__ = ["dataset_id", "owner"]
    DATASET_ID_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    dataset_id: str
    owner: str
    def __init__(self, dataset_id: _Optional[str] = ..., owner: _Optional[str] = ...) -> None: ...

class DeleteDatasetResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListDatasetsRequest(_message.Message):
    __slots__ = ["page"]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    page: int
    def __init__(self, page: _Optional[int] = ...) -> None: ...

class ListDatasetsResponse(_message.Message):
    __slots__ = ["datasets", "next_page"]
    DATASETS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_FIELD_NUMBER: _ClassVar[int]
    datasets: _containers.RepeatedCompositeFieldContainer[Dataset]
    next_page: int
    def __init__(self, datasets: _Optional[_Iterable[_Union[Dataset, _Mapping]]] = ..., next_page: _Optional[int] = ...) -> None: ...

class RenewDatasetsRequest(_message.Message):
    __slots__ = ["dataset_ids"]
    DATASET_IDS_FIELD_NUMBER: _ClassVar[int]
    dataset_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, dataset_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class RenewDatasetsResponse(_message.Message):
    __slots__ = ["lease_seconds"]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    lease_seconds: float
    def __init__(self, lease_seconds: _Optional[float] = ...) -> None: ...

class Samples(_message.Message):
    __slots__ = ["columns", "count", "first", "shuffle_seed"]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    SHUFFLE_SEED_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    count: int
    first: int
    shuffle_seed: int
    def __init__(self, columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., count: _Optional[int] = ..., shuffle_seed: _Optional[int] = ..., first: _Optional[int] = ...) -> None: ...

class UploadDatasetRequest(_message.Message):
    __slots__ = ["data", "dataset_id", "is_temporary", "size_bytes", "verify"]
    DATASET_ID_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    IS_TEMPORARY_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    VERIFY_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    dataset_id: str
    is_temporary: bool
    size_bytes: int
    verify: bool
    def __init__(self, dataset_id: _Optional[str] = ..., size_bytes: _Optional[int] = ..., data: _Optional[bytes] = ..., is_temporary: bool = ..., verify: bool = ...) -> None: ...

class UploadDatasetResponse(_message.Message):
    __slots__ = ["lease_seconds", "stored_bytes"]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STORED_BYTES_FIELD_NUMBER: _ClassVar[int]
    lease_seconds: float
    stored_bytes: int
    def __init__(self, stored_bytes: _Optional[int] = ..., lease_seconds: _Optional[float] = ...) -> None: ...

class ElementType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
