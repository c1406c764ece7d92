"""Reads a file once, when it is stored, so that a job can be checked at submission without opening it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
from netkiln.files.array_parts import ArrayPart
from netkiln.files.documents import DocumentSource
from netkiln.files.folders import FolderSource
from netkiln.files.sources import open_source
from netkiln.protocol.tensors import Array
from netkiln.v1.datasets_pb2 import Dataset, Part
from netkiln_core.formats.class_folders import classes_by_part, folder_labels
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.media import image_arrays, image_files
from netkiln_core.formats.media.image_arrays import file_format
from netkiln_core.formats.media.thumbnails import thumbnail
from netkiln_core.formats.media_tables import MediaTable, MediaTables

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table

# Increase it whenever the same file would be described differently, so that stored descriptions are renewed.
DESCRIPTION_FORMAT = 1
PREVIEW_ROWS = 8
_THUMBNAIL_SHAPE = 3, 48, 48


def describe(file: BinaryIO, name: str, max_bytes: int, encoding: str = "") -> Dataset:
    with open_source(file, name, max_bytes, encoding) as source:
        dataset = Dataset(name=name, format=source.format, description_format=DESCRIPTION_FORMAT)
        if isinstance(source, DocumentSource):
            from netkiln_core.formats.tables.documents import describe_document

            dataset.parts.append(describe_document(source))
            dataset.encoding = source.encoding
            dataset.warnings.extend(source.warnings)
        elif isinstance(source, FolderSource):
            dataset.MergeFrom(_folder(source, max_bytes))
        else:
            dataset.parts.extend(_array_part(split, part) for split, part in source.parts.items())
        return dataset


def _folder(source: FolderSource, max_bytes: int) -> Dataset:
    media, dataset = MediaTables(source, max_bytes), Dataset(encoding=source.encoding)
    for name, found in media.tables.items():
        from netkiln_core.formats.tables.documents import describe_table

        part = dataset.tables.add()
        part.CopyFrom(describe_table(found.table))
        part.name, part.element_type = name, media.medium(found)
        if part.element_type != "audio":
            part.deep_range.extend(_deep_range_of_named(media, found))
        for column in part.columns:  # Only one column's files are read.
            column.role = "media" if column.name == found.column else column.role.replace("media", "id")
    try:
        dataset.parts.extend(_audio_parts(source) if media.is_mostly_audio else _folder_parts(source))
        dataset.skipped_files = source.skipped_files
    except (InvalidInput, OverLimit):
        if not dataset.tables:
            raise
    if dataset.tables and min((len(part.classes) for part in dataset.parts), default=0) < 2:
        del dataset.parts[:]
        dataset.parts.extend(dataset.tables)
    return dataset


def _joined(deep_ranges: Sequence[tuple[float, float] | None]) -> Sequence[float]:
    """Nothing, unless most of the files are deep."""
    deep = [one for one in deep_ranges if one]
    return [np.min(deep), np.max(deep)] if 2 * len(deep) > len(deep_ranges) else []


def _deep_range_of_named(media: MediaTables, found: MediaTable) -> Sequence[float]:
    def range_in(rows: "Table") -> Sequence[float]:
        ranges = []
        for _, content in media.contents(found, rows):
            with suppress(InvalidInput, OverLimit):  # The job will say which files cannot be used.
                ranges.append(image_files.deep_range(image_files.first_frame(content), ""))
        return _joined(ranges)

    # All the files are only read if the first few are deep.
    return range_in(found.table) if range_in(found.table.rows(0, PREVIEW_ROWS)) else []


def _audio_parts(source: FolderSource) -> list[Part]:
    groups = classes_by_part(source.name, (member.path for member in source.members(audio=True)))
    return [
        _finish(Part(name=name, rows=len(paths), element_type="audio"), folder_labels(source.name, paths), (), ())
        for name, paths in groups.items()
    ]


def _folder_parts(source: FolderSource) -> list[Part]:
    shapes: dict[str, tuple[int, int, int]] = {}
    thumbnails: dict[str, Array] = {}
    deep_ranges: dict[str, tuple[float, float] | None] = {}
    folders: set[str] = set()
    for path, content in source.images():
        if path in shapes:
            raise InvalidInput("BAD_DATA", f"{source.name} holds {path!r} twice. Pack it again.")
        shapes[path] = image_files.shape_of(content, repr(path))
        deep_ranges[path] = image_files.deep_range(content, repr(path))
        if (folder := path.rpartition("/")[0]) not in folders and len(folders) < 8 * PREVIEW_ROWS:
            folders.add(folder)
            thumbnails[path] = image_files.decode(
                content, file_format(_THUMBNAIL_SHAPE, deep_ranges[path] or ()), repr(path)
            )
    parts = []
    for split, classes in classes_by_part(source.name, shapes).items():
        paths = list(classes)
        found = np.array([shapes[path] for path in paths])
        typical = [found[:, 0].max(), *np.median(found[:, 1:], axis=0)]
        part = Part(name=split, rows=len(paths), row_shape=map(int, typical), element_type="file")
        part.deep_range.extend(_joined([deep_ranges[path] for path in paths]))
        shown = [row for row, path in enumerate(paths) if path in thumbnails][:PREVIEW_ROWS]
        parts.append(
            _finish(part, folder_labels(source.name, classes), shown, [thumbnails[paths[row]] for row in shown])
        )
    return parts


def _array_part(split: str, stored: ArrayPart) -> Part:
    arrays = [array for array in stored if array]
    for array in arrays:
        array.check_length()
    first = arrays[0]
    part = Part(name=split, rows=first.shape[0], row_shape=first.shape[1:], element_type=first.dtype.name)
    part.labels_only = stored.images is None
    thumbnails: list[Array] = []
    if stored.images and not first.column_major:  # There, even one row means reading everything.
        with suppress(InvalidInput):  # Rows that are not plainly images get no preview.
            shape = image_arrays.infer_shape(first.shape[1:], first.name)
            head = image_arrays.as_nchw(first.read(PREVIEW_ROWS), shape, first.name)
            black, white = image_arrays.value_range(head, first.name)
            step = -(-max(shape[1:]) // _THUMBNAIL_SHAPE[2])
            head = head[:, : 3 if shape[0] >= 3 else 1, ::step, ::step].astype(float)
            thumbnails = list(((head - black) * (255 / (white - black))).round().astype(np.uint8))
    return _finish(part, Labels.of_stored(stored.labels), range(len(thumbnails)), thumbnails)


def _finish(part: Part, labels: Labels | None, rows: Sequence[int], thumbnails: Sequence[Array]) -> Part:
    for label, count in labels.counts().items() if labels else ():
        part.classes.add(label=label, rows=count)
    for row, pixels in zip(rows, thumbnails, strict=True):
        part.preview.add(label=labels.classes[labels.codes[row]] if labels else "", png=thumbnail(pixels, 0, 255))
    return part
