"""ONNX operators, grouped by what it takes to show that one keeps rows apart."""

from typing import Any


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These cannot mix rows without losing the batch axis, or gaining a second one.
PROVEN_BY_SHAPE = _names("""
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast
    Ceil Celu Concat Cos Cosh Div Elu Equal Erf Exp Floor Gelu Gemm Greater GreaterOrEqual HardSigmoid HardSwish
    Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log MatMul Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal
    Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt StringConcat Sub Sum Tan Tanh ThresholdedRelu
    Transpose Where Xor
""")
# The same, so long as only their first operand holds rows.
FIRST_OPERAND_ONLY = _names("""
    CastLike Clip DequantizeLinear Dropout Expand MatMulInteger QLinearMatMul QuantizeLinear ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Split Tile
""")
RESHAPING = _names("Flatten Reshape Squeeze Unsqueeze")
RECURRENT = _names("GRU LSTM RNN")
# Defined row by row along the first axis. Outputs beyond this many are batch statistics, or indexes into the batch.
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
# These work along their `axis`, and some on all that follow it. Where opsets differ in its default, both are given.
DEFAULT_AXIS: dict[str, Any] = {
    **dict.fromkeys(_names("Hardmax LogSoftmax Softmax"), (1, -1)),
    **dict.fromkeys(_names("CumSum LayerNormalization LpNormalization Normalizer RMSNormalization Scaler TopK"), -1),
    "Gather": 0,
}
# Operands that were attributes in earlier opsets, from the second on.
OPERAND_NAMES = {
    "CumSum": ["axis"],
    "Dropout": ["ratio", "training_mode"],
    "Pad": ["pads", "value", "axes"],
    "Slice": ["starts", "ends", "axes"],
}
# The operand that only gives the result's shape, and so may depend on the batch size.
SHAPE_OPERAND = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1, "Resize": 3}
# On a shape, these only move numbers about. What does not change in three runs is then truly fixed.
REARRANGING = _names("Cast Concat Gather Identity Reshape Shape Slice Split Squeeze Unsqueeze")

_KNOWN = {
    *PROVEN_BY_SHAPE,
    *FIRST_OPERAND_ONLY,
    *RESHAPING,
    *RECURRENT,
    *MAX_OUTPUTS_OF_BATCH_FIRST,
    *DEFAULT_AXIS,
    *OPERAND_NAMES,
}
_KNOWN |= {*SHAPE_OPERAND, *REARRANGING, "Constant", "Range"}


def is_known(node: Any) -> bool:
    return node.domain in ("", "ai.onnx", "ai.onnx.ml") and node.op_type in _KNOWN
