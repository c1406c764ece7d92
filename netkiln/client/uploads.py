"""Gets a caller's data onto the server, and passes over what is already there."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO, cast

from netkiln.client.channels import Channel
from netkiln.data.packing import pack_folder
from netkiln.errors import InvalidInput, NotFound
from netkiln.limits import CHUNK_BYTES
from netkiln.names import DATASET_ID, dataset_id
from netkiln.v1.datasets_pb2 import Dataset, GetDatasetRequest, RegisterDatasetRequest, UploadDatasetRequest

# A path, a data set or its id, a URI, or anything that NumPy makes an array of.
Data = Any
OnProgress = Callable[[int, int], object]


async def upload(channel: Channel, data: Data, on_progress: OnProgress | None = None) -> Dataset:
    dataset: Dataset
    if isinstance(data, Dataset):
        dataset = data
    elif isinstance(data, str) and DATASET_ID.fullmatch(data):
        dataset = await channel.call("Datasets.Get", GetDatasetRequest(id=data))
    elif isinstance(data, str) and re.match(r"[a-z][a-z0-9+]+://", data):
        dataset = await channel.call("Datasets.Register", RegisterDatasetRequest(uri=data))
    else:
        name, file = await channel.work(_as_file, data)
        with file:
            dataset = await _send(channel, name, file, on_progress)
    return dataset


async def _send(channel: Channel, name: str, file: BinaryIO, on_progress: OnProgress | None) -> Any:
    sha256 = (await channel.work(hashlib.file_digest, file, "sha256")).hexdigest()
    with suppress(NotFound):
        return await channel.call("Datasets.Get", GetDatasetRequest(id=dataset_id(sha256)))
    return await channel.call("Datasets.Upload", _chunks(name, file, sha256, on_progress))


def _chunks(name: str, file: BinaryIO, sha256: str, on_progress: OnProgress | None) -> Iterator[UploadDatasetRequest]:
    size_bytes = file.tell()
    file.seek(0)
    yield UploadDatasetRequest(name=name.encode(errors="replace").decode(), sha256=sha256)
    with suppress(ValueError):  # The file is closed once the server has refused it.
        while data := file.read(CHUNK_BYTES):
            yield UploadDatasetRequest(data=data)
            if on_progress:
                on_progress(file.tell(), size_bytes)


def _as_file(data: Data) -> tuple[str, BinaryIO]:
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        try:
            if not path.is_dir():
                return path.name, path.open("rb")
            return path.resolve().name, _temporary(lambda file: pack_folder(path, file))
        except OSError as error:
            raise unreadable(error) from None
    import numpy as np  # Slow to import, and the CLI has no use for it.

    from netkiln.client.inputs import as_array

    array = as_array(data)
    return "array.npy", _temporary(lambda file: np.save(file, array))


def _temporary(write: Callable[[BinaryIO], object]) -> BinaryIO:
    file = cast(BinaryIO, TemporaryFile())  # noqa: SIM115
    write(file)
    file.seek(0)
    return file


def unreadable(error: OSError) -> InvalidInput:
    return InvalidInput("FILE_NOT_FOUND", f"{error.filename or 'The data'} cannot be read: {error.strerror}.")
