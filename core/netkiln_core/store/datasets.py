"""Data sets, stored once for each content."""

import hashlib
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from netkiln.errors import NotFound
from netkiln.protocol.limits import MAX_DOCUMENT_BYTES
from netkiln.protocol.names import DATASET_ID, check_encoding, dataset_id
from netkiln.v1.datasets_pb2 import Dataset
from netkiln.v1.jobs_pb2 import Evaluation, Quantisation, Training
from netkiln_core.formats.description import DESCRIPTION_FORMAT, describe
from netkiln_core.kinds.base.job_data import DescribedData
from netkiln_core.store import orphaned_files
from netkiln_core.store.artifacts import Artifacts
from netkiln_core.store.database import Database, now, page, timestamp
from netkiln_core.store.inputs import refuse_if_needed
from netkiln_core.store.tables import datasets


class DatasetStore:
    def __init__(self, database: Database, artifacts: Artifacts, max_bytes: int) -> None:
        self._database = database
        self._artifacts = artifacts
        self._max_bytes = max_bytes
        self.describe: Callable[[BinaryIO, str, int, str], Dataset] = describe
        """The service replaces it with one that works in another process."""

    def add(self, file: BinaryIO, name: str, sha256: str = "", unread: bool = False, encoding: str = "") -> Dataset:
        """Checks that `file` can be read as data, and stores it unless the same content is there already.

        If it is to stay `unread`, it is stored without that check, and described when a job first needs it.
        """
        name = "".join(filter(str.isprintable, name))[-200:] or "upload"
        file.seek(0)
        sha256 = sha256 or hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        encoding = check_encoding(encoding)
        id = dataset_id(sha256, encoding)
        with suppress(NotFound):
            return self.get(id) if unread else self.described(id)
        size_bytes = file.seek(0, os.SEEK_END)
        unread = unread or size_bytes > MAX_DOCUMENT_BYTES  # It may be a table that only a batch job can read.
        if unread:
            description = Dataset(name=name, encoding=encoding)
        else:
            description = self.describe(file, name, self._max_bytes, encoding)
        description.id, description.size_bytes = id, size_bytes
        # A folder of its own, so that deleting an earlier copy at this moment cannot take the new one's file.
        folder = f"datasets/{id}-{secrets.token_hex(4)}"
        with self._database.write() as connection:
            orphaned_files.mark(connection, folder)
        try:
            file.seek(0)
            self._artifacts.put(f"{folder}/data", file)
            with suppress(IntegrityError), self._database.write() as connection:  # The same may arrive twice at once.
                orphaned_files.keep(connection, folder)
                row = {"id": id, "path": f"{folder}/data", "description": description, "created": now(connection)}
                connection.execute(datasets.insert().values(row))
        finally:
            orphaned_files.remove(self._database, self._artifacts, folder)
        return self.get(id)

    def get(self, id: str) -> Dataset:
        with self._database.read() as connection:
            return _dataset(find_dataset(connection, id))

    def described(self, id: str) -> Dataset:
        """With a current description, which is made now if it was stored unread or by an older netkiln."""
        if (stored := self.get(id)).description_format >= DESCRIPTION_FORMAT:
            return stored
        with self.open(id) as file:
            description = self.describe(file, stored.name, self._max_bytes, stored.encoding)
        description.id, description.size_bytes = id, stored.size_bytes
        with self._database.write() as connection:
            connection.execute(datasets.update().where(datasets.c.id == id).values(description=description))
        return self.get(id)

    def described_for(self, work: Training | Evaluation | Quantisation) -> DescribedData:
        labels = self.described(work.labels) if work.labels else None
        return DescribedData(self.described(work.dataset), labels, work.split)

    def open(self, id: str) -> BinaryIO:
        with self._database.read() as connection:
            return self._artifacts.open(find_dataset(connection, id).path)

    def page(self, size: int, token: str) -> tuple[list[Dataset], str]:
        with self._database.read() as connection:
            rows, token = page(connection, datasets, size, token)
        for row in rows:
            row.description.ClearField("parts")
        return list(map(_dataset, rows)), token

    def delete(self, id: str) -> None:
        with self._database.write(use_reserve=True) as connection:
            path = find_dataset(connection, id, lock=True).path.removesuffix("/data")
            refuse_if_needed(connection, [id])
            connection.execute(datasets.delete().where(datasets.c.id == id))
            orphaned_files.mark(connection, path)
        orphaned_files.remove(self._database, self._artifacts, path)


def find_dataset(connection: Connection, id: str, *, lock: bool = False) -> Any:
    query = datasets.select().where(datasets.c.id == id)
    if lock:
        query = query.with_for_update()
    row = connection.execute(query).first() if DATASET_ID.fullmatch(id) else None
    if not row:
        raise NotFound("DATASET_NOT_FOUND", f"There is no data set {id[:80]!r}. Upload it, and use the id you get.")
    return row


def _dataset(row: Any) -> Dataset:
    dataset = Dataset(create_time=timestamp(row.created))
    dataset.MergeFrom(row.description)
    return dataset
