from google.protobuf import empty_pb2 as _empty_pb2
from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from netkiln.v1 import models_pb2 as _models_pb2
from netkiln.v1 import predictions_pb2 as _predictions_pb2
from netkiln.v1 import specs_pb2 as _specs_pb2
from netkiln.v1 import warnings_pb2 as _warnings_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Job(_message.Message):
    __slots__ = ("id", "state", "training", "evaluation", "quantisation", "batch", "sweep", "resolved_spec", "progress", "result", "error", "attempts", "create_time", "start_time", "end_time", "parent", "waiting_because")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[Job.State]
        QUEUED: _ClassVar[Job.State]
        RUNNING: _ClassVar[Job.State]
        SUCCEEDED: _ClassVar[Job.State]
        FAILED: _ClassVar[Job.State]
        CANCELLED: _ClassVar[Job.State]
    STATE_UNSPECIFIED: Job.State
    QUEUED: Job.State
    RUNNING: Job.State
    SUCCEEDED: Job.State
    FAILED: Job.State
    CANCELLED: Job.State
    ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_FIELD_NUMBER: _ClassVar[int]
    QUANTISATION_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    SWEEP_FIELD_NUMBER: _ClassVar[int]
    RESOLVED_SPEC_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    END_TIME_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    WAITING_BECAUSE_FIELD_NUMBER: _ClassVar[int]
    id: str
    state: Job.State
    training: Training
    evaluation: Evaluation
    quantisation: Quantisation
    batch: BatchPrediction
    sweep: Sweep
    resolved_spec: _specs_pb2.TrainingSpec
    progress: Progress
    result: JobResult
    error: JobError
    attempts: int
    create_time: _timestamp_pb2.Timestamp
    start_time: _timestamp_pb2.Timestamp
    end_time: _timestamp_pb2.Timestamp
    parent: str
    waiting_because: str
    def __init__(self, id: _Optional[str] = ..., state: _Optional[_Union[Job.State, str]] = ..., training: _Optional[_Union[Training, _Mapping]] = ..., evaluation: _Optional[_Union[Evaluation, _Mapping]] = ..., quantisation: _Optional[_Union[Quantisation, _Mapping]] = ..., batch: _Optional[_Union[BatchPrediction, _Mapping]] = ..., sweep: _Optional[_Union[Sweep, _Mapping]] = ..., resolved_spec: _Optional[_Union[_specs_pb2.TrainingSpec, _Mapping]] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., result: _Optional[_Union[JobResult, _Mapping]] = ..., error: _Optional[_Union[JobError, _Mapping]] = ..., attempts: _Optional[int] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., end_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., parent: _Optional[str] = ..., waiting_because: _Optional[str] = ...) -> None: ...

class Training(_message.Message):
    __slots__ = ("name", "dataset", "labels", "split", "spec", "promote")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    PROMOTE_FIELD_NUMBER: _ClassVar[int]
    name: str
    dataset: str
    labels: str
    split: str
    spec: _specs_pb2.TrainingSpec
    promote: bool
    def __init__(self, name: _Optional[str] = ..., dataset: _Optional[str] = ..., labels: _Optional[str] = ..., split: _Optional[str] = ..., spec: _Optional[_Union[_specs_pb2.TrainingSpec, _Mapping]] = ..., promote: bool = ...) -> None: ...

class Sweep(_message.Message):
    __slots__ = ("training", "axes", "trials", "restarts", "no_pruning", "numbers", "share")
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    TRIALS_FIELD_NUMBER: _ClassVar[int]
    RESTARTS_FIELD_NUMBER: _ClassVar[int]
    NO_PRUNING_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    training: Training
    axes: _containers.RepeatedCompositeFieldContainer[Axis]
    trials: int
    restarts: int
    no_pruning: bool
    numbers: _containers.RepeatedScalarFieldContainer[int]
    share: float
    def __init__(self, training: _Optional[_Union[Training, _Mapping]] = ..., axes: _Optional[_Iterable[_Union[Axis, _Mapping]]] = ..., trials: _Optional[int] = ..., restarts: _Optional[int] = ..., no_pruning: bool = ..., numbers: _Optional[_Iterable[int]] = ..., share: _Optional[float] = ...) -> None: ...

class Axis(_message.Message):
    __slots__ = ("key", "values", "low", "high", "whole")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    key: str
    values: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Value]
    low: float
    high: float
    whole: bool
    def __init__(self, key: _Optional[str] = ..., values: _Optional[_Iterable[_Union[_struct_pb2.Value, _Mapping]]] = ..., low: _Optional[float] = ..., high: _Optional[float] = ..., whole: bool = ...) -> None: ...

class Trial(_message.Message):
    __slots__ = ("number", "settings", "metrics", "epochs", "share", "error", "job")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SHARE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    number: int
    settings: _struct_pb2.Struct
    metrics: _containers.ScalarMap[str, float]
    epochs: int
    share: float
    error: str
    job: str
    def __init__(self, number: _Optional[int] = ..., settings: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., metrics: _Optional[_Mapping[str, float]] = ..., epochs: _Optional[int] = ..., share: _Optional[float] = ..., error: _Optional[str] = ..., job: _Optional[str] = ...) -> None: ...

class Evaluation(_message.Message):
    __slots__ = ("model", "dataset", "labels", "split", "beams")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    BEAMS_FIELD_NUMBER: _ClassVar[int]
    model: str
    dataset: str
    labels: str
    split: str
    beams: int
    def __init__(self, model: _Optional[str] = ..., dataset: _Optional[str] = ..., labels: _Optional[str] = ..., split: _Optional[str] = ..., beams: _Optional[int] = ...) -> None: ...

class Quantisation(_message.Message):
    __slots__ = ("model", "dataset", "labels", "split", "promote")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    PROMOTE_FIELD_NUMBER: _ClassVar[int]
    model: str
    dataset: str
    labels: str
    split: str
    promote: bool
    def __init__(self, model: _Optional[str] = ..., dataset: _Optional[str] = ..., labels: _Optional[str] = ..., split: _Optional[str] = ..., promote: bool = ...) -> None: ...

class BatchPrediction(_message.Message):
    __slots__ = ("model", "dataset", "uri", "output", "format", "keep", "overwrite", "max_bad_share", "embedding", "top", "generation", "shard_rows", "plan", "encoding")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DATASET_FIELD_NUMBER: _ClassVar[int]
    URI_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    MAX_BAD_SHARE_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_FIELD_NUMBER: _ClassVar[int]
    TOP_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    SHARD_ROWS_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    model: str
    dataset: str
    uri: str
    output: str
    format: str
    keep: _containers.RepeatedScalarFieldContainer[str]
    overwrite: bool
    max_bad_share: float
    embedding: bool
    top: int
    generation: _predictions_pb2.GenerateRequest
    shard_rows: int
    plan: BatchPlan
    encoding: str
    def __init__(self, model: _Optional[str] = ..., dataset: _Optional[str] = ..., uri: _Optional[str] = ..., output: _Optional[str] = ..., format: _Optional[str] = ..., keep: _Optional[_Iterable[str]] = ..., overwrite: bool = ..., max_bad_share: _Optional[float] = ..., embedding: bool = ..., top: _Optional[int] = ..., generation: _Optional[_Union[_predictions_pb2.GenerateRequest, _Mapping]] = ..., shard_rows: _Optional[int] = ..., plan: _Optional[_Union[BatchPlan, _Mapping]] = ..., encoding: _Optional[str] = ...) -> None: ...

class BatchPlan(_message.Message):
    __slots__ = ("roots", "fingerprint", "pieces")
    ROOTS_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    roots: _containers.RepeatedScalarFieldContainer[str]
    fingerprint: str
    pieces: _containers.RepeatedCompositeFieldContainer[Piece]
    def __init__(self, roots: _Optional[_Iterable[str]] = ..., fingerprint: _Optional[str] = ..., pieces: _Optional[_Iterable[_Union[Piece, _Mapping]]] = ...) -> None: ...

class Piece(_message.Message):
    __slots__ = ("place", "name", "stamp", "start", "stop", "encoding", "readings", "warnings")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STAMP_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    READINGS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    place: str
    name: str
    stamp: str
    start: int
    stop: int
    encoding: str
    readings: _containers.RepeatedCompositeFieldContainer[_models_pb2.ColumnReading]
    warnings: _containers.RepeatedCompositeFieldContainer[_warnings_pb2.ResultWarning]
    def __init__(self, place: _Optional[str] = ..., name: _Optional[str] = ..., stamp: _Optional[str] = ..., start: _Optional[int] = ..., stop: _Optional[int] = ..., encoding: _Optional[str] = ..., readings: _Optional[_Iterable[_Union[_models_pb2.ColumnReading, _Mapping]]] = ..., warnings: _Optional[_Iterable[_Union[_warnings_pb2.ResultWarning, _Mapping]]] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("epoch", "epochs", "fraction", "loss", "metrics", "samples_per_s", "remaining_s")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    FRACTION_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_PER_S_FIELD_NUMBER: _ClassVar[int]
    REMAINING_S_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    epochs: int
    fraction: float
    loss: float
    metrics: _containers.ScalarMap[str, float]
    samples_per_s: float
    remaining_s: float
    def __init__(self, epoch: _Optional[int] = ..., epochs: _Optional[int] = ..., fraction: _Optional[float] = ..., loss: _Optional[float] = ..., metrics: _Optional[_Mapping[str, float]] = ..., samples_per_s: _Optional[float] = ..., remaining_s: _Optional[float] = ...) -> None: ...

class JobResult(_message.Message):
    __slots__ = ("model", "version", "promoted", "rows", "metrics", "unknown_labels", "per_class", "bad_rows", "first_error", "output", "trials", "warnings")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class UnknownLabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PROMOTED_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_LABELS_FIELD_NUMBER: _ClassVar[int]
    PER_CLASS_FIELD_NUMBER: _ClassVar[int]
    BAD_ROWS_FIELD_NUMBER: _ClassVar[int]
    FIRST_ERROR_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    TRIALS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: int
    promoted: bool
    rows: int
    metrics: _containers.ScalarMap[str, float]
    unknown_labels: _containers.ScalarMap[str, int]
    per_class: _containers.RepeatedCompositeFieldContainer[_models_pb2.ClassFigures]
    bad_rows: int
    first_error: str
    output: str
    trials: _containers.RepeatedCompositeFieldContainer[Trial]
    warnings: _containers.RepeatedCompositeFieldContainer[_warnings_pb2.ResultWarning]
    def __init__(self, model: _Optional[str] = ..., version: _Optional[int] = ..., promoted: bool = ..., rows: _Optional[int] = ..., metrics: _Optional[_Mapping[str, float]] = ..., unknown_labels: _Optional[_Mapping[str, int]] = ..., per_class: _Optional[_Iterable[_Union[_models_pb2.ClassFigures, _Mapping]]] = ..., bad_rows: _Optional[int] = ..., first_error: _Optional[str] = ..., output: _Optional[str] = ..., trials: _Optional[_Iterable[_Union[Trial, _Mapping]]] = ..., warnings: _Optional[_Iterable[_Union[_warnings_pb2.ResultWarning, _Mapping]]] = ...) -> None: ...

class JobError(_message.Message):
    __slots__ = ("reason", "message")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    reason: str
    message: str
    def __init__(self, reason: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class JobEvent(_message.Message):
    __slots__ = ("sequence", "time", "state", "message", "progress", "warning")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    time: _timestamp_pb2.Timestamp
    state: Job.State
    message: str
    progress: Progress
    warning: _warnings_pb2.ResultWarning
    def __init__(self, sequence: _Optional[int] = ..., time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., state: _Optional[_Union[Job.State, str]] = ..., message: _Optional[str] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., warning: _Optional[_Union[_warnings_pb2.ResultWarning, _Mapping]] = ...) -> None: ...

class CreateJobRequest(_message.Message):
    __slots__ = ("request_id", "training", "evaluation", "quantisation", "batch", "sweep")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_FIELD_NUMBER: _ClassVar[int]
    QUANTISATION_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    SWEEP_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    training: Training
    evaluation: Evaluation
    quantisation: Quantisation
    batch: BatchPrediction
    sweep: Sweep
    def __init__(self, request_id: _Optional[str] = ..., training: _Optional[_Union[Training, _Mapping]] = ..., evaluation: _Optional[_Union[Evaluation, _Mapping]] = ..., quantisation: _Optional[_Union[Quantisation, _Mapping]] = ..., batch: _Optional[_Union[BatchPrediction, _Mapping]] = ..., sweep: _Optional[_Union[Sweep, _Mapping]] = ...) -> None: ...

class GetJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "state", "parent")
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    state: Job.State
    parent: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., state: _Optional[_Union[Job.State, str]] = ..., parent: _Optional[str] = ...) -> None: ...

class ListJobsResponse(_message.Message):
    __slots__ = ("jobs", "next_page_token")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    next_page_token: str
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class WatchJobRequest(_message.Message):
    __slots__ = ("id", "after_sequence", "past_only")
    ID_FIELD_NUMBER: _ClassVar[int]
    AFTER_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    PAST_ONLY_FIELD_NUMBER: _ClassVar[int]
    id: str
    after_sequence: int
    past_only: bool
    def __init__(self, id: _Optional[str] = ..., after_sequence: _Optional[int] = ..., past_only: bool = ...) -> None: ...

class CancelJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class ResumeJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class DeleteJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class DownloadResultRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...
