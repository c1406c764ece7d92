"""Reads a version's layers and first filters from its graph, and its worst mistakes from the file beside it."""

import math
from contextlib import suppress

import numpy as np

from netkiln.errors import NotFound
from netkiln.protocol.names import ModelRef
from netkiln.protocol.version_files import GRAPH_FILE, MISTAKES_FILE
from netkiln.v1.models_pb2 import ModelDetails
from netkiln_core.formats.media.thumbnails import thumbnail
from netkiln_core.store.models import ModelStore

MAX_LAYERS, MAX_FILTERS = 500, 64
# How the names end of operators that count as layers without having weights.
_WEIGHTLESS = ("Pool", "Relu", "Tanh", "Sigmoid", "Softplus", "Gelu", "Softmax", "Conv", "Gemm", "MatMul")
# Their constants prepare the inputs or scale the outputs.
_ARITHMETIC = ("Sub", "Mul", "Div", "Where", "Clip")


def model_details(models: ModelStore, ref: ModelRef) -> ModelDetails:
    import onnx  # Slow to import, and serving does without it.

    graph, details = onnx.load_from_string(models.read(ref, GRAPH_FILE)).graph, ModelDetails()
    weights = {tensor.name: tensor for tensor in graph.initializer if math.prod(tensor.dims) > 1}
    for node in graph.node:
        own = [weights[name] for name in node.input if name in weights and node.op_type not in _ARITHMETIC]
        if own and node.op_type in ("Identity", "DequantizeLinear"):  # The same weights under another name.
            weights[node.output[0]] = own[0]
            continue
        if own and node.op_type == "Conv" and len(own[0].dims) == 4 and not details.filters:
            for one in np.nan_to_num(onnx.numpy_helper.to_array(own[0])[:MAX_FILTERS].astype(float)):
                details.filters.append(thumbnail(one, -np.abs(one).max(), np.abs(one).max()))
        if (own or node.op_type.endswith(_WEIGHTLESS)) and len(details.layers) < MAX_LAYERS:
            shapes = [list(tensor.dims) for tensor in own]
            largest = max(shapes, key=math.prod, default=[])
            details.layers.add(operator=node.op_type, shape=largest, parameters=sum(map(math.prod, shapes)))
    with suppress(NotFound):
        details.MergeFromString(models.read(ref, MISTAKES_FILE))
    return details
