"""Images as a network's input: measuring them, scaling them inside the graph, and warping them on the device."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.inference import drawings, image_arrays
from netkiln.layouts import Shape
from netkiln.specs import Augmentation
from netkiln.tensors import Array
from netkiln.v1.models_pb2 import ImageFormat

_SAMPLE_NUMBERS = 1 << 24
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def image_format(images: Array, name: str, are_files: bool) -> ImageFormat:
    shape = images.shape[1:]
    format = ImageFormat(channels=shape[0], height=shape[1], width=shape[2], black=0, white=255)
    if not are_files:
        format.black, format.white = image_arrays.value_range(images, name)
    sample = (_sample(images, np.arange(len(images))) - format.black) * (255 / (format.white - format.black))
    greys = np.einsum("nchw,c->nhw", sample[:, :3], _LUMA) if shape[0] >= 3 else sample[:, 0]
    if drawing := drawings.measure(greys):
        format.drawing.CopyFrom(drawing)
    return format


def neighbour_error(images: Array, codes: Array) -> float:
    """How often an image's nearest neighbour in a sample has another label: a quick measure of difficulty."""
    rows = np.random.default_rng(0).permutation(len(images))[:8000]
    small = torch.cat([_shrunk(torch.from_numpy(images[some])) for some in np.array_split(rows, 40)])
    nearest = torch.cdist(small[:2000], small[2000:]).argmin(dim=1).numpy()
    return float(np.mean(codes[rows[:2000]] != codes[rows[2000:]][nearest]))


def _shrunk(images: Tensor) -> Tensor:
    return nn.functional.adaptive_avg_pool2d(images.float(), (14, 14)).flatten(1)


def _sample(images: Array, rows: Array) -> Array:
    """Enough rows for statistics, from all over the file."""
    count = min(len(rows), 1500, max(64, _SAMPLE_NUMBERS // images[0].size))
    return np.asarray(images[np.random.default_rng(0).choice(rows, count, replace=False)], np.float32)


class Standardise(nn.Module):
    mean: Tensor
    gain: Tensor
    from_data = True

    def __init__(self, images: Array, rows: Array, on: bool) -> None:
        super().__init__()
        sample = _sample(images, rows)
        mean, spread = (f(sample, axis=(0, 2, 3), keepdims=True, dtype=np.float64) for f in (np.mean, np.std))
        self.register_buffer("mean", torch.tensor(mean * on, dtype=torch.float32))
        self.register_buffer("gain", torch.tensor(1 / np.where(on & (spread > 0), spread, 1), dtype=torch.float32))

    def forward(self, images: Tensor) -> Tensor:
        return (images.float() - self.mean) * self.gain


def warp(spec: Augmentation, shape: Shape, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Gives each image its own random affine map. It draws from the device's generator, which replay advances."""
    # The grid runs from -1 to 1, so a whole side is 2.
    bounds = [math.radians(spec.rotate_degrees or 0), spec.scale or 0, 2 * (spec.shift or 0), 2 * (spec.shift or 0)]
    if not any(bounds) and not spec.flip:
        return lambda images: images
    _, height, width = shape
    mode = "bilinear" if spec.rotate_degrees or spec.scale else "nearest"  # Whole pixels keep fine texture sharp.
    limits = torch.tensor([*bounds, 1.0], device=device)[:, None]
    ys, xs = torch.meshgrid(*((torch.arange(n, device=device) * 2 + 1) / n - 1 for n in (height, width)), indexing="ij")
    points = torch.stack([xs, ys, torch.ones_like(xs)]).flatten(1)

    def apply(images: Tensor) -> Tensor:
        angle, zoom, right, down, coin = (torch.rand(5, len(images), device=device) * 2 - 1) * limits
        cos, sin = angle.cos() * (1 + zoom), angle.sin() * (1 + zoom)
        mirror = torch.where(coin < 0, -1, 1) if spec.flip else 1
        matrix = [cos * mirror, -sin * (height / width), right, sin * mirror * (width / height), cos, down]
        grid = (torch.stack(matrix, dim=1).view(-1, 3) @ points).view(-1, 2, height, width).permute(0, 2, 3, 1)
        return nn.functional.grid_sample(images.float(), grid, mode, padding_mode="border", align_corners=False)

    return apply
