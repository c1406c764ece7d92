"""Images as a network's input: loading them, scaling them inside the graph, and warping them on the device."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.costs import Shape
from netkiln.data.labels import Labels
from netkiln.data.selection import Selection
from netkiln.inference import drawings, image_arrays
from netkiln.specs import Augmentation
from netkiln.tensors import Array
from netkiln.v1.models_pb2 import ImageFormat
from netkiln_workers.attempt import Attempt

_SAMPLE_NUMBERS = 1 << 24
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def load_images(attempt: Attempt, selection: Selection, shape: Shape) -> tuple[Array, Labels, ImageFormat]:
    format = ImageFormat(channels=shape[0], height=shape[1], width=shape[2], black=0, white=255)
    images, labels = attempt.load(selection, format)
    assert labels
    images = np.ascontiguousarray(images, np.uint8 if images.dtype == np.uint8 else np.float32)
    if not selection.has_files:
        format.black, format.white = image_arrays.value_range(images, selection.dataset.name)
    sample = (_sample(images, np.arange(len(images))) - format.black) * (255 / (format.white - format.black))
    greys = np.einsum("nchw,c->nhw", sample[:, :3], _LUMA) if shape[0] >= 3 else sample[:, 0]
    if drawing := drawings.measure(greys):
        format.drawing.CopyFrom(drawing)
    return images, labels, format


def _sample(images: Array, rows: Array) -> Array:
    """Enough rows for statistics, from all over the file."""
    count = min(len(rows), 1500, max(64, _SAMPLE_NUMBERS // images[0].size))
    return np.asarray(images[np.random.default_rng(0).choice(rows, count, replace=False)], np.float32)


class Standardise(nn.Module):
    mean: Tensor
    gain: Tensor

    def __init__(self, images: Array, rows: Array) -> None:
        super().__init__()
        sample = _sample(images, rows)
        mean, spread = (f(sample, axis=(0, 2, 3), keepdims=True, dtype=np.float64) for f in (np.mean, np.std))
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("gain", torch.tensor(1 / np.where(spread > 0, spread, 1), dtype=torch.float32))

    def forward(self, images: Tensor) -> Tensor:
        return (images.float() - self.mean) * self.gain


def warp(spec: Augmentation, shape: Shape, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Gives each image its own random affine map. It draws from the device's generator, which replay advances."""
    # The grid runs from -1 to 1, so a whole side is 2.
    bounds = [math.radians(spec.rotate_degrees or 0), spec.scale or 0, 2 * (spec.shift or 0), 2 * (spec.shift or 0)]
    if not any(bounds) and not spec.flip:
        return lambda images: images
    _, height, width = shape
    limits = torch.tensor([*bounds, 1.0], device=device)[:, None]
    ys, xs = torch.meshgrid(*((torch.arange(n, device=device) * 2 + 1) / n - 1 for n in (height, width)), indexing="ij")
    points = torch.stack([xs, ys, torch.ones_like(xs)]).flatten(1)

    def apply(images: Tensor) -> Tensor:
        angle, zoom, right, down, coin = (torch.rand(5, len(images), device=device) * 2 - 1) * limits
        cos, sin = angle.cos() * (1 + zoom), angle.sin() * (1 + zoom)
        mirror = torch.where(coin < 0, -1, 1) if spec.flip else 1
        matrix = [cos * mirror, -sin * (height / width), right, sin * mirror * (width / height), cos, down]
        grid = (torch.stack(matrix, dim=1).view(-1, 3) @ points).view(-1, 2, height, width).permute(0, 2, 3, 1)
        return nn.functional.grid_sample(images.float(), grid, padding_mode="border", align_corners=False)

    return apply
