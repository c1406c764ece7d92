"""Turns the inputs that a caller passes to `predict` into one or more requests of moderate size."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netkiln.client.records import as_parquet, json_array
from netkiln.errors import InvalidInput, OverLimit, unreadable
from netkiln.files.folders import is_image_name
from netkiln.files.packing import pack_folder
from netkiln.files.text import cell_text, without_surrogates
from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln.protocol.manifests import InputForm, takes_texts
from netkiln.protocol.tensors import Array, to_tensor
from netkiln.v1.models_pb2 import Manifest
from netkiln.v1.predictions_pb2 import PredictRequest, TableFile

# Larger inputs are split into requests of about these sizes.
REQUEST_BYTES = 4 << 20
REQUEST_ROWS = 512
TABLE_ROWS = 8192
_ARROW_REQUEST_BYTES = 4 * REQUEST_BYTES
# Wide rows go fewer at a time, to stay well within the cells that even a small server decodes for one request.
_ARROW_REQUEST_CELLS = 2_000_000
_JSON_REQUEST_CELLS = 400_000
_TENSOR_ROWS = 8 * REQUEST_ROWS
# Leaves room in the message for the request's other fields.
_MAX_FILE_BYTES = MAX_MESSAGE_BYTES - 1024

_TABLE_EXTENSIONS = (".csv", ".tsv", ".parquet", ".jsonl")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_THREE_DECIMALS = re.compile(r"-?[0-9]{1,3}\.[0-9]{3}")


class RequestPart(NamedTuple):
    """One of the requests that a caller's inputs are split into."""

    request: PredictRequest
    file_names: Sequence[str] = ()
    """A name for each of the request's `images`, for use in error messages."""


def as_array(values: Any) -> Array:
    """Converts nested lists, or anything else that NumPy takes, to an array of numbers or of text."""
    try:
        array = np.asarray(values)
        # NumPy turns a list that mixes numbers and strings into strings, which loses which values were numbers.
        may_be_mixed = array.dtype.kind == "U" and not isinstance(values, np.ndarray)
        if array.dtype.hasobject or may_be_mixed:
            return _from_objects(np.asarray(values, object))
        return array
    except ValueError:
        raise InvalidInput("WRONG_SHAPE", "The rows do not all have the same shape.") from None


def _from_objects(objects: Array) -> Array:
    """Gives one type to an array of Python objects, such as strings from pandas or numbers with None among them."""
    types = set(map(type, objects.flat))
    float_types = {kind for kind in types if issubclass(kind, float | np.floating | Decimal)}
    if float_types:
        only_numbers_and_none = types <= {*float_types, int, type(None)}
        if only_numbers_and_none:
            return objects.astype(float)
    else:
        inferred = np.array(objects.tolist())
        if not inferred.dtype.hasobject:
            return inferred
    return np.array([_as_text(value) for value in objects.flat], object).reshape(objects.shape)


def _as_text(value: Any) -> str:
    """Writes a value as text, as every value in an array that mixes numbers and strings has to be sent."""
    text = cell_text(value)
    if not isinstance(value, str) and _THREE_DECIMALS.fullmatch(text):
        return text + "0"  # The server could read the point in "3.125" as a thousands separator, but not in "3.1250".
    return text


def is_file(value: Any) -> bool:
    """Whether a value is a path, a file's bytes, an open file or a Pillow image."""
    return isinstance(value, str | bytes | os.PathLike) or hasattr(value, "read") or _is_pillow_image(value)


def _is_pillow_image(value: Any) -> bool:
    return hasattr(value, "getexif")  # The SDK does not depend on Pillow, so it cannot use isinstance.


def is_strings_or_paths(inputs: Any) -> bool:
    """Whether `inputs` is a string or a path, or a list that starts with one."""
    if isinstance(inputs, list | tuple) and inputs:
        return isinstance(inputs[0], str | os.PathLike)
    return isinstance(inputs, str | os.PathLike)


def is_cell(value: Any) -> bool:
    """Whether a value could be one cell of a table, as opposed to a list or an array."""
    return value is None or np.isscalar(value) or isinstance(value, date)


def are_tables(paths: Any, expects_table: bool) -> bool:
    """Whether all the paths name tables. With `expects_table`, any name that is not an image's counts as a table."""
    if not isinstance(paths, list | tuple):
        paths = [paths]
    names = [str(path).lower() for path in paths]
    if expects_table:
        return not any(is_image_name(name) for name in names)
    return all(name.endswith(_TABLE_EXTENSIONS) for name in names)


def _rows_request(content: bytes) -> RequestPart:
    table = TableFile(name="the input", data=content, encoding="utf-8", as_rows=True)
    return RequestPart(PredictRequest(table=table))


def arrow_requests(table: Any, max_rows: int | None) -> Iterator[RequestPart]:
    """Sends an Arrow table as Parquet. If `max_rows` is None, the whole table goes in one request."""
    rows = len(table)
    if max_rows:
        rows_that_fit = _ARROW_REQUEST_BYTES * len(table) // max(1, table.nbytes)
        rows = min(max_rows, rows_that_fit, _ARROW_REQUEST_CELLS // max(1, table.num_columns))
    rows = max(1, rows)
    for start in range(0, len(table), rows):
        yield _rows_request(as_parquet(table.slice(start, rows)))


def row_requests(rows: Sequence[Mapping[str, Any]], max_rows: int | None) -> Iterator[RequestPart]:
    """Sends rows as JSON. If `max_rows` is None, they all go in one request."""
    count = len(rows)
    if max_rows:
        count = min(max_rows, _JSON_REQUEST_CELLS // max(1, max(map(len, rows), default=1)))
    count = max(1, count)
    for start in range(0, len(rows), count):
        yield _rows_request(json_array(rows[start : start + count]))


def document_requests(inputs: Any, manifest: Manifest, encoding: str) -> Iterator[RequestPart]:
    """Sends texts or table files. If the model takes text, a string is always a text and never a path."""
    items = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if takes_texts(manifest) and all(isinstance(item, str) for item in items):
        rows = 1 if manifest.input_form == InputForm.PROMPT else REQUEST_ROWS
        texts = [without_surrogates(str(item)) for item in items]
        for start in range(0, len(texts), rows):
            yield RequestPart(PredictRequest(texts=texts[start : start + rows]))
        return
    for path in items:
        table = TableFile(name=Path(path).name, data=file_bytes(Path(path), str(path)), encoding=encoding)
        yield RequestPart(PredictRequest(table=table))


def as_arrays_or_files(inputs: Any) -> dict[str, Array] | list[Any]:
    """Returns either a list of files, or arrays by input name. An array without a name has the key ""."""
    if isinstance(inputs, np.ndarray):
        is_mixed = inputs.dtype.hasobject and not all(isinstance(value, str | bytes) for value in inputs.flat)
        return {"": _from_objects(inputs) if is_mixed else inputs}
    if isinstance(inputs, Mapping):
        return {name: as_array(values) for name, values in inputs.items()}
    if is_file(inputs):
        return [inputs]
    if isinstance(inputs, list | tuple) and inputs and is_file(inputs[0]):
        return list(inputs)
    return {"": as_array(inputs)}


def rows_per_request(arrays: Mapping[str, Array]) -> int | None:
    """How many rows to send at a time. None if the arrays fit in one request, or differ in their number of rows."""
    size_bytes = sum(array.nbytes for array in arrays.values())
    if size_bytes <= REQUEST_BYTES:
        return None
    first_axes = {array.shape[:1] for array in arrays.values()}
    if len(first_axes) > 1:
        return None
    [(total_rows,)] = first_axes
    rows_that_fit: int = REQUEST_BYTES * total_rows // size_bytes
    return max(1, min(rows_that_fit, _TENSOR_ROWS))


def tensor_requests(arrays: Mapping[str, Array], max_rows: int | None) -> Iterator[RequestPart]:
    """Sends arrays as tensors. If `max_rows` is None, they go whole in one request."""
    if not max_rows:
        yield RequestPart(PredictRequest(tensors=[to_tensor(array, name) for name, array in arrays.items()]))
        return
    total_rows = len(next(iter(arrays.values())))
    for start in range(0, total_rows, max_rows):
        tensors = [to_tensor(array[start : start + max_rows], name) for name, array in arrays.items()]
        yield RequestPart(PredictRequest(tensors=tensors))


def file_requests(files: Iterable[Any]) -> Iterator[RequestPart]:
    """Sends media files, reading each one only when its request is built."""
    request = PredictRequest()
    names: list[str] = []
    size_bytes = 0
    for index, file in enumerate(files):
        name = os.fspath(file) if isinstance(file, str | os.PathLike) else f"Image {index + 1}"
        content = file_bytes(file, name)
        if len(content) > _MAX_FILE_BYTES:
            raise OverLimit("IMAGE_TOO_LARGE", f"{name} has more than {MAX_MESSAGE_BYTES:,} bytes.")
        is_full = size_bytes + len(content) > REQUEST_BYTES or len(names) == REQUEST_ROWS
        if names and is_full:
            yield RequestPart(request, names)
            request = PredictRequest()
            names = []
            size_bytes = 0
        request.images.append(content)
        names.append(name)
        size_bytes += len(content)
    yield RequestPart(request, names)


def file_bytes(file: Any, name: str) -> bytes:
    """The content of anything that `is_file` accepts. A folder, which holds a video's frames, is packed as a tar."""
    if isinstance(file, bytes):
        return file
    if _is_pillow_image(file):
        return _encode_losslessly(file)
    if not is_file(file):
        raise InvalidInput("BAD_IMAGE", f"{name} is not a file. Pass either files or arrays, not both.")
    try:
        if hasattr(file, "read"):
            return bytes(file.read())
        path = Path(file).expanduser()
        if path.is_dir():
            archive = BytesIO()
            pack_folder(path, archive)
            return archive.getvalue()
        return path.read_bytes()
    except OSError as error:
        raise unreadable(error) from None


def _encode_losslessly(image: Any) -> bytes:
    buffer = BytesIO()
    format = "PNG" if image.mode in _PNG_MODES else "TIFF"
    image.save(buffer, format, exif=image.getexif(), compress_level=1)
    return buffer.getvalue()
