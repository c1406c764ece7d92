"""Uploads a caller's data and models. A data set that the server already has is not sent again."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO, cast

from netkiln.client.channels import Channel
from netkiln.client.records import as_parquet, as_records, is_arrow, json_lines
from netkiln.errors import InvalidInput, NotFound, OverLimit, unreadable
from netkiln.files.archives import is_zip_start
from netkiln.files.packing import pack_folder
from netkiln.files.text import without_surrogates
from netkiln.protocol.limits import CHUNK_BYTES, MAX_BUNDLE_BYTES, MAX_GRAPH_BYTES
from netkiln.protocol.names import DATASET_ID, check_encoding, dataset_id, is_uri
from netkiln.v1.datasets_pb2 import Dataset, GetDatasetRequest, RegisterDatasetRequest, UploadDatasetRequest
from netkiln.v1.models_pb2 import ImportModelRequest

# A path, a file's bytes, a data set or its id, a URI, a data frame, rows as mappings, or anything array-like.
Data = Any
# Called with the bytes sent so far and the total bytes.
OnProgress = Callable[[int, int], object]


async def upload(
    channel: Channel, data: Data, on_progress: OnProgress | None = None, encoding: str = "", unread: bool = False
) -> Dataset:
    """Returns the data set for `data`, storing it first if need be. With `unread`, the server does not describe it."""
    dataset: Dataset
    encoding = check_encoding(encoding)
    if isinstance(data, Dataset):
        dataset = data
        _check_stored_encoding(dataset, encoding)
    elif isinstance(data, str) and DATASET_ID.fullmatch(data):
        dataset = await channel.call("Datasets.Get", GetDatasetRequest(id=data))
        _check_stored_encoding(dataset, encoding)
    elif is_uri(data):
        dataset = await channel.call("Datasets.Register", RegisterDatasetRequest(uri=data, encoding=encoding))
    else:
        name, file = await channel.run_blocking(_as_file, data)
        header = UploadDatasetRequest(name=without_surrogates(name), unread=unread, encoding=encoding)
        with file:
            dataset = await _send_unless_stored(channel, header, file, on_progress)
    return dataset


def _check_stored_encoding(dataset: Dataset, encoding: str) -> None:
    if encoding and encoding != dataset.encoding:
        raise InvalidInput(
            "BAD_ENCODING", f"{dataset.id} was not stored as {encoding}. Give the file itself with that encoding."
        )


async def _send_unless_stored(
    channel: Channel, header: UploadDatasetRequest, file: BinaryIO, on_progress: OnProgress | None
) -> Any:
    header.sha256 = await _sha256(channel, file)
    with suppress(NotFound):
        return await channel.call("Datasets.Get", GetDatasetRequest(id=dataset_id(header.sha256, header.encoding)))
    return await channel.call("Datasets.Upload", lambda: _upload_messages(header, file, on_progress))


async def import_model(
    channel: Channel, path: str | os.PathLike[str], header: ImportModelRequest, on_progress: OnProgress | None
) -> Any:
    try:
        with Path(path).expanduser().open("rb") as file:
            _check_model_size(file, Path(path).name)
            header.sha256 = await _sha256(channel, file)
            return await channel.call("Models.Import", lambda: _upload_messages(header, file, on_progress))
    except OSError as error:
        raise unreadable(error) from None


def _check_model_size(file: BinaryIO, name: str) -> None:
    """The server has the same limits, but learns the size only once the file has been sent."""
    size_bytes = os.fstat(file.fileno()).st_size
    is_bundle = is_zip_start(os.pread(file.fileno(), 4, 0))
    limit, what = (MAX_BUNDLE_BYTES, "a bundle") if is_bundle else (MAX_GRAPH_BYTES, "an ONNX file")
    if size_bytes > limit:
        raise OverLimit("DATA_TOO_LARGE", f"{name} has {size_bytes:,} bytes, and the limit for {what} is {limit:,}.")


async def _sha256(channel: Channel, file: BinaryIO) -> str:
    digest = await channel.run_blocking(hashlib.file_digest, file, "sha256")
    return digest.hexdigest()


def _upload_messages(header: Any, file: BinaryIO, on_progress: OnProgress | None) -> Iterator[Any]:
    """Yields `header`, and then the file's chunks in messages of the same type.

    It reads with pread, which ignores the file's position: gRPC's thread may still be reading for a failed attempt.
    """
    message_type = type(header)
    yield header
    with suppress(ValueError):  # If the server refuses the upload, the caller closes the file while this still runs.
        size_bytes = os.fstat(file.fileno()).st_size
        for start in range(0, size_bytes, CHUNK_BYTES):
            yield message_type(data=os.pread(file.fileno(), CHUNK_BYTES, start))
            if on_progress:
                on_progress(min(start + CHUNK_BYTES, size_bytes), size_bytes)


def _as_file(data: Data) -> tuple[str, BinaryIO]:
    """A name for the data, and an open file that holds it. Anything but an existing file goes into a temporary one."""
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        try:
            if not path.is_dir():
                return path.name, path.open("rb")
            return path.resolve().name, _temporary(lambda file: pack_folder(path, file))
        except OSError as error:
            raise unreadable(error) from None
    if isinstance(data, bytes):
        return "data", _temporary(lambda file: file.write(data))
    if is_arrow(data):
        return "rows.parquet", _temporary(lambda file: file.write(as_parquet(data)))
    if rows := as_records(data):
        return "rows.jsonl", _temporary(lambda file: file.write(json_lines(rows)))
    import numpy as np  # Slow to import, and the CLI has no use for it.

    from netkiln.client.inputs import as_array

    array = as_array(data)
    return "array.npy", _temporary(lambda file: np.save(file, array))


def _temporary(write: Callable[[BinaryIO], object]) -> BinaryIO:
    """A temporary file that `write` has filled, rewound to its start."""
    file = cast(BinaryIO, TemporaryFile())  # noqa: SIM115
    write(file)
    file.seek(0)
    return file
