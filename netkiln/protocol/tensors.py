"""Tensors on the wire, to and from NumPy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.limits import MAX_TEXT_ELEMENTS
from netkiln.v1.predictions_pb2 import Tensor

Array = NDArray[Any]

_MAX_AXES = 32
_MAX_ELEMENTS = 2**48

# A "datatype" is a type's name in the Open Inference Protocol, and a "dtype" is a NumPy type.
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "UINT8": np.dtype(np.uint8),
    "UINT16": np.dtype(np.uint16),
    "UINT32": np.dtype(np.uint32),
    "UINT64": np.dtype(np.uint64),
    "INT8": np.dtype(np.int8),
    "INT16": np.dtype(np.int16),
    "INT32": np.dtype(np.int32),
    "INT64": np.dtype(np.int64),
    "FP16": np.dtype(np.float16),
    "FP32": np.dtype(np.float32),
    "FP64": np.dtype(np.float64),
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()} | {np.dtype(object): "BYTES"}
# The dtype that holds each datatype in memory. NumPy has no BF16, but FP32 holds every BF16 value exactly.
MEMORY_DTYPES = {**DTYPES, "BF16": DTYPES["FP32"], "BYTES": np.dtype(object)}


def to_tensor(array: Array, name: str = "") -> Tensor:
    is_text = array.dtype.kind in "SU"
    dtype = object if is_text else array.dtype.newbyteorder("=")
    array = array.astype(dtype, copy=False)
    datatype = DATATYPES.get(array.dtype)
    if not datatype:
        raise InvalidInput("BAD_TENSOR", f"An array of {array.dtype} cannot be sent as a tensor. Use numbers or text.")
    return Tensor(name=name, datatype=datatype, shape=array.shape, data=to_bytes(array, datatype))


def to_bytes(array: Array, datatype: str) -> bytes:
    """Serialises an array's elements. Each BYTES element follows its length, as four little-endian bytes."""
    if datatype == "BF16":  # A BF16 value is the upper half of an FP32 one.
        return (array.reshape(-1).view(np.uint32) >> 16).astype(np.uint16).tobytes()
    if datatype != "BYTES":
        return array.tobytes()
    if not all(isinstance(item, str | bytes) for item in array.flat):
        raise InvalidInput("BAD_TENSOR", "A BYTES tensor holds only text or bytes.")
    items = (item.encode() if isinstance(item, str) else item for item in array.flat)
    return b"".join(len(item).to_bytes(4, "little") + item for item in items)


def from_bytes(data: bytes, datatype: str, shape: Sequence[int]) -> Array:
    """The reverse of `to_bytes`."""
    check_datatype(datatype)
    if datatype == "BYTES":
        elements = _split_elements(data, expected_count=math.prod(shape[:_MAX_AXES]))
        return _reshape(np.array(elements, object), shape)
    wire_dtype = DTYPES["UINT16" if datatype == "BF16" else datatype]
    if len(data) % wire_dtype.itemsize:
        raise InvalidInput("BAD_TENSOR", f"{len(data):,} bytes are not a whole number of {datatype} elements.")
    flat = np.frombuffer(data, wire_dtype)
    if datatype == "BF16":
        flat = (flat.astype(np.uint32) << 16).view(np.float32)
    return _reshape(flat, shape)


def check_datatype(datatype: str) -> None:
    if datatype not in MEMORY_DTYPES:
        raise InvalidInput(
            "BAD_TENSOR", f"There is no datatype {datatype[:40]!r}. Use one of: {', '.join(MEMORY_DTYPES)}."
        )


def cast(array: Array, datatype: str, name: str) -> Array:
    """Converts an array to `datatype`. Rounding to a float type is allowed; any other change of value is an error."""
    dtype = MEMORY_DTYPES[datatype]
    if array.dtype == dtype:
        return array
    if array.dtype.kind in "biuf" and datatype != "BYTES":
        is_widening = np.can_cast(array.dtype, dtype) and array.dtype.itemsize < 8
        if is_widening:
            return array.astype(dtype, order="C")
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if _keeps_values(array, converted):
            return converted
    raise InvalidInput("BAD_TENSOR", f"{name!r} has values that {datatype} cannot hold.")


def _keeps_values(original: Array, converted: Array) -> bool:
    if converted.dtype.kind == "f":  # A float may be rounded, but must not overflow to infinity.
        return np.array_equal(np.isfinite(converted), np.isfinite(original))
    return bool((converted == original).all())


def _split_elements(data: bytes, expected_count: int) -> list[bytes]:
    """Splits a BYTES tensor. It stops at one element more than expected, which is enough to show a wrong shape."""
    if expected_count > MAX_TEXT_ELEMENTS:
        raise OverLimit("TOO_MANY_ROWS", f"A BYTES tensor may have {MAX_TEXT_ELEMENTS:,} elements at most.")
    elements: list[bytes] = []
    offset = 0
    while offset < len(data) and len(elements) <= expected_count:
        start = offset + 4
        length = int.from_bytes(data[offset:start], "little")
        offset = start + length
        if offset > len(data):
            raise InvalidInput("BAD_TENSOR", "A BYTES element is longer than what is left of its tensor.")
        elements.append(data[start:offset])
    return elements


def _reshape(flat: Array, shape: Sequence[int]) -> Array:
    # An axis of size 0 counts as 1, because NumPy refuses huge axes even in an empty array.
    if len(shape) > _MAX_AXES or min(shape, default=0) < 0 or math.prod(size or 1 for size in shape) >= _MAX_ELEMENTS:
        raise InvalidInput("BAD_TENSOR", f"A tensor cannot have the shape {list(shape[: _MAX_AXES + 1])}.")
    if math.prod(shape) != flat.size:
        raise InvalidInput(
            "BAD_TENSOR",
            f"A tensor of shape {list(shape)} needs {math.prod(shape):,} elements, but has {flat.size:,}.",
        )
    return flat.reshape(tuple(shape))


def shape_fits(declared: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether `shape` matches a declared shape, in which -1 stands for any size."""
    if len(declared) != len(shape):
        return False
    return all(declared_size in (-1, size) for declared_size, size in zip(declared, shape, strict=True))
