"""Gets a caller's data onto the server, and passes over what is already there."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO, cast

from netkiln.client.channels import Channel
from netkiln.client.records import as_parquet, as_records, json_lines
from netkiln.errors import InvalidInput, NotFound, unreadable
from netkiln.files.packing import pack_folder
from netkiln.protocol.limits import CHUNK_BYTES
from netkiln.protocol.names import DATASET_ID, check_encoding, dataset_id, is_uri
from netkiln.v1.datasets_pb2 import Dataset, GetDatasetRequest, RegisterDatasetRequest, UploadDatasetRequest
from netkiln.v1.models_pb2 import ImportModelRequest

# A path, a file's bytes, a data set or its id, a URI, a data frame, rows as mappings, or what NumPy makes an array of.
Data = Any
OnProgress = Callable[[int, int], object]


async def upload(
    channel: Channel, data: Data, on_progress: OnProgress | None = None, encoding: str = "", unread: bool = False
) -> Dataset:
    dataset: Dataset
    encoding = check_encoding(encoding)
    if isinstance(data, Dataset):
        dataset = _check_stored_encoding(data, encoding)
    elif isinstance(data, str) and DATASET_ID.fullmatch(data):
        dataset = _check_stored_encoding(await channel.call("Datasets.Get", GetDatasetRequest(id=data)), encoding)
    elif is_uri(data):
        dataset = await channel.call("Datasets.Register", RegisterDatasetRequest(uri=data, encoding=encoding))
    else:
        name, file = await channel.run_blocking(_as_file, data)
        first = UploadDatasetRequest(name=name.encode(errors="replace").decode(), unread=unread, encoding=encoding)
        with file:
            dataset = await _send(channel, first, file, on_progress)
    return dataset


def _check_stored_encoding(dataset: Dataset, encoding: str) -> Dataset:
    if encoding not in ("", dataset.encoding):
        raise InvalidInput(
            "BAD_ENCODING", f"{dataset.id} was not stored as {encoding}. Give the file itself with that encoding."
        )
    return dataset


async def _send(channel: Channel, first: UploadDatasetRequest, file: BinaryIO, on_progress: OnProgress | None) -> Any:
    first.sha256 = await _sha256(channel, file)
    with suppress(NotFound):
        return await channel.call("Datasets.Get", GetDatasetRequest(id=dataset_id(first.sha256, first.encoding)))
    return await channel.call("Datasets.Upload", lambda: _chunks(first, file, on_progress))


async def import_model(
    channel: Channel, path: str | os.PathLike[str], first: ImportModelRequest, on_progress: OnProgress | None
) -> Any:
    try:
        with Path(path).expanduser().open("rb") as file:
            first.sha256 = await _sha256(channel, file)
            return await channel.call("Models.Import", lambda: _chunks(first, file, on_progress))
    except OSError as error:
        raise unreadable(error) from None


async def _sha256(channel: Channel, file: BinaryIO) -> str:
    return (await channel.run_blocking(hashlib.file_digest, file, "sha256")).hexdigest()


def _chunks(first: Any, file: BinaryIO, on_progress: OnProgress | None) -> Iterator[Any]:
    """It keeps its own place in the file, since gRPC's thread may still be reading for a try that failed."""
    yield first
    with suppress(ValueError):  # The file is closed once the server has refused it.
        size_bytes = os.fstat(file.fileno()).st_size
        for start in range(0, size_bytes, CHUNK_BYTES):
            yield type(first)(data=os.pread(file.fileno(), CHUNK_BYTES, start))
            if on_progress:
                on_progress(min(start + CHUNK_BYTES, size_bytes), size_bytes)


def _as_file(data: Data) -> tuple[str, BinaryIO]:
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
    if parquet := as_parquet(data):
        return "rows.parquet", _temporary(lambda file: file.write(parquet))
    if rows := as_records(data):
        return "rows.jsonl", _temporary(lambda file: file.write(json_lines(rows)))
    import numpy as np  # Slow to import, and the CLI has no use for it.

    from netkiln.client.inputs import as_array

    array = as_array(data)
    return "array.npy", _temporary(lambda file: np.save(file, array))


def _temporary(write: Callable[[BinaryIO], object]) -> BinaryIO:
    file = cast(BinaryIO, TemporaryFile())  # noqa: SIM115
    write(file)
    file.seek(0)
    return file
