"""The labelled images that a job names. Submission checks them from descriptions alone; the worker then loads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from netkiln.errors import InvalidInput
from netkiln.files.array_parts import ArraySource, check_rows
from netkiln.files.arrays import StoredArray
from netkiln.files.documents import DocumentSource
from netkiln.files.folders import FolderSource
from netkiln.files.sources import Source, open_source
from netkiln.files.splits import choose_part
from netkiln.protocol.limits import CHUNK_BYTES
from netkiln.protocol.tensors import Array
from netkiln.v1.datasets_pb2 import Dataset, Part
from netkiln.v1.models_pb2 import ImageFormat
from netkiln_core.formats.class_folders import classes_by_part, folder_labels
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.media import image_arrays, image_files

# Larger image files are scaled down to this, unless image_shape says otherwise.
DEFAULT_MAX_SIDE = 64

Open = Callable[[str], BinaryIO]
Loaded = tuple[Array, Labels | None]


@dataclass(frozen=True)
class Selection:
    dataset: Dataset
    part: Part
    label_dataset: Dataset
    label_part: Part

    @classmethod
    def of(
        cls, dataset: Dataset, labels: Dataset | None, split: str, roles: Sequence[str], unlabelled: bool = False
    ) -> "Selection":
        part = choose_part(dataset, split, roles)
        if part.element_type == "cell" and not part.labels_only:
            raise InvalidInput("BAD_DATA", f"{dataset.name} is text or a table, where arrays or images are needed.")
        if part.element_type in ("audio", "image", "video"):
            raise InvalidInput(
                "BAD_DATA", f"{dataset.name} holds sounds or a table of files, not images in class folders."
            )
        if part.labels_only:
            raise InvalidInput("BAD_DATA", f"{dataset.name} holds labels, not images. Give it as the labels.")
        if labels is None:
            if not (part.classes or unlabelled):
                raise InvalidInput("LABELS_MISSING", f"{dataset.name} has no labels. Give a labels file (--labels).")
            return cls(dataset, part, dataset, part)
        if part.classes:
            raise InvalidInput("LABELS_MISMATCH", f"{dataset.name} has labels of its own. Leave the labels file out.")
        label_part = choose_part(labels, split if len(labels.parts) > 1 else "", roles)
        if not label_part.labels_only:
            raise InvalidInput("LABELS_MISMATCH", f"{labels.name} holds something else, not labels: one for each row.")
        check_rows(dataset.name, part.rows, labels.name, label_part.rows)
        return cls(dataset, part, labels, label_part)

    @property
    def classes(self) -> list[str]:
        return [count.label for count in self.label_part.classes]

    @property
    def has_files(self) -> bool:
        return self.part.element_type == "file"

    def __str__(self) -> str:
        return f"{self.dataset.name} (part {self.part.name!r})" if self.part.name else self.dataset.name

    def image_shape(self, asked: str | None) -> tuple[int, int, int]:
        """The channels, height and width that a network trained on these images takes."""
        stored = tuple(self.part.row_shape)
        if asked:
            if self.has_files:
                height, width, *given = map(int, asked.split("x"))
                return (given or stored)[0], height, width
            shape = image_arrays.flat_shape(int(np.prod(stored)), asked, self.dataset.name)
            image_arrays.check_fit(stored, shape, self.dataset.name)
            return shape
        if not self.has_files:
            return image_arrays.infer_shape(stored, self.dataset.name)
        scale = min(1, DEFAULT_MAX_SIDE / max(stored[1:]))
        return stored[0], max(1, round(stored[1] * scale)), max(1, round(stored[2] * scale))

    def load_images(self, open: Open, format: ImageFormat, max_bytes: int, tick: Callable[[], None]) -> Loaded:
        """`tick` marks progress."""
        decoded_type = "float32" if self.part.deep_range or format.deep_files else "uint8"
        shape = self.part.rows, *image_arrays.shape_in(format)
        images = np.empty(shape, decoded_type if self.has_files else self.part.element_type)

        def put(row: int, some: Array) -> None:
            images[row : row + len(some)] = some
            tick()

        return images, self.decode(open, format, max_bytes, put)

    def decode(
        self, open: Open, format: ImageFormat, max_bytes: int, put: Callable[[int, Array], None]
    ) -> Labels | None:
        """Hands `put` a row's number and some NCHW images. Arrays keep their units; files become 0 to 255."""
        with open(self.dataset.id) as file, open_source(file, self.dataset.name, max_bytes) as source:
            if isinstance(source, FolderSource):
                paths = classes_by_part(source.name, (member.path for member in source.members()))[self.part.name]
                positions = {path: row for row, path in enumerate(paths)}
                for path, content in map(source.read, (one for one in source.members() if one.path in positions)):
                    put(positions[path], image_files.decode(content, format, repr(path))[None])
                return folder_labels(source.name, paths)
            stored, rows = self._stored(source), self.part.rows
            step = max(1, 4 * CHUNK_BYTES * rows // stored.size_bytes)
            for number, block in enumerate(stored.blocks(0, rows, step)):
                put(number * step, image_arrays.as_nchw(block, image_arrays.shape_in(format), self.dataset.name))
        return self._labels(open, max_bytes)

    def load_array(self, open: Open, max_bytes: int) -> Loaded:
        with open(self.dataset.id) as file, open_source(file, self.dataset.name, max_bytes) as source:
            return self._stored(source).read(), self._labels(open, max_bytes)

    def _stored(self, source: Source) -> StoredArray:
        stored = isinstance(source, ArraySource) and source.parts[self.part.name].images
        assert stored
        return stored

    def _labels(self, open: Open, max_bytes: int) -> Labels | None:
        stored = self.label_dataset
        with open(stored.id) as file, open_source(file, stored.name, max_bytes, stored.encoding) as source:
            if isinstance(source, DocumentSource):
                from netkiln_core.formats.tables.documents import first_column_as_labels, read_table

                return first_column_as_labels(read_table(source))
            assert isinstance(source, ArraySource)
            return Labels.of_stored(source.parts[self.label_part.name].labels)
