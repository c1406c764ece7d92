"""ONNX operators, grouped by how independence.py proves that one does not mix the rows of a batch."""

from typing import Any


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These cannot mix rows without losing the batch axis or gaining a second one, so the output's shape is proof enough.
PROVEN_BY_SHAPE = _names("""
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast
    Ceil Celu Concat Cos Cosh Div Elu Equal Erf Exp Floor Gelu Gemm Greater GreaterOrEqual HardSigmoid HardSwish
    Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log MatMul Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal
    Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt StringConcat Sub Sum Tan Tanh ThresholdedRelu
    Transpose Where Xor
""")
# The output's shape is proof for these too, provided that only their first operand has a batch axis.
FIRST_OPERAND_ONLY = _names("""
    CastLike Clip DequantizeLinear Dropout Expand MatMulInteger QLinearMatMul QuantizeLinear ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Split Tile
""")
RESHAPING = _names("Flatten Reshape Squeeze Unsqueeze")
RECURRENT = _names("GRU LSTM RNN")
# These treat the first axis as the batch. Each is given with the number of its outputs that are per row: any further
# outputs are statistics of the whole batch, or indexes into it.
MAX_OUTPUTS_OF_BATCH_FIRST = {
    **dict.fromkeys(
        _names("""
            ArrayFeatureExtractor AveragePool BatchNormalization Binarizer Conv ConvInteger ConvTranspose DepthToSpace
            GlobalAveragePool GlobalMaxPool GroupNormalization Imputer InstanceNormalization LRN LabelEncoder
            LinearRegressor LpPool MaxPool OneHotEncoder QLinearConv Resize SVMRegressor SpaceToDepth
            TreeEnsembleRegressor Upsample
        """),
        1,
    ),
    **dict.fromkeys(_names("LinearClassifier SVMClassifier TreeEnsembleClassifier"), 2),
}
# These work along their `axis` attribute, and some along all later axes too. Each is given with that attribute's
# default, or with both defaults where opsets differ.
DEFAULT_AXIS: dict[str, Any] = {
    **dict.fromkeys(_names("Hardmax LogSoftmax Softmax"), (1, -1)),
    **dict.fromkeys(_names("CumSum LayerNormalization LpNormalization Normalizer RMSNormalization Scaler TopK"), -1),
    "Gather": 0,
}
# The names of the operands after the first. Earlier opsets have most of them as attributes with the same names.
OPERAND_NAMES = {
    "CumSum": ["axis"],
    "Dropout": ["ratio", "training_mode"],
    "Pad": ["pads", "value", "axes"],
    "Slice": ["starts", "ends", "axes"],
}
# The index of an operand that only gives the result's shape, and that may therefore depend on the batch size.
SHAPE_OPERAND = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Resize": 3}
# Applied to a shape, these only select or reorder its numbers, without arithmetic. So a result that is the same at
# three batch sizes is the same at all.
REARRANGING = _names("Cast Concat Gather Identity Reshape Shape Slice Split Squeeze Unsqueeze")

_KNOWN = {
    *PROVEN_BY_SHAPE,
    *FIRST_OPERAND_ONLY,
    *RESHAPING,
    *RECURRENT,
    *MAX_OUTPUTS_OF_BATCH_FIRST,
    *DEFAULT_AXIS,
    *OPERAND_NAMES,
    *SHAPE_OPERAND,
    *REARRANGING,
    "Constant",
    "Range",
}


def is_known(node: Any) -> bool:
    return node.domain in ("", "ai.onnx", "ai.onnx.ml") and node.op_type in _KNOWN
