from google.protobuf import empty_pb2 as _empty_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from netkiln.v1 import specs_pb2 as _specs_pb2
from netkiln.v1 import warnings_pb2 as _warnings_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ModelVersion(_message.Message):
    __slots__ = ("name", "version", "aliases", "job_id", "create_time", "manifest", "traffic", "device", "warnings")
    class TrafficEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ALIASES_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    TRAFFIC_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    aliases: _containers.RepeatedScalarFieldContainer[str]
    job_id: str
    create_time: _timestamp_pb2.Timestamp
    manifest: Manifest
    traffic: _containers.ScalarMap[str, float]
    device: str
    warnings: _containers.RepeatedCompositeFieldContainer[_warnings_pb2.ResultWarning]
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., aliases: _Optional[_Iterable[str]] = ..., job_id: _Optional[str] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., manifest: _Optional[_Union[Manifest, _Mapping]] = ..., traffic: _Optional[_Mapping[str, float]] = ..., device: _Optional[str] = ..., warnings: _Optional[_Iterable[_Union[_warnings_pb2.ResultWarning, _Mapping]]] = ...) -> None: ...

class Manifest(_message.Message):
    __slots__ = ("format", "task", "inputs", "outputs", "classes", "image", "spec", "metrics", "parameters", "unbatched_because", "quantised_from", "cost_varies", "vocabulary", "columns", "headerless", "series", "state_shape", "table", "embedding_size", "per_class", "medium", "sample_rate", "frame", "target_vocabulary", "max_tokens", "warnings", "readings", "encoding", "kind", "input_form", "sha256")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class Sha256Entry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    UNBATCHED_BECAUSE_FIELD_NUMBER: _ClassVar[int]
    QUANTISED_FROM_FIELD_NUMBER: _ClassVar[int]
    COST_VARIES_FIELD_NUMBER: _ClassVar[int]
    VOCABULARY_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    HEADERLESS_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    STATE_SHAPE_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_SIZE_FIELD_NUMBER: _ClassVar[int]
    PER_CLASS_FIELD_NUMBER: _ClassVar[int]
    MEDIUM_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    TARGET_VOCABULARY_FIELD_NUMBER: _ClassVar[int]
    MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    READINGS_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    INPUT_FORM_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    format: int
    task: str
    inputs: _containers.RepeatedCompositeFieldContainer[TensorInfo]
    outputs: _containers.RepeatedCompositeFieldContainer[TensorInfo]
    classes: _containers.RepeatedScalarFieldContainer[str]
    image: ImageFormat
    spec: _specs_pb2.TrainingSpec
    metrics: _containers.ScalarMap[str, float]
    parameters: int
    unbatched_because: str
    quantised_from: str
    cost_varies: bool
    vocabulary: Vocabulary
    columns: _containers.RepeatedScalarFieldContainer[str]
    headerless: bool
    series: SeriesFormat
    state_shape: _containers.RepeatedScalarFieldContainer[int]
    table: _containers.RepeatedCompositeFieldContainer[InputColumn]
    embedding_size: int
    per_class: _containers.RepeatedCompositeFieldContainer[ClassFigures]
    medium: str
    sample_rate: int
    frame: ImageFormat
    target_vocabulary: Vocabulary
    max_tokens: int
    warnings: _containers.RepeatedCompositeFieldContainer[_warnings_pb2.ResultWarning]
    readings: _containers.RepeatedCompositeFieldContainer[ColumnReading]
    encoding: str
    kind: str
    input_form: str
    sha256: _containers.ScalarMap[str, str]
    def __init__(self, format: _Optional[int] = ..., task: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[TensorInfo, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[TensorInfo, _Mapping]]] = ..., classes: _Optional[_Iterable[str]] = ..., image: _Optional[_Union[ImageFormat, _Mapping]] = ..., spec: _Optional[_Union[_specs_pb2.TrainingSpec, _Mapping]] = ..., metrics: _Optional[_Mapping[str, float]] = ..., parameters: _Optional[int] = ..., unbatched_because: _Optional[str] = ..., quantised_from: _Optional[str] = ..., cost_varies: bool = ..., vocabulary: _Optional[_Union[Vocabulary, _Mapping]] = ..., columns: _Optional[_Iterable[str]] = ..., headerless: bool = ..., series: _Optional[_Union[SeriesFormat, _Mapping]] = ..., state_shape: _Optional[_Iterable[int]] = ..., table: _Optional[_Iterable[_Union[InputColumn, _Mapping]]] = ..., embedding_size: _Optional[int] = ..., per_class: _Optional[_Iterable[_Union[ClassFigures, _Mapping]]] = ..., medium: _Optional[str] = ..., sample_rate: _Optional[int] = ..., frame: _Optional[_Union[ImageFormat, _Mapping]] = ..., target_vocabulary: _Optional[_Union[Vocabulary, _Mapping]] = ..., max_tokens: _Optional[int] = ..., warnings: _Optional[_Iterable[_Union[_warnings_pb2.ResultWarning, _Mapping]]] = ..., readings: _Optional[_Iterable[_Union[ColumnReading, _Mapping]]] = ..., encoding: _Optional[str] = ..., kind: _Optional[str] = ..., input_form: _Optional[str] = ..., sha256: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ColumnReading(_message.Message):
    __slots__ = ("column", "role", "decimal_mark", "date_order", "time_zone", "true_spelling", "false_spelling")
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    DECIMAL_MARK_FIELD_NUMBER: _ClassVar[int]
    DATE_ORDER_FIELD_NUMBER: _ClassVar[int]
    TIME_ZONE_FIELD_NUMBER: _ClassVar[int]
    TRUE_SPELLING_FIELD_NUMBER: _ClassVar[int]
    FALSE_SPELLING_FIELD_NUMBER: _ClassVar[int]
    column: str
    role: str
    decimal_mark: str
    date_order: str
    time_zone: str
    true_spelling: str
    false_spelling: str
    def __init__(self, column: _Optional[str] = ..., role: _Optional[str] = ..., decimal_mark: _Optional[str] = ..., date_order: _Optional[str] = ..., time_zone: _Optional[str] = ..., true_spelling: _Optional[str] = ..., false_spelling: _Optional[str] = ...) -> None: ...

class InputColumn(_message.Message):
    __slots__ = ("name", "role", "values", "words", "day_first", "has_gaps", "low", "high")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    DAY_FIRST_FIELD_NUMBER: _ClassVar[int]
    HAS_GAPS_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: str
    values: _containers.RepeatedScalarFieldContainer[str]
    words: int
    day_first: bool
    has_gaps: bool
    low: float
    high: float
    def __init__(self, name: _Optional[str] = ..., role: _Optional[str] = ..., values: _Optional[_Iterable[str]] = ..., words: _Optional[int] = ..., day_first: bool = ..., has_gaps: bool = ..., low: _Optional[float] = ..., high: _Optional[float] = ...) -> None: ...

class ClassFigures(_message.Message):
    __slots__ = ("label", "rows", "precision", "recall", "f1", "confusion")
    class ConfusionEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    LABEL_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    RECALL_FIELD_NUMBER: _ClassVar[int]
    F1_FIELD_NUMBER: _ClassVar[int]
    CONFUSION_FIELD_NUMBER: _ClassVar[int]
    label: str
    rows: int
    precision: float
    recall: float
    f1: float
    confusion: _containers.ScalarMap[str, int]
    def __init__(self, label: _Optional[str] = ..., rows: _Optional[int] = ..., precision: _Optional[float] = ..., recall: _Optional[float] = ..., f1: _Optional[float] = ..., confusion: _Optional[_Mapping[str, int]] = ...) -> None: ...

class Vocabulary(_message.Message):
    __slots__ = ("characters", "tokenizer", "start")
    CHARACTERS_FIELD_NUMBER: _ClassVar[int]
    TOKENIZER_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    characters: str
    tokenizer: str
    start: int
    def __init__(self, characters: _Optional[str] = ..., tokenizer: _Optional[str] = ..., start: _Optional[int] = ...) -> None: ...

class SeriesFormat(_message.Message):
    __slots__ = ("unit", "origin", "step", "day", "periods", "last_step", "day_first", "clock", "calendars")
    UNIT_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    DAY_FIELD_NUMBER: _ClassVar[int]
    PERIODS_FIELD_NUMBER: _ClassVar[int]
    LAST_STEP_FIELD_NUMBER: _ClassVar[int]
    DAY_FIRST_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    CALENDARS_FIELD_NUMBER: _ClassVar[int]
    unit: str
    origin: float
    step: float
    day: int
    periods: _containers.RepeatedScalarFieldContainer[float]
    last_step: int
    day_first: bool
    clock: str
    calendars: _containers.RepeatedCompositeFieldContainer[Calendar]
    def __init__(self, unit: _Optional[str] = ..., origin: _Optional[float] = ..., step: _Optional[float] = ..., day: _Optional[int] = ..., periods: _Optional[_Iterable[float]] = ..., last_step: _Optional[int] = ..., day_first: bool = ..., clock: _Optional[str] = ..., calendars: _Optional[_Iterable[_Union[Calendar, _Mapping]]] = ...) -> None: ...

class Calendar(_message.Message):
    __slots__ = ("open_steps", "series")
    OPEN_STEPS_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    open_steps: str
    series: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, open_steps: _Optional[str] = ..., series: _Optional[_Iterable[str]] = ...) -> None: ...

class TensorInfo(_message.Message):
    __slots__ = ("name", "datatype", "shape", "any_shape")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATATYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    ANY_SHAPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    datatype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    any_shape: bool
    def __init__(self, name: _Optional[str] = ..., datatype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., any_shape: bool = ...) -> None: ...

class ImageFormat(_message.Message):
    __slots__ = ("channels", "height", "width", "black", "white", "drawing", "deep_files")
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    BLACK_FIELD_NUMBER: _ClassVar[int]
    WHITE_FIELD_NUMBER: _ClassVar[int]
    DRAWING_FIELD_NUMBER: _ClassVar[int]
    DEEP_FILES_FIELD_NUMBER: _ClassVar[int]
    channels: int
    height: int
    width: int
    black: float
    white: float
    drawing: Drawing
    deep_files: bool
    def __init__(self, channels: _Optional[int] = ..., height: _Optional[int] = ..., width: _Optional[int] = ..., black: _Optional[float] = ..., white: _Optional[float] = ..., drawing: _Optional[_Union[Drawing, _Mapping]] = ..., deep_files: bool = ...) -> None: ...

class Drawing(_message.Message):
    __slots__ = ("background", "extent", "full_contrast")
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    EXTENT_FIELD_NUMBER: _ClassVar[int]
    FULL_CONTRAST_FIELD_NUMBER: _ClassVar[int]
    background: float
    extent: float
    full_contrast: bool
    def __init__(self, background: _Optional[float] = ..., extent: _Optional[float] = ..., full_contrast: bool = ...) -> None: ...

class ModelDetails(_message.Message):
    __slots__ = ("layers", "filters", "mistakes")
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    FILTERS_FIELD_NUMBER: _ClassVar[int]
    MISTAKES_FIELD_NUMBER: _ClassVar[int]
    layers: _containers.RepeatedCompositeFieldContainer[GraphLayer]
    filters: _containers.RepeatedScalarFieldContainer[bytes]
    mistakes: _containers.RepeatedCompositeFieldContainer[Mistake]
    def __init__(self, layers: _Optional[_Iterable[_Union[GraphLayer, _Mapping]]] = ..., filters: _Optional[_Iterable[bytes]] = ..., mistakes: _Optional[_Iterable[_Union[Mistake, _Mapping]]] = ...) -> None: ...

class GraphLayer(_message.Message):
    __slots__ = ("operator", "shape", "parameters")
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    operator: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    parameters: int
    def __init__(self, operator: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., parameters: _Optional[int] = ...) -> None: ...

class Mistake(_message.Message):
    __slots__ = ("png", "label", "predicted", "probability")
    PNG_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    PREDICTED_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    png: bytes
    label: str
    predicted: str
    probability: float
    def __init__(self, png: _Optional[bytes] = ..., label: _Optional[str] = ..., predicted: _Optional[str] = ..., probability: _Optional[float] = ...) -> None: ...

class ModelUsage(_message.Message):
    __slots__ = ("bounds_s", "requests")
    BOUNDS_S_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    bounds_s: _containers.RepeatedScalarFieldContainer[float]
    requests: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, bounds_s: _Optional[_Iterable[float]] = ..., requests: _Optional[_Iterable[int]] = ...) -> None: ...

class GetModelRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "name")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    name: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("versions", "next_page_token")
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    versions: _containers.RepeatedCompositeFieldContainer[ModelVersion]
    next_page_token: str
    def __init__(self, versions: _Optional[_Iterable[_Union[ModelVersion, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ImportModelRequest(_message.Message):
    __slots__ = ("name", "data", "promote", "classes", "sha256", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    PROMOTE_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: bytes
    promote: bool
    classes: _containers.RepeatedScalarFieldContainer[str]
    sha256: str
    request_id: str
    def __init__(self, name: _Optional[str] = ..., data: _Optional[bytes] = ..., promote: bool = ..., classes: _Optional[_Iterable[str]] = ..., sha256: _Optional[str] = ..., request_id: _Optional[str] = ...) -> None: ...

class DownloadModelRequest(_message.Message):
    __slots__ = ("model", "file")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    model: str
    file: str
    def __init__(self, model: _Optional[str] = ..., file: _Optional[str] = ...) -> None: ...

class FileChunk(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class SetAliasRequest(_message.Message):
    __slots__ = ("name", "alias", "targets")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ALIAS_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    name: str
    alias: str
    targets: _containers.RepeatedCompositeFieldContainer[AliasTarget]
    def __init__(self, name: _Optional[str] = ..., alias: _Optional[str] = ..., targets: _Optional[_Iterable[_Union[AliasTarget, _Mapping]]] = ...) -> None: ...

class SetAliasResponse(_message.Message):
    __slots__ = ("warnings",)
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    warnings: _containers.RepeatedCompositeFieldContainer[_warnings_pb2.ResultWarning]
    def __init__(self, warnings: _Optional[_Iterable[_Union[_warnings_pb2.ResultWarning, _Mapping]]] = ...) -> None: ...

class AliasTarget(_message.Message):
    __slots__ = ("version", "weight")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    version: int
    weight: float
    def __init__(self, version: _Optional[int] = ..., weight: _Optional[float] = ...) -> None: ...

class RollBackRequest(_message.Message):
    __slots__ = ("name", "alias")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ALIAS_FIELD_NUMBER: _ClassVar[int]
    name: str
    alias: str
    def __init__(self, name: _Optional[str] = ..., alias: _Optional[str] = ...) -> None: ...

class RollBackResponse(_message.Message):
    __slots__ = ("targets",)
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    targets: _containers.RepeatedCompositeFieldContainer[AliasTarget]
    def __init__(self, targets: _Optional[_Iterable[_Union[AliasTarget, _Mapping]]] = ...) -> None: ...

class DeleteModelRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...
