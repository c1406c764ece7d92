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

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits}") for kind in ("UINT", "INT") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()} | {np.dtype(object): "BYTES"}
# How each datatype is held in memory. NumPy has no BF16, but FP32 holds every one exactly.
HELD_AS = {**DTYPES, "BF16": DTYPES["FP32"], "BYTES": np.dtype(object)}


def to_tensor(array: Array, name: str = "") -> Tensor:
    array = array.astype(object if array.dtype.kind in "SU" else array.dtype.newbyteorder("="), copy=False)
    if not (datatype := DATATYPES.get(array.dtype)):
        raise InvalidInput("BAD_TENSOR", f"An array of {array.dtype} cannot be sent as a tensor. Use numbers or text.")
    return Tensor(name=name, datatype=datatype, shape=array.shape, data=to_bytes(array, datatype))


def to_bytes(array: Array, datatype: str) -> bytes:
    if datatype == "BF16":
        return (array.reshape(-1).view(np.uint32) >> 16).astype(np.uint16).tobytes()
    if datatype != "BYTES":
        return array.tobytes()
    if not all(isinstance(item, str | bytes) for item in array.flat):
        raise InvalidInput("BAD_TENSOR", "A BYTES tensor holds only text or bytes.")
    items = (item.encode() if isinstance(item, str) else item for item in array.flat)
    return b"".join(len(item).to_bytes(4, "little") + item for item in items)


def from_bytes(data: bytes, datatype: str, shape: Sequence[int]) -> Array:
    check_datatype(datatype)
    if datatype == "BYTES":
        return shaped(np.array(_split(data, math.prod(shape[:32])), object), shape)
    dtype = DTYPES.get(datatype, DTYPES["UINT16"])
    if len(data) % dtype.itemsize:
        raise InvalidInput("BAD_TENSOR", f"{len(data):,} bytes are not a whole number of {datatype} elements.")
    flat = np.frombuffer(data, dtype)
    return shaped((flat.astype(np.uint32) << 16).view(np.float32) if datatype == "BF16" else flat, shape)


def check_datatype(datatype: str) -> None:
    if datatype not in HELD_AS:
        raise InvalidInput("BAD_TENSOR", f"There is no datatype {datatype[:40]!r}. Use one of: {', '.join(HELD_AS)}.")


def cast(array: Array, datatype: str, name: str) -> Array:
    """Refuses to change a value, beyond rounding a real number."""
    dtype = HELD_AS[datatype]
    if array.dtype == dtype:
        return array
    if array.dtype.kind in "biuf" and datatype != "BYTES":
        if np.can_cast(array.dtype, dtype) and array.dtype.itemsize < 8:
            return array.astype(dtype, order="C")
        with np.errstate(all="ignore"):
            changed = array.astype(dtype)
        if np.array_equal(np.isfinite(changed), np.isfinite(array)) if dtype.kind == "f" else (changed == array).all():
            return changed
    raise InvalidInput("BAD_TENSOR", f"{name!r} has values that {datatype} cannot hold.")


def _split(data: bytes, count: int) -> list[bytes]:
    if count > MAX_TEXT_ELEMENTS:
        raise OverLimit("TOO_MANY_ROWS", f"A BYTES tensor may have {MAX_TEXT_ELEMENTS:,} elements at most.")
    items: list[bytes] = []
    end = 0
    while end < len(data) and len(items) <= count:
        start, end = end + 4, end + 4 + int.from_bytes(data[end : end + 4], "little")
        if end > len(data):
            raise InvalidInput("BAD_TENSOR", "A BYTES element is longer than what is left of its tensor.")
        items.append(data[start:end])
    return items


def shaped(flat: Array, shape: Sequence[int]) -> Array:
    if len(shape) > 32 or min(shape, default=0) < 0 or math.prod(size or 1 for size in shape) >= 2**48:
        raise InvalidInput("BAD_TENSOR", f"A tensor cannot have the shape {list(shape[:33])}.")
    if math.prod(shape) != flat.size:
        raise InvalidInput(
            "BAD_TENSOR",
            f"A tensor of shape {list(shape)} needs {math.prod(shape):,} elements, but has {flat.size:,}.",
        )
    return flat.reshape(tuple(shape))


def shape_fits(declared: Sequence[int], shape: Sequence[int]) -> bool:
    """In `declared`, -1 stands for any size."""
    return len(declared) == len(shape) and all(n in (-1, m) for n, m in zip(declared, shape, strict=True))
