from google.protobuf import empty_pb2 as _empty_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from netkiln.v1 import warnings_pb2 as _warnings_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Dataset(_message.Message):
    __slots__ = ("id", "name", "size_bytes", "format", "parts", "skipped_files", "create_time", "tables", "warnings", "encoding", "description_format")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FILES_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FORMAT_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    size_bytes: int
    format: str
    parts: _containers.RepeatedCompositeFieldContainer[Part]
    skipped_files: int
    create_time: _timestamp_pb2.Timestamp
    tables: _containers.RepeatedCompositeFieldContainer[Part]
    warnings: _containers.RepeatedCompositeFieldContainer[_warnings_pb2.ResultWarning]
    encoding: str
    description_format: int
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., size_bytes: _Optional[int] = ..., format: _Optional[str] = ..., parts: _Optional[_Iterable[_Union[Part, _Mapping]]] = ..., skipped_files: _Optional[int] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., tables: _Optional[_Iterable[_Union[Part, _Mapping]]] = ..., warnings: _Optional[_Iterable[_Union[_warnings_pb2.ResultWarning, _Mapping]]] = ..., encoding: _Optional[str] = ..., description_format: _Optional[int] = ...) -> None: ...

class Part(_message.Message):
    __slots__ = ("name", "rows", "row_shape", "element_type", "classes", "labels_only", "preview", "columns", "has_header", "characters", "table_problem", "resembles_table", "deep_range")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    ROW_SHAPE_FIELD_NUMBER: _ClassVar[int]
    ELEMENT_TYPE_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    LABELS_ONLY_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    HAS_HEADER_FIELD_NUMBER: _ClassVar[int]
    CHARACTERS_FIELD_NUMBER: _ClassVar[int]
    TABLE_PROBLEM_FIELD_NUMBER: _ClassVar[int]
    RESEMBLES_TABLE_FIELD_NUMBER: _ClassVar[int]
    DEEP_RANGE_FIELD_NUMBER: _ClassVar[int]
    name: str
    rows: int
    row_shape: _containers.RepeatedScalarFieldContainer[int]
    element_type: str
    classes: _containers.RepeatedCompositeFieldContainer[ClassCount]
    labels_only: bool
    preview: _containers.RepeatedCompositeFieldContainer[Preview]
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    has_header: bool
    characters: int
    table_problem: str
    resembles_table: bool
    deep_range: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, name: _Optional[str] = ..., rows: _Optional[int] = ..., row_shape: _Optional[_Iterable[int]] = ..., element_type: _Optional[str] = ..., classes: _Optional[_Iterable[_Union[ClassCount, _Mapping]]] = ..., labels_only: bool = ..., preview: _Optional[_Iterable[_Union[Preview, _Mapping]]] = ..., columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., has_header: bool = ..., characters: _Optional[int] = ..., table_problem: _Optional[str] = ..., resembles_table: bool = ..., deep_range: _Optional[_Iterable[float]] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("name", "role", "distinct", "missing", "examples", "whole", "number_share", "several_labels")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    DISTINCT_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    NUMBER_SHARE_FIELD_NUMBER: _ClassVar[int]
    SEVERAL_LABELS_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: str
    distinct: int
    missing: int
    examples: _containers.RepeatedScalarFieldContainer[str]
    whole: bool
    number_share: float
    several_labels: str
    def __init__(self, name: _Optional[str] = ..., role: _Optional[str] = ..., distinct: _Optional[int] = ..., missing: _Optional[int] = ..., examples: _Optional[_Iterable[str]] = ..., whole: bool = ..., number_share: _Optional[float] = ..., several_labels: _Optional[str] = ...) -> None: ...

class ClassCount(_message.Message):
    __slots__ = ("label", "rows")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    label: str
    rows: int
    def __init__(self, label: _Optional[str] = ..., rows: _Optional[int] = ...) -> None: ...

class Preview(_message.Message):
    __slots__ = ("label", "png")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    PNG_FIELD_NUMBER: _ClassVar[int]
    label: str
    png: bytes
    def __init__(self, label: _Optional[str] = ..., png: _Optional[bytes] = ...) -> None: ...

class UploadDatasetRequest(_message.Message):
    __slots__ = ("name", "data", "sha256", "unread", "encoding")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    UNREAD_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: bytes
    sha256: str
    unread: bool
    encoding: str
    def __init__(self, name: _Optional[str] = ..., data: _Optional[bytes] = ..., sha256: _Optional[str] = ..., unread: bool = ..., encoding: _Optional[str] = ...) -> None: ...

class RegisterDatasetRequest(_message.Message):
    __slots__ = ("uri", "encoding")
    URI_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    uri: str
    encoding: str
    def __init__(self, uri: _Optional[str] = ..., encoding: _Optional[str] = ...) -> None: ...

class GetDatasetRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class ListDatasetsRequest(_message.Message):
    __slots__ = ("page_size", "page_token")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListDatasetsResponse(_message.Message):
    __slots__ = ("datasets", "next_page_token")
    DATASETS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    datasets: _containers.RepeatedCompositeFieldContainer[Dataset]
    next_page_token: str
    def __init__(self, datasets: _Optional[_Iterable[_Union[Dataset, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class DeleteDatasetRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...
