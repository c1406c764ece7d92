"""Tensors on the wire, to and from NumPy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netkiln.errors import InvalidInput
from netkiln.v1.predictions_pb2 import Tensor

Array = NDArray[Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits}") for kind in ("UINT", "INT") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}


def to_tensor(array: Array, name: str = "") -> Tensor:
    dtype = array.dtype.newbyteorder("=")
    if dtype not in DATATYPES:
        raise InvalidInput("BAD_TENSOR", f"An array of {array.dtype} cannot be sent as a tensor. Use numbers.")
    return Tensor(name=name, datatype=DATATYPES[dtype], shape=array.shape, data=np.asarray(array, dtype).tobytes())


def from_tensor(tensor: Tensor) -> Array:
    data = tensor.data
    if not tensor.values:
        return from_bytes(data, tensor.datatype or "FP32", tensor.shape)
    if data:
        raise InvalidInput("BAD_TENSOR", "A tensor has both data and values. Give one of them.")
    return shaped(np.array(tensor.values), tensor.shape)


def from_bytes(data: bytes, datatype: str, shape: Sequence[int]) -> Array:
    if (dtype := DTYPES.get(datatype)) is None:
        raise InvalidInput("BAD_TENSOR", f"There is no datatype {datatype[:40]!r}. Use one of: {', '.join(DTYPES)}.")
    if len(data) % dtype.itemsize:
        raise InvalidInput("BAD_TENSOR", f"{len(data):,} bytes are not a whole number of {datatype} elements.")
    return shaped(np.frombuffer(data, dtype), shape)


def shaped(flat: Array, shape: Sequence[int]) -> Array:
    if len(shape) > 32 or min(shape, default=0) < 0 or math.prod(size or 1 for size in shape) >= 2**48:
        raise InvalidInput("BAD_TENSOR", f"A tensor cannot have the shape {list(shape[:33])}.")
    if math.prod(shape) != flat.size:
        raise InvalidInput(
            "BAD_TENSOR",
            f"A tensor of shape {list(shape)} needs {math.prod(shape):,} elements, but has {flat.size:,}.",
        )
    return flat.reshape(tuple(shape))
