"""A data set's images, decoded once into the worker's cache, with what the defaults need to know of them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import ImageFormat
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.media import drawings, image_arrays
from netkiln_core.formats.selection import Selection
from netkiln_core.kinds.base.job_data import JobData
from netkiln_core.sizing.layouts import Shape
from netkiln_workers.cache import Cache
from netkiln_workers.training.problem import TrainingContext
from netkiln_workers.training.streaming import RowFile, Rows

_CACHE_FORMAT = 3
# Statistics come from a sample of about this many pixel values.
_SAMPLE_VALUES = 1 << 22
# The nearest neighbours are found among a sample of so many images, which are shrunk to so many pixels a side.
_NEIGHBOUR_SAMPLE = 8000
_NEIGHBOUR_SIDE = 14


class ImageSet(NamedTuple):
    images: Rows
    labels: Labels
    format: ImageFormat
    neighbour_error: float
    """The share of images whose nearest neighbour, by its pixels, has another label."""


def measured(images: Rows, labels: Labels, black: float, white: float) -> ImageSet:
    channels, height, width = images.shape[1:]
    format = ImageFormat(channels=channels, height=height, width=width, black=black, white=white)
    pixels = (sample(images, np.arange(len(images))) - black) * (255 / (white - black))
    greys = np.einsum("nchw,c->nhw", pixels[:, :3], image_arrays.LUMA) if channels >= 3 else pixels[:, 0]
    if drawing := drawings.measure(greys):
        format.drawing.CopyFrom(drawing)
    return ImageSet(images, labels, format, _neighbour_error(images, labels.codes))


def sample(images: Rows, rows: Array) -> Array:
    """Enough of these `rows` for statistics, from all over the file."""
    count = min(len(rows), 1500, max(64, _SAMPLE_VALUES // int(np.prod(images.shape[1:]))))
    return np.asarray(images[np.random.default_rng(0).choice(rows, count, replace=False)], np.float32)


def _neighbour_error(images: Rows, codes: Array) -> float:
    """A quarter of a sample is classified by its nearest neighbours among the rest."""
    rows = np.random.default_rng(0).permutation(len(images))[:_NEIGHBOUR_SAMPLE]
    query_count = len(rows) // 4
    if not query_count:
        return 0.0
    # In small pieces, since the images may be large and on disk.
    pieces = (torch.from_numpy(images[rows[start : start + 64]]).float() for start in range(0, len(rows), 64))
    side = min(_NEIGHBOUR_SIDE, *images.shape[2:])
    shrunk = torch.cat([nn.functional.adaptive_avg_pool2d(piece, side).flatten(1) for piece in pieces])
    queries, references = shrunk[:query_count], shrunk[query_count:]
    nearest = torch.cat([torch.cdist(some, references).argmin(dim=1) for some in queries.split(250)]).numpy()
    return float(np.mean(codes[rows[:query_count]] != codes[rows[query_count:]][nearest]))


def load_image_set(context: TrainingContext, selection: Selection, shape: Shape) -> ImageSet:
    """The images stay on disk, in the worker's cache."""
    attempt = context.attempt
    decoding = image_arrays.file_format(shape, selection.part.deep_range)
    are_bytes = not decoding.deep_files if selection.has_files else np.dtype(selection.part.element_type) == np.uint8
    dtype = "uint8" if are_bytes else "float32"

    def images_in(folder: Path) -> RowFile:
        return RowFile(folder / "images", (selection.part.rows, *shape), dtype)

    def write(folder: Path) -> None:
        labels, black, white = _decode_to_file(context.data, selection, decoding, dtype, folder / "images")
        _, _, format, neighbour_error = measured(images_in(folder), labels, black, white)
        format.deep_files = decoding.deep_files
        np.savez(folder / "facts", classes=labels.classes, codes=labels.codes, neighbour_error=neighbour_error)
        (folder / "format").write_bytes(format.SerializeToString())

    key = _CACHE_FORMAT, selection.label_dataset.id, selection.part.name, shape
    folder = attempt.with_retries(lambda: Cache(attempt.store).folder(selection.dataset.id, key, write))
    format = ImageFormat.FromString((folder / "format").read_bytes())
    with np.load(folder / "facts.npz") as facts:
        labels = Labels(facts["classes"].tolist(), facts["codes"])
        return ImageSet(images_in(folder), labels, format, float(facts["neighbour_error"]))


def _decode_to_file(
    data: JobData, selection: Selection, format: ImageFormat, dtype: str, path: Path
) -> tuple[Labels, float, float]:
    """Returns the labels, and the values of black and white."""
    name = selection.dataset.name
    extremes: list[float] = []
    with path.open("wb") as file:

        def put(first_row: int, images: Array) -> None:
            data.job.tick()
            if format.deep_files:
                images = image_arrays.to_units(images, format)
            images = np.ascontiguousarray(images, dtype)
            file.seek(first_row * images[0].nbytes)
            file.write(images.data)
            if not selection.has_files:
                extremes.extend(image_arrays.extremes(images, name, first_row))

        labels = selection.decode(data.open_dataset, format, data.max_bytes, put)
    assert labels
    if selection.has_files:
        return labels, format.black, format.white
    return labels, *image_arrays.value_range(np.array(extremes), name)
