from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TrainingSpec(_message.Message):
    __slots__ = ("task", "network", "epochs", "batch_size", "learning_rate", "weight_decay", "label_smoothing", "validation_fraction", "augmentation", "image_shape", "seed", "device", "precision", "target", "inputs", "time_column", "series_column", "horizon", "window", "tokens", "vocabulary_size", "clip_norm", "patience", "preset", "ensemble", "start_from", "effort", "optimiser", "momentum", "schedule", "loss", "class_weights", "initialisation", "initial_range", "standardise", "roles", "devices", "step", "layout", "threads")
    class RolesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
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
    PRESET_FIELD_NUMBER: _ClassVar[int]
    ENSEMBLE_FIELD_NUMBER: _ClassVar[int]
    START_FROM_FIELD_NUMBER: _ClassVar[int]
    EFFORT_FIELD_NUMBER: _ClassVar[int]
    OPTIMISER_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    CLASS_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    INITIALISATION_FIELD_NUMBER: _ClassVar[int]
    INITIAL_RANGE_FIELD_NUMBER: _ClassVar[int]
    STANDARDISE_FIELD_NUMBER: _ClassVar[int]
    ROLES_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    THREADS_FIELD_NUMBER: _ClassVar[int]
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
    preset: str
    ensemble: Ensemble
    start_from: str
    effort: float
    optimiser: str
    momentum: float
    schedule: str
    loss: str
    class_weights: ClassWeights
    initialisation: str
    initial_range: float
    standardise: bool
    roles: _containers.ScalarMap[str, str]
    devices: int
    step: str
    layout: str
    threads: int
    def __init__(self, task: _Optional[str] = ..., network: _Optional[_Union[Network, _Mapping]] = ..., epochs: _Optional[int] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., weight_decay: _Optional[float] = ..., label_smoothing: _Optional[float] = ..., validation_fraction: _Optional[float] = ..., augmentation: _Optional[_Union[Augmentation, _Mapping]] = ..., image_shape: _Optional[str] = ..., seed: _Optional[int] = ..., device: _Optional[str] = ..., precision: _Optional[str] = ..., target: _Optional[_Iterable[str]] = ..., inputs: _Optional[_Iterable[str]] = ..., time_column: _Optional[_Iterable[str]] = ..., series_column: _Optional[str] = ..., horizon: _Optional[int] = ..., window: _Optional[int] = ..., tokens: _Optional[str] = ..., vocabulary_size: _Optional[int] = ..., clip_norm: _Optional[float] = ..., patience: _Optional[int] = ..., preset: _Optional[str] = ..., ensemble: _Optional[_Union[Ensemble, _Mapping]] = ..., start_from: _Optional[str] = ..., effort: _Optional[float] = ..., optimiser: _Optional[str] = ..., momentum: _Optional[float] = ..., schedule: _Optional[str] = ..., loss: _Optional[str] = ..., class_weights: _Optional[_Union[ClassWeights, _Mapping]] = ..., initialisation: _Optional[str] = ..., initial_range: _Optional[float] = ..., standardise: bool = ..., roles: _Optional[_Mapping[str, str]] = ..., devices: _Optional[int] = ..., step: _Optional[str] = ..., layout: _Optional[str] = ..., threads: _Optional[int] = ...) -> None: ...

class Network(_message.Message):
    __slots__ = ("mlp", "cnn", "rnn", "gru", "lstm", "perceptron", "factors", "auto")
    MLP_FIELD_NUMBER: _ClassVar[int]
    CNN_FIELD_NUMBER: _ClassVar[int]
    RNN_FIELD_NUMBER: _ClassVar[int]
    GRU_FIELD_NUMBER: _ClassVar[int]
    LSTM_FIELD_NUMBER: _ClassVar[int]
    PERCEPTRON_FIELD_NUMBER: _ClassVar[int]
    FACTORS_FIELD_NUMBER: _ClassVar[int]
    AUTO_FIELD_NUMBER: _ClassVar[int]
    mlp: Mlp
    cnn: Cnn
    rnn: Rnn
    gru: Rnn
    lstm: Rnn
    perceptron: Perceptron
    factors: Factors
    auto: _struct_pb2.Struct
    def __init__(self, mlp: _Optional[_Union[Mlp, _Mapping]] = ..., cnn: _Optional[_Union[Cnn, _Mapping]] = ..., rnn: _Optional[_Union[Rnn, _Mapping]] = ..., gru: _Optional[_Union[Rnn, _Mapping]] = ..., lstm: _Optional[_Union[Rnn, _Mapping]] = ..., perceptron: _Optional[_Union[Perceptron, _Mapping]] = ..., factors: _Optional[_Union[Factors, _Mapping]] = ..., auto: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ...) -> None: ...

class Mlp(_message.Message):
    __slots__ = ("hidden", "dropout", "activation", "bins")
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    BINS_FIELD_NUMBER: _ClassVar[int]
    hidden: Sizes
    dropout: float
    activation: str
    bins: int
    def __init__(self, hidden: _Optional[_Union[Sizes, _Mapping]] = ..., dropout: _Optional[float] = ..., activation: _Optional[str] = ..., bins: _Optional[int] = ...) -> None: ...

class Perceptron(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Factors(_message.Message):
    __slots__ = ("size", "penalty", "bias_penalty")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    PENALTY_FIELD_NUMBER: _ClassVar[int]
    BIAS_PENALTY_FIELD_NUMBER: _ClassVar[int]
    size: int
    penalty: float
    bias_penalty: float
    def __init__(self, size: _Optional[int] = ..., penalty: _Optional[float] = ..., bias_penalty: _Optional[float] = ...) -> None: ...

class Cnn(_message.Message):
    __slots__ = ("channels", "depth", "dropout", "layers", "activation")
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    DEPTH_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    channels: Sizes
    depth: int
    dropout: float
    layers: Layers
    activation: str
    def __init__(self, channels: _Optional[_Union[Sizes, _Mapping]] = ..., depth: _Optional[int] = ..., dropout: _Optional[float] = ..., layers: _Optional[_Union[Layers, _Mapping]] = ..., activation: _Optional[str] = ...) -> None: ...

class Layers(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedCompositeFieldContainer[Layer]
    def __init__(self, values: _Optional[_Iterable[_Union[Layer, _Mapping]]] = ...) -> None: ...

class Layer(_message.Message):
    __slots__ = ("type", "size", "kernel", "stride", "padding", "rate", "unit_biases")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    RATE_FIELD_NUMBER: _ClassVar[int]
    UNIT_BIASES_FIELD_NUMBER: _ClassVar[int]
    type: str
    size: int
    kernel: int
    stride: int
    padding: int
    rate: float
    unit_biases: bool
    def __init__(self, type: _Optional[str] = ..., size: _Optional[int] = ..., kernel: _Optional[int] = ..., stride: _Optional[int] = ..., padding: _Optional[int] = ..., rate: _Optional[float] = ..., unit_biases: bool = ...) -> None: ...

class Rnn(_message.Message):
    __slots__ = ("hidden", "layers", "embedding", "dropout", "bidirectional", "naive_bayes")
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    BIDIRECTIONAL_FIELD_NUMBER: _ClassVar[int]
    NAIVE_BAYES_FIELD_NUMBER: _ClassVar[int]
    hidden: int
    layers: int
    embedding: int
    dropout: float
    bidirectional: bool
    naive_bayes: bool
    def __init__(self, hidden: _Optional[int] = ..., layers: _Optional[int] = ..., embedding: _Optional[int] = ..., dropout: _Optional[float] = ..., bidirectional: bool = ..., naive_bayes: bool = ...) -> None: ...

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

class Ensemble(_message.Message):
    __slots__ = ("size", "method")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    size: int
    method: str
    def __init__(self, size: _Optional[int] = ..., method: _Optional[str] = ...) -> None: ...

class ClassWeights(_message.Message):
    __slots__ = ("balanced", "labels")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    BALANCED_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    balanced: bool
    labels: _containers.ScalarMap[str, float]
    def __init__(self, balanced: bool = ..., labels: _Optional[_Mapping[str, float]] = ...) -> None: ...
