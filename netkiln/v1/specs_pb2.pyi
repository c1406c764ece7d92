from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TrainingSpec(_message.Message):
    __slots__ = ("task", "network", "epochs", "batch_size", "learning_rate", "weight_decay", "label_smoothing", "validation_fraction", "augmentation", "image_shape", "seed", "device", "precision", "target", "inputs", "time_column", "series_column", "horizon", "window", "tokens", "vocabulary_size", "clip_norm", "patience")
    TASK_FIELD_NUMBER: _ClassVar[int]
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
    LABEL_SMOOTHING_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FRACTION_FIELD_NUMBER: _ClassVar[int]
    AUGMENTATION_FIELD_NUMBER: _ClassVar[int]
    IMAGE_SHAPE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    TIME_COLUMN_FIELD_NUMBER: _ClassVar[int]
    SERIES_COLUMN_FIELD_NUMBER: _ClassVar[int]
    HORIZON_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    VOCABULARY_SIZE_FIELD_NUMBER: _ClassVar[int]
    CLIP_NORM_FIELD_NUMBER: _ClassVar[int]
    PATIENCE_FIELD_NUMBER: _ClassVar[int]
    task: str
    network: Network
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    label_smoothing: float
    validation_fraction: float
    augmentation: Augmentation
    image_shape: str
    seed: int
    device: str
    precision: str
    target: _containers.RepeatedScalarFieldContainer[str]
    inputs: _containers.RepeatedScalarFieldContainer[str]
    time_column: _containers.RepeatedScalarFieldContainer[str]
    series_column: str
    horizon: int
    window: int
    tokens: str
    vocabulary_size: int
    clip_norm: float
    patience: int
    def __init__(self, task: _Optional[str] = ..., network: _Optional[_Union[Network, _Mapping]] = ..., epochs: _Optional[int] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., weight_decay: _Optional[float] = ..., label_smoothing: _Optional[float] = ..., validation_fraction: _Optional[float] = ..., augmentation: _Optional[_Union[Augmentation, _Mapping]] = ..., image_shape: _Optional[str] = ..., seed: _Optional[int] = ..., device: _Optional[str] = ..., precision: _Optional[str] = ..., target: _Optional[_Iterable[str]] = ..., inputs: _Optional[_Iterable[str]] = ..., time_column: _Optional[_Iterable[str]] = ..., series_column: _Optional[str] = ..., horizon: _Optional[int] = ..., window: _Optional[int] = ..., tokens: _Optional[str] = ..., vocabulary_size: _Optional[int] = ..., clip_norm: _Optional[float] = ..., patience: _Optional[int] = ...) -> None: ...

class Network(_message.Message):
    __slots__ = ("mlp", "cnn", "rnn", "gru", "lstm")
    MLP_FIELD_NUMBER: _ClassVar[int]
    CNN_FIELD_NUMBER: _ClassVar[int]
    RNN_FIELD_NUMBER: _ClassVar[int]
    GRU_FIELD_NUMBER: _ClassVar[int]
    LSTM_FIELD_NUMBER: _ClassVar[int]
    mlp: Mlp
    cnn: Cnn
    rnn: Rnn
    gru: Rnn
    lstm: Rnn
    def __init__(self, mlp: _Optional[_Union[Mlp, _Mapping]] = ..., cnn: _Optional[_Union[Cnn, _Mapping]] = ..., rnn: _Optional[_Union[Rnn, _Mapping]] = ..., gru: _Optional[_Union[Rnn, _Mapping]] = ..., lstm: _Optional[_Union[Rnn, _Mapping]] = ...) -> None: ...

class Mlp(_message.Message):
    __slots__ = ("hidden", "dropout")
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    hidden: Sizes
    dropout: float
    def __init__(self, hidden: _Optional[_Union[Sizes, _Mapping]] = ..., dropout: _Optional[float] = ...) -> None: ...

class Cnn(_message.Message):
    __slots__ = ("channels", "depth", "dropout")
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    channels: Sizes
    depth: int
    dropout: float
    def __init__(self, channels: _Optional[_Union[Sizes, _Mapping]] = ..., depth: _Optional[int] = ..., dropout: _Optional[float] = ...) -> None: ...

class Rnn(_message.Message):
    __slots__ = ("hidden", "layers", "embedding", "dropout", "bidirectional")
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    BIDIRECTIONAL_FIELD_NUMBER: _ClassVar[int]
    hidden: int
    layers: int
    embedding: int
    dropout: float
    bidirectional: bool
    def __init__(self, hidden: _Optional[int] = ..., layers: _Optional[int] = ..., embedding: _Optional[int] = ..., dropout: _Optional[float] = ..., bidirectional: bool = ...) -> None: ...

class Sizes(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, values: _Optional[_Iterable[int]] = ...) -> None: ...

class Augmentation(_message.Message):
    __slots__ = ("rotate_degrees", "scale", "shift", "flip")
    ROTATE_DEGREES_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    SHIFT_FIELD_NUMBER: _ClassVar[int]
    FLIP_FIELD_NUMBER: _ClassVar[int]
    rotate_degrees: float
    scale: float
    shift: float
    flip: bool
    def __init__(self, rotate_degrees: _Optional[float] = ..., scale: _Optional[float] = ..., shift: _Optional[float] = ..., flip: bool = ...) -> None: ...
