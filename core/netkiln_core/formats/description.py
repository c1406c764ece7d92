"""Reads a file once, when it is stored, so that a job can be checked at submission without opening it."""

import math
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
from netkiln.files.array_parts import ArrayPart
from netkiln.files.arrays import StoredArray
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
_THUMBNAIL_SIDE = 48
# Which part a folder belongs to is only known after all files are read, so more folders than are shown get a thumbnail.
_MAX_FOLDERS_WITH_THUMBNAIL = 8 * PREVIEW_ROWS

ValueRange = tuple[float, float]
"""The least and the greatest pixel value."""


def describe(file: BinaryIO, name: str, max_bytes: int, encoding: str = "") -> Dataset:
    """Summarises a file: its format and, for each of its parts, the rows, classes or columns, and a preview."""
    with open_source(file, name, max_bytes, encoding) as source:
        dataset = Dataset(name=name, format=source.format, description_format=DESCRIPTION_FORMAT)
        if isinstance(source, DocumentSource):
            from netkiln_core.formats.tables.describing import describe_document

            dataset.parts.append(describe_document(source))
            dataset.encoding = source.encoding
            dataset.warnings.extend(source.warnings)
        elif isinstance(source, FolderSource):
            dataset.MergeFrom(_describe_folder(source, max_bytes))
        else:
            dataset.parts.extend(_array_part(split, part) for split, part in source.parts.items())
        return dataset


def _describe_folder(source: FolderSource, max_bytes: int) -> Dataset:
    """A folder's files may be labelled by class folders, by tables that name them, or by both."""
    media = MediaTables(source, max_bytes)
    dataset = Dataset(encoding=source.encoding)
    for name, media_table in media.tables.items():
        dataset.tables.append(_media_table_part(name, media, media_table))
    try:
        dataset.parts.extend(_audio_parts(source) if media.is_mostly_audio else _image_parts(source))
        dataset.skipped_files = source.skipped_files
    except (InvalidInput, OverLimit):
        if not dataset.tables:  # With tables, the files need not be in class folders.
            raise
    fewest_classes = min((len(part.classes) for part in dataset.parts), default=0)
    if dataset.tables and fewest_classes < 2:  # The folders are not classes, so only the tables can label the files.
        del dataset.parts[:]
        dataset.parts.extend(dataset.tables)
    return dataset


def _media_table_part(name: str, media: MediaTables, media_table: MediaTable) -> Part:
    from netkiln_core.formats.tables.describing import describe_table

    part = describe_table(media_table.table)
    part.name = name
    part.element_type = media.medium(media_table)
    if part.element_type != "audio":
        first_rows = media_table.table.rows(0, PREVIEW_ROWS)
        if _deep_range_of_rows(media, media_table, first_rows):  # Only then is it worth reading every file.
            part.deep_range.extend(_deep_range_of_rows(media, media_table, media_table.table))
    for column in part.columns:
        if column.name == media_table.column:
            column.role = "media"
        elif column.role == "media":  # Only one column's files are read, so any other column of file names is unused.
            column.role = "id"
    return part


def _combined_range(ranges: Sequence[ValueRange | None]) -> Sequence[float]:
    """The overall range of files with more than 8 bits a channel, if they are the majority. 8-bit files have None."""
    known = [value_range for value_range in ranges if value_range]
    if len(known) <= len(ranges) / 2:
        return []
    return [np.min(known), np.max(known)]


def _deep_range_of_rows(media: MediaTables, media_table: MediaTable, rows: "Table") -> Sequence[float]:
    """The combined range of the files that `rows` name."""
    ranges = []
    for _, content in media.contents(media_table, rows):
        with suppress(InvalidInput, OverLimit):  # A job reports the files that cannot be used.
            ranges.append(image_files.deep_range(image_files.first_frame(content), ""))
    return _combined_range(ranges)


def _audio_parts(source: FolderSource) -> list[Part]:
    paths = (member.path for member in source.members(audio=True))
    parts = []
    for split, class_by_path in classes_by_part(source.name, paths).items():
        part = Part(name=split, rows=len(class_by_path), element_type="audio")
        _add_classes(part, folder_labels(source.name, class_by_path))
        parts.append(part)
    return parts


class _ImageSummary(NamedTuple):
    shape: tuple[int, int, int]
    """Channels, height and width."""
    deep_range: ValueRange | None
    thumbnail: Array | None


def _summarise_images(source: FolderSource) -> dict[str, _ImageSummary]:
    """Reads each image once. The first image of a folder also gets a thumbnail."""
    summaries: dict[str, _ImageSummary] = {}
    folders_with_thumbnail: set[str] = set()
    for path, content in source.images():
        if path in summaries:
            raise InvalidInput("BAD_DATA", f"{source.name} holds {path!r} twice. Pack it again.")
        shape = image_files.shape_of(content, repr(path))
        deep_range = image_files.deep_range(content, repr(path))
        pixels = None
        folder = posixpath.dirname(path)
        if folder not in folders_with_thumbnail and len(folders_with_thumbnail) < _MAX_FOLDERS_WITH_THUMBNAIL:
            folders_with_thumbnail.add(folder)
            format = file_format((3, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE), deep_range or ())
            pixels = image_files.decode(content, format, repr(path))
        summaries[path] = _ImageSummary(shape, deep_range, pixels)
    return summaries


def _image_parts(source: FolderSource) -> list[Part]:
    summaries = _summarise_images(source)
    parts = []
    for split, class_by_path in classes_by_part(source.name, summaries).items():
        images = [summaries[path] for path in class_by_path]
        channels, heights, widths = np.array([image.shape for image in images]).T
        typical_shape = [int(channels.max()), int(np.median(heights)), int(np.median(widths))]
        part = Part(name=split, rows=len(images), row_shape=typical_shape, element_type="file")
        part.deep_range.extend(_combined_range([image.deep_range for image in images]))
        labels = folder_labels(source.name, class_by_path)
        _add_classes(part, labels)
        thumbnails = {row: image.thumbnail for row, image in enumerate(images) if image.thumbnail is not None}
        _add_preview(part, labels, thumbnails)
        parts.append(part)
    return parts


def _array_part(split: str, stored: ArrayPart) -> Part:
    arrays = [array for array in (stored.images, stored.labels) if array]
    for array in arrays:
        array.check_length()
    main = arrays[0]
    part = Part(name=split, rows=main.shape[0], row_shape=main.shape[1:], element_type=main.dtype.name)
    part.labels_only = stored.images is None
    thumbnails = _array_thumbnails(stored.images) if stored.images else []
    labels = Labels.of_stored(stored.labels)
    if labels:
        _add_classes(part, labels)
    _add_preview(part, labels, dict(enumerate(thumbnails)))
    return part


def _array_thumbnails(images: StoredArray) -> list[Array]:
    """Small copies of the first rows, from 0 to 255. There are none if the rows do not look like images."""
    if images.column_major:  # In Fortran order, reading even one row means reading the whole array.
        return []
    try:
        shape = image_arrays.infer_shape(images.shape[1:], images.name)
        pixels = image_arrays.as_nchw(images.read(PREVIEW_ROWS), shape, images.name)
        black, white = image_arrays.value_range(pixels, images.name)
    except InvalidInput:
        return []
    channels, height, width = shape
    channels_shown = 3 if channels >= 3 else 1
    stride = math.ceil(max(height, width) / _THUMBNAIL_SIDE)
    small = pixels[:, :channels_shown, ::stride, ::stride].astype(float)
    return list(((small - black) * (255 / (white - black))).round().astype(np.uint8))


def _add_classes(part: Part, labels: Labels) -> None:
    for label, rows in labels.counts().items():
        part.classes.add(label=label, rows=rows)


def _add_preview(part: Part, labels: Labels | None, thumbnails_by_row: Mapping[int, Array]) -> None:
    for row, pixels in list(thumbnails_by_row.items())[:PREVIEW_ROWS]:
        label = labels.classes[labels.codes[row]] if labels else ""
        part.preview.add(label=label, png=thumbnail(pixels, black=0, white=255))
