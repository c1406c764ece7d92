"""Decides from a graph whether the shapes of its inputs fix the time that a run takes.

If they do, one run predicts the next. They do if every operator is known to cost what its operands' shapes say, and no
value of an input reaches an operand that sets a shape or an amount of work. Anything unknown counts as varying.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

# No operand's values change the cost of these, or the shapes of their outputs.
_ANY_OPERAND = """
    Abs Acos Acosh Add And ArgMax ArgMin ArrayFeatureExtractor Asin Asinh Atan Atanh AveragePool BatchNormalization
    Binarizer BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Concat Constant Conv
    ConvInteger ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div Dropout DynamicQuantizeLinear Einsum Elu
    Equal Erf Exp Flatten Floor Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater
    GreaterOrEqual GroupNormalization HardSigmoid HardSwish Hardmax Identity Imputer InstanceNormalization IsInf IsNaN
    LRN LabelEncoder LayerNormalization LeakyRelu Less LessOrEqual LinearClassifier LinearRegressor Log LogSoftmax
    LpNormalization LpPool MatMul MatMulInteger Max MaxPool Mean Min Mish Mod Mul Neg Normalizer Not OneHotEncoder Or
    PRelu Pow QLinearConv QLinearMatMul QuantizeLinear RMSNormalization Reciprocal Relu Round SVMClassifier SVMRegressor
    Scaler ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Softmax Softplus Softsign SpaceToDepth
    Sqrt Sub Sum Tan Tanh ThresholdedRelu Transpose TreeEnsembleClassifier TreeEnsembleRegressor Trilu Where Xor
"""
# The operands after the first are sizes, axes or counts.
_FIRST_OPERAND = """
    Expand Pad ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Reshape Resize Slice Split Squeeze Tile TopK Unsqueeze Upsample
"""
# For each known operator, the operands whose values set its cost or the shape of an output.
_SIZE_OPERANDS = {
    **dict.fromkeys(_ANY_OPERAND.split(), slice(0)),
    **dict.fromkeys(_FIRST_OPERAND.split(), slice(1, None)),
    **dict.fromkeys(["ConstantOfShape", "Range"], slice(None)),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], slice(4, 5)),  # The sequences' lengths.
    "OneHot": slice(1, 2),  # The depth.
}
_STANDARD_DOMAINS = (b"", b"ai.onnx", b"ai.onnx.ml")
# The parts of onnx.proto that are read here: each field's name, number and message type. Other fields are bytes. The
# onnx package has the whole schema, but is too slow and large to import in a serving process.
_SCHEMA = {
    "Model": [("graph", 7, "Graph"), ("functions", 25, "")],
    "Graph": [("node", 1, "Node"), ("initializer", 5, "Tensor")],
    "Node": [("input", 1, ""), ("output", 2, ""), ("op_type", 4, ""), ("domain", 7, "")],
    "Tensor": [("name", 8, "")],
}
_REPEATED_FIELDS = ("functions", "node", "initializer", "input", "output")


def cost_varies(graph: bytes) -> bool:
    """Whether the time of a run may depend on the values of the numeric inputs, and not only on their shapes."""
    try:
        model = _model_class().FromString(graph)
    except DecodeError:
        return True
    if model.functions:
        return True
    # The values that follow from the weights and the inputs' shapes. An operand that is left out has an empty name.
    fixed = {b"", *(tensor.name for tensor in model.graph.initializer)}
    for node in model.graph.node:
        operator = node.op_type.decode(errors="replace")
        if node.domain not in _STANDARD_DOMAINS or operator not in _SIZE_OPERANDS:
            return True
        if not fixed.issuperset(node.input[_SIZE_OPERANDS[operator]]):
            return True
        gives_a_shape = operator in ("Shape", "Size")
        may_be_random = operator == "Dropout"
        if gives_a_shape or (fixed.issuperset(node.input) and not may_be_random):
            fixed.update(node.output)
    return False


@cache
def _model_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="onnx_outline.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, number, type_name in fields:
            message.field.add(
                name=name,
                number=number,
                label=field.LABEL_REPEATED if name in _REPEATED_FIELDS else field.LABEL_OPTIONAL,
                type=field.TYPE_MESSAGE if type_name else field.TYPE_BYTES,
                type_name=type_name or None,
            )
    pool = DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))
