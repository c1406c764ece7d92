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
from netkiln_core.sizing.layouts import Shape
from netkiln_workers.attempt import Attempt
from netkiln_workers.cache import Cache
from netkiln_workers.training.streaming import RowFile, Rows

_CACHE_FORMAT = 2
_SAMPLE_NUMBERS = 1 << 22
_FEWEST_ROWS_TO_PROBE = 10_000


class ImageSet(NamedTuple):
    images: Rows
    labels: Labels
    format: ImageFormat
    difficulty: float
    """How often an image's nearest neighbour has another label; 0 if there are too few to tell."""


def measured(images: Rows, labels: Labels, black: float, white: float) -> ImageSet:
    channels, height, width = images.shape[1:]
    format = ImageFormat(channels=channels, height=height, width=width, black=black, white=white)
    pixels = (sample(images, np.arange(len(images))) - black) * (255 / (white - black))
    greys = np.einsum("nchw,c->nhw", pixels[:, :3], image_arrays.LUMA) if channels >= 3 else pixels[:, 0]
    if drawing := drawings.measure(greys):
        format.drawing.CopyFrom(drawing)
    return ImageSet(images, labels, format, _neighbour_error(images, labels.codes))


def sample(images: Rows, rows: Array) -> Array:
    """Enough rows for statistics, from all over the file."""
    count = min(len(rows), 1500, max(64, _SAMPLE_NUMBERS // int(np.prod(images.shape[1:]))))
    return np.asarray(images[np.random.default_rng(0).choice(rows, count, replace=False)], np.float32)


def _neighbour_error(images: Rows, codes: Array) -> float:
    if len(images) < _FEWEST_ROWS_TO_PROBE:
        return 0
    rows = np.random.default_rng(0).permutation(len(images))[:8000]
    pieces = (torch.from_numpy(images[some]).float() for some in np.array_split(rows, 125))
    small = torch.cat([nn.functional.adaptive_avg_pool2d(piece, (14, 14)).flatten(1) for piece in pieces])
    nearest = torch.cat([torch.cdist(some, small[2000:]).argmin(dim=1) for some in small[:2000].split(250)]).numpy()
    return float(np.mean(codes[rows[:2000]] != codes[rows[2000:]][nearest]))


def load_image_set(attempt: Attempt, selection: Selection, shape: Shape) -> ImageSet:
    format = image_arrays.file_format(shape, selection.part.deep_range)
    as_bytes = not format.deep_files if selection.has_files else np.dtype(selection.part.element_type) == np.uint8
    whole_shape, dtype = (selection.part.rows, *shape), "uint8" if as_bytes else "float32"
    store, name = attempt.store, selection.dataset.name

    def write(folder: Path) -> None:
        extremes: list[float] = []
        with (folder / "images").open("wb") as file:

            def put(row: int, images: Array) -> None:
                attempt.tick()
                images = image_arrays.to_units(images, format) if format.deep_files else images
                file.seek(row * (images := np.ascontiguousarray(images, dtype))[0].nbytes)
                file.write(images.data)
                if not selection.has_files:
                    extremes.extend(image_arrays.extremes(images, name, row))

            labels = selection.decode(store.datasets.open, format, store.settings.max_data_bytes, put)
        assert labels
        black, white = image_arrays.value_range(np.array(extremes), name) if extremes else (format.black, format.white)
        found = measured(RowFile(folder / "images", whole_shape, dtype), labels, black, white)
        found.format.deep_files = format.deep_files
        np.savez(folder / "facts", classes=labels.classes, codes=labels.codes, difficulty=found.difficulty)
        (folder / "format").write_bytes(found.format.SerializeToString())

    how = _CACHE_FORMAT, selection.label_dataset.id, selection.part.name, shape
    folder = attempt.with_retries(lambda: Cache(store).folder(selection.dataset.id, how, write))
    with np.load(folder / "facts.npz") as facts:
        labels, difficulty = Labels(facts["classes"].tolist(), facts["codes"]), float(facts["difficulty"])
    measured_format = ImageFormat.FromString((folder / "format").read_bytes())
    return ImageSet(RowFile(folder / "images", whole_shape, dtype), labels, measured_format, difficulty)
