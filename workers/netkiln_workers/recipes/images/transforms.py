"""Images as a network's input: scaling them inside the graph, and warping them on the device."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.specs import Augmentation
from netkiln_core.sizing.layouts import Shape
from netkiln_workers.recipes.images.image_sets import sample
from netkiln_workers.training.streaming import Rows


class Standardise(nn.Module):
    """Gives each channel a mean of 0 and a standard deviation of 1, by a sample of the training rows."""

    mean: Tensor
    gain: Tensor
    from_data = True

    def __init__(self, images: Rows, rows: Array, enabled: bool) -> None:
        """If it is not `enabled`, it only converts the images to fp32."""
        super().__init__()
        some = sample(images, rows)
        mean = some.mean(axis=(0, 2, 3), keepdims=True, dtype=np.float64)
        spread = some.std(axis=(0, 2, 3), keepdims=True, dtype=np.float64)
        if not enabled:
            mean, spread = np.zeros_like(mean), np.ones_like(spread)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("gain", torch.tensor(1 / np.where(spread > 0, spread, 1), dtype=torch.float32))

    def forward(self, images: Tensor) -> Tensor:
        return images.to(torch.float32, copy=True).sub_(self.mean).mul_(self.gain)


def warp(spec: Augmentation, shape: Shape, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Gives each image its own random affine map. It draws from the device's generator, as a CUDA graph needs."""
    max_shift = 2 * (spec.shift or 0)  # The sampling grid runs from -1 to 1, so a whole side is 2.
    bounds = [math.radians(spec.rotate_degrees or 0), spec.scale or 0, max_shift, max_shift]
    if not any(bounds) and not spec.flip:
        return lambda images: images
    _, height, width = shape
    # A shift alone moves by whole pixels, which keeps fine texture sharp.
    mode = "bilinear" if spec.rotate_degrees or spec.scale else "nearest"
    limits = torch.tensor([*bounds, 1.0], device=device)[:, None]
    ys, xs = torch.meshgrid(_pixel_centres(height, device), _pixel_centres(width, device), indexing="ij")
    points = torch.stack([xs, ys, torch.ones_like(xs)]).flatten(1)

    def apply(images: Tensor) -> Tensor:
        angle, zoom, right, down, coin = (torch.rand(5, len(images), device=device) * 2 - 1) * limits
        cos, sin = angle.cos() * (1 + zoom), angle.sin() * (1 + zoom)
        mirror = torch.where(coin < 0, -1, 1) if spec.flip else 1
        # The ratios of the sides keep a rotation from shearing an image that is not square.
        x_row = [cos * mirror, -sin * (height / width), right]
        y_row = [sin * mirror * (width / height), cos, down]
        matrices = torch.stack([*x_row, *y_row], dim=1).view(-1, 3)
        grid = (matrices @ points).view(-1, 2, height, width).permute(0, 2, 3, 1)
        return nn.functional.grid_sample(images.float(), grid, mode, padding_mode="border", align_corners=False)

    return apply


def _pixel_centres(count: int, device: torch.device) -> Tensor:
    """On an axis that runs from -1 to 1."""
    return (torch.arange(count, device=device) * 2 + 1) / count - 1
