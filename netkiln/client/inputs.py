"""Turns what a caller wants predicted into requests of a moderate size."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from netkiln.client.records import as_parquet, json_array
from netkiln.errors import InvalidInput, OverLimit, unreadable
from netkiln.files.folders import is_image_name
from netkiln.files.packing import pack_folder
from netkiln.files.text import cell_text
from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln.protocol.tensors import Array, to_tensor
from netkiln.v1.models_pb2 import Manifest
from netkiln.v1.predictions_pb2 import PredictRequest, TableFile

REQUEST_BYTES = 4 << 20
REQUEST_ROWS = 512
TABLE_ROWS = 8192

# A request, and for each of its images a name for messages.
RequestPart = tuple[PredictRequest, list[str]]


def as_array(values: Any) -> Array:
    try:
        array = np.asarray(values)
        if array.dtype.hasobject or (array.dtype.kind == "U" and not isinstance(values, np.ndarray)):
            return _from_objects(np.asarray(values, object))
        return array
    except ValueError:
        raise InvalidInput("WRONG_SHAPE", "The rows do not all have the same shape.") from None


def _from_objects(objects: Array) -> Array:
    """Such as text from pandas, or numbers with None among them."""
    kinds = set(map(type, objects.flat))
    reals = {kind for kind in kinds if issubclass(kind, float | np.floating | Decimal)}
    if reals and kinds <= {*reals, int, type(None)}:
        return objects.astype(float)
    if not reals and not (array := np.array(objects.tolist())).dtype.hasobject:
        return array
    return np.array([_as_text(value) for value in objects.flat], object).reshape(objects.shape)


def _as_text(value: Any) -> str:
    """A number among texts has to travel as text. With a fourth decimal, 3.125 cannot be taken for 3,125."""
    text = cell_text(value)
    return text + "0" if not isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,3}\.[0-9]{3}", text) else text


def is_file(value: Any) -> bool:
    return isinstance(value, str | bytes | os.PathLike) or hasattr(value, "read") or hasattr(value, "getexif")


def is_strings_or_paths(inputs: Any) -> bool:
    """Whether they are paths or texts depends on the model."""
    return isinstance(inputs, str | os.PathLike) or (
        isinstance(inputs, list | tuple) and any(isinstance(one, str | os.PathLike) for one in inputs[:1])
    )


def is_cell(value: Any) -> bool:
    return value is None or np.isscalar(value) or isinstance(value, date)


def are_tables(paths: Any, likely: bool) -> bool:
    """For a model that takes images too."""
    names = [str(path).lower() for path in (paths if isinstance(paths, list | tuple) else [paths])]
    return all(
        name.endswith((".csv", ".tsv", ".parquet", ".jsonl")) or (likely and not is_image_name(name)) for name in names
    )


def _rows_request(content: bytes | None) -> RequestPart:
    return PredictRequest(table=TableFile(name="the input", data=content, encoding="utf-8", as_rows=True)), []


def arrow_requests(table: Any, count: int | None) -> Iterator[RequestPart]:
    """Without a `count` of rows for each, there is one piece."""
    count = max(1, min(count, 4 * REQUEST_BYTES * len(table) // max(1, table.nbytes)) if count else len(table))
    return (_rows_request(as_parquet(table.slice(start, count))) for start in range(0, len(table), count))


def row_requests(rows: Sequence[Mapping[str, Any]], count: int) -> Iterator[RequestPart]:
    return (_rows_request(json_array(rows[start : start + count])) for start in range(0, len(rows), count))


def document_requests(inputs: Any, manifest: Manifest, encoding: str) -> Iterator[RequestPart]:
    """For a model of text or of a table. Where the model takes text, a string is never taken for a path."""
    items = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if manifest.HasField("vocabulary") and all(isinstance(item, str) for item in items):
        rows = 1 if manifest.task == "generate" else REQUEST_ROWS
        texts = [str(item).encode(errors="replace").decode() for item in items]
        yield from ((PredictRequest(texts=texts[start : start + rows]), []) for start in range(0, len(texts), rows))
        return
    for path in items:
        name, content = Path(path).name, file_bytes(Path(path), str(path))
        yield PredictRequest(table=TableFile(name=name, data=content, encoding=encoding)), []


def as_arrays_or_files(inputs: Any) -> dict[str, Array] | list[Any]:
    """Arrays by input name, or files."""
    if isinstance(inputs, np.ndarray):
        is_mixed = inputs.dtype.hasobject and not all(isinstance(value, str | bytes) for value in inputs.flat)
        return {"": _from_objects(inputs) if is_mixed else inputs}
    if isinstance(inputs, Mapping):
        return {name: as_array(values) for name, values in inputs.items()}
    if is_file(inputs):
        return [inputs]
    if isinstance(inputs, list | tuple) and any(map(is_file, inputs[:1])):
        return list(inputs)
    return {"": as_array(inputs)}


def rows_per_request(arrays: Mapping[str, Array]) -> int | None:
    """None if the arrays fit in one request, or have no first axis in common."""
    size_bytes = sum(array.nbytes for array in arrays.values())
    if size_bytes <= REQUEST_BYTES or len(lengths := {array.shape[:1] for array in arrays.values()}) > 1:
        return None
    return max(1, min(REQUEST_BYTES * int(lengths.pop()[0]) // size_bytes, 8 * REQUEST_ROWS))


def tensor_requests(arrays: Mapping[str, Array], rows: int | None) -> Iterator[RequestPart]:
    for start in range(0, len(next(iter(arrays.values()))), rows) if rows else [0]:
        tensors = [to_tensor(array[start : start + rows] if rows else array, name) for name, array in arrays.items()]
        yield PredictRequest(tensors=tensors), []


def file_requests(files: Iterable[Any]) -> Iterator[RequestPart]:
    names: list[str] = []
    request, size_bytes = PredictRequest(), 0
    for index, file in enumerate(files):
        name = os.fspath(file) if isinstance(file, str | os.PathLike) else f"Image {index + 1}"
        content = file_bytes(file, name)
        if len(content) > MAX_MESSAGE_BYTES - 1024:
            raise OverLimit("IMAGE_TOO_LARGE", f"{name} has more than {MAX_MESSAGE_BYTES:,} bytes.")
        if names and (size_bytes + len(content) > REQUEST_BYTES or len(names) == REQUEST_ROWS):
            yield request, names
            request, names, size_bytes = PredictRequest(), [], 0
        request.images.append(content)
        names.append(name)
        size_bytes += len(content)
    yield request, names


def file_bytes(file: Any, name: str) -> bytes:
    if isinstance(file, bytes):
        return file
    if hasattr(file, "getexif"):  # A Pillow image.
        buffer = BytesIO()
        fits_png = file.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
        file.save(buffer, "PNG" if fits_png else "TIFF", exif=file.getexif(), compress_level=1)
        return buffer.getvalue()
    if not is_file(file):
        raise InvalidInput("BAD_IMAGE", f"{name} is not a file. Pass either files or arrays, not both.")
    try:
        if not hasattr(file, "read") and Path(file).is_dir():  # A video's frames.
            pack_folder(Path(file), packed := BytesIO())
            return packed.getvalue()
        return bytes(file.read()) if hasattr(file, "read") else Path(file).expanduser().read_bytes()
    except OSError as error:
        raise unreadable(error) from None
