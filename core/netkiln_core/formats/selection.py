"""The labelled images that a job names. Submission checks them from descriptions alone; the worker then loads them."""

import math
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

# Opens a stored data set by its id.
Open = Callable[[str], BinaryIO]
# The rows, and their labels if they have any.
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
        """`split` names a part, or else `roles` choose one. If `unlabelled`, images without labels will do."""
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

    def image_shape(self, asked: str | None) -> image_arrays.Chw:
        """The shape that a network trained on these images takes. `asked` is the spec's image_shape."""
        stored, name = tuple(self.part.row_shape), self.dataset.name
        if self.has_files:
            channels, height, width = stored
            if asked:
                return image_arrays.parse_image_shape(asked, default_channels=channels)
            scale = min(1, DEFAULT_MAX_SIDE / max(height, width))
            return channels, max(1, round(height * scale)), max(1, round(width * scale))
        if not asked:
            return image_arrays.infer_shape(stored, name)
        shape = image_arrays.flat_shape(math.prod(stored), asked, name)
        image_arrays.check_fit(stored, shape, name)
        return shape

    def load_images(self, open: Open, format: ImageFormat, max_bytes: int, tick: Callable[[], None]) -> Loaded:
        """All of them in memory. `tick` is called as it goes."""
        if not self.has_files:
            element_type = self.part.element_type
        elif self.part.deep_range or format.deep_files:
            element_type = "float32"
        else:
            element_type = "uint8"
        images = np.empty((self.part.rows, *image_arrays.shape_in(format)), element_type)

        def put(first_row: int, some: Array) -> None:
            images[first_row : first_row + len(some)] = some
            tick()

        return images, self.decode(open, format, max_bytes, put)

    def decode(
        self, open: Open, format: ImageFormat, max_bytes: int, put: Callable[[int, Array], None]
    ) -> Labels | None:
        """Calls `put` with a row's number and the NCHW images that start there, and returns the labels.

        Arrays keep their units, and the pixels of files run from 0 to 255.
        """
        with open(self.dataset.id) as file, open_source(file, self.dataset.name, max_bytes) as source:
            if isinstance(source, FolderSource):
                paths = classes_by_part(source.name, (member.path for member in source.members()))[self.part.name]
                positions = {path: row for row, path in enumerate(paths)}
                for path, content in map(source.read, (one for one in source.members() if one.path in positions)):
                    put(positions[path], image_files.decode(content, format, repr(path))[None])
                return folder_labels(source.name, paths)
            stored, rows = self._stored(source), self.part.rows
            block_rows = max(1, 4 * CHUNK_BYTES * rows // stored.size_bytes)
            for number, block in enumerate(stored.blocks(0, rows, block_rows)):
                images = image_arrays.as_nchw(block, image_arrays.shape_in(format), self.dataset.name)
                put(number * block_rows, images)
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
