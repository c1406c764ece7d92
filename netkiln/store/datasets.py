"""Data sets, stored once for each content."""

import hashlib
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, BinaryIO

from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from netkiln.data.description import describe
from netkiln.data.selection import Selection
from netkiln.errors import NotFound
from netkiln.names import DATASET_ID, dataset_id
from netkiln.store.artifacts import Artifacts
from netkiln.store.database import Database, now, page, timestamp
from netkiln.store.inputs import refuse_if_needed
from netkiln.store.tables import datasets
from netkiln.v1.datasets_pb2 import Dataset
from netkiln.v1.jobs_pb2 import Evaluation, Quantisation, Training


class DatasetStore:
    def __init__(self, database: Database, artifacts: Artifacts, max_bytes: int) -> None:
        self._database = database
        self._artifacts = artifacts
        self._max_bytes = max_bytes

    def add(self, file: BinaryIO, name: str) -> Dataset:
        """Checks that `file` can be read as data, and stores it unless the same content is there already."""
        name = "".join(filter(str.isprintable, name))[-200:] or "upload"
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        id, size_bytes = dataset_id(sha256), file.tell()
        with suppress(NotFound):
            return self.get(id)
        description = describe(file, name, self._max_bytes)
        description.id, description.size_bytes = id, size_bytes
        # A path of its own, so that deleting an earlier copy at this moment cannot take the new one's file.
        path = f"datasets/{id}-{secrets.token_hex(4)}"
        file.seek(0)
        self._artifacts.put(path, file)
        try:
            with self._database.write() as connection:
                row = {"id": id, "path": path, "description": description, "created": now(connection)}
                connection.execute(datasets.insert().values(row))
        except IntegrityError:  # The same content arrived twice at once.
            self._artifacts.delete(path)
        return self.get(id)

    def get(self, id: str) -> Dataset:
        with self._database.read() as connection:
            return _dataset(find_dataset(connection, id))

    def select(self, work: Training | Evaluation | Quantisation, roles: Sequence[str]) -> Selection:
        labels = self.get(work.labels) if work.labels else None
        return Selection.of(self.get(work.dataset), labels, work.split, roles, isinstance(work, Quantisation))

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
        with self._database.write() as connection:
            path = find_dataset(connection, id, lock=True).path
            refuse_if_needed(connection, [id])
            connection.execute(datasets.delete().where(datasets.c.id == id))
        self._artifacts.delete(path)


def find_dataset(connection: Connection, id: str, *, lock: bool = False) -> Any:
    query = datasets.select().where(datasets.c.id == id)
    row = DATASET_ID.fullmatch(id) and connection.execute(query.with_for_update() if lock else query).first()
    if not row:
        raise NotFound("DATASET_NOT_FOUND", f"There is no data set {id[:80]!r}. Upload it, and use the id you get.")
    return row


def _dataset(row: Any) -> Dataset:
    dataset = Dataset(create_time=timestamp(row.created))
    dataset.MergeFrom(row.description)
    return dataset
