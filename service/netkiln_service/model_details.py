"""Reads a version's layers and first filters from its graph, and its worst mistakes from the file beside it."""

import math
from contextlib import suppress

import numpy as np

from netkiln.errors import NotFound
from netkiln.protocol.names import ModelRef
from netkiln.protocol.tensors import Array
from netkiln.protocol.version_files import GRAPH_FILE, MISTAKES_FILE
from netkiln.v1.models_pb2 import ModelDetails
from netkiln_core.formats.media.thumbnails import thumbnail
from netkiln_core.store.models import ModelStore

MAX_LAYERS = 500
MAX_FILTERS = 64
# An operator whose name ends like one of these counts as a layer even if it has no weights.
_LAYER_ENDINGS = ("Pool", "Relu", "Tanh", "Sigmoid", "Softplus", "Gelu", "Softmax", "Conv", "Gemm", "MatMul")
# The constants of these operators prepare the inputs or scale the outputs, and are not learnt.
_ARITHMETIC = ("Sub", "Mul", "Div", "Where", "Clip")
# These give weights another name.
_ALIASES = ("Identity", "DequantizeLinear")


def model_details(models: ModelStore, ref: ModelRef) -> ModelDetails:
    import onnx  # Slow to import, and serving does without it.

    graph = onnx.load_from_string(models.read(ref, GRAPH_FILE)).graph
    details = ModelDetails()
    weights_by_name = {tensor.name: tensor for tensor in graph.initializer if math.prod(tensor.dims) > 1}
    for node in graph.node:
        if node.op_type in _ARITHMETIC:
            continue
        weights = [weights_by_name[name] for name in node.input if name in weights_by_name]
        if weights and node.op_type in _ALIASES:
            weights_by_name[node.output[0]] = weights[0]
            continue
        is_2d_convolution = node.op_type == "Conv" and weights and len(weights[0].dims) == 4
        if is_2d_convolution and not details.filters:
            details.filters.extend(_filter_pictures(onnx.numpy_helper.to_array(weights[0])))
        if (weights or node.op_type.endswith(_LAYER_ENDINGS)) and len(details.layers) < MAX_LAYERS:
            shapes = [list(tensor.dims) for tensor in weights]
            largest = max(shapes, key=math.prod, default=[])
            details.layers.add(operator=node.op_type, shape=largest, parameters=sum(map(math.prod, shapes)))
    with suppress(NotFound):
        details.MergeFromString(models.read(ref, MISTAKES_FILE))
    return details


def _filter_pictures(filters: Array) -> list[bytes]:
    """Each on its own scale, with zero as mid-grey."""
    pictures = []
    for weights in np.nan_to_num(filters[:MAX_FILTERS].astype(float)):
        largest = np.abs(weights).max()
        pictures.append(thumbnail(weights, -largest, largest))
    return pictures
