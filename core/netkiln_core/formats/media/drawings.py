"""Marks on a plain background, such as digits: what the training images share, and making a file match it.

A rule is only turned on if it would leave nearly every training image as it is, so it cannot erase what tells the
classes apart.
"""

import numpy as np
from PIL import Image, ImageOps

from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Drawing

_NEARLY_ALL = 0.99
_NEAR = 26  # Grey levels, of 255.
_PLAIN_SHARE = 0.3  # Of the border. Marks may cover the rest, as in a tightly cropped image.
_FRAMING_SLACK = 0.2
_FULL_CONTRAST = 0.75


def measure(greys: Array) -> Drawing | None:
    """`greys` is a sample of the training images, as [rows, height, width] from 0 to 255."""
    if min(greys.shape[1:]) < 4:
        return None
    level = float(np.median([_border(grey) for grey in greys]))
    if 90 < level < 165 or np.mean([_polarity(grey, level) == 1 for grey in greys]) < _NEARLY_ALL:
        return None
    inks = [_ink(grey, level) for grey in greys]
    frames = [frame for ink in inks if (frame := _frame(ink))]
    if not frames:
        return None
    size = greys.shape[2], greys.shape[1]
    extent = float(np.median([_extent(frame, size) for frame in frames]))
    framed = sum(_is_framed(frame, size, extent) for frame in frames) >= _NEARLY_ALL * len(greys)
    full = np.mean([ink.max() >= _FULL_CONTRAST * _room(level) for ink in inks]) >= _NEARLY_ALL
    return Drawing(background=level / 255, extent=extent if framed else 0, full_contrast=bool(full))


def match_background(image: Image.Image, drawing: Drawing) -> Image.Image:
    """Inverts an image of the other polarity, and evens out a background of another shade, such as paper."""
    level, grey = 255 * drawing.background, _grey(image)
    if polarity := _polarity(grey, level):
        return image if polarity == 1 else ImageOps.invert(image)
    dark, middle, light = np.percentile(_border(grey), [20, 50, 80]).tolist()
    light_marks = float(grey.max()) - middle > middle - float(grey.min())
    shade = light if light_marks else dark  # Toward the marks, so that uneven lighting does not count as one.
    gain = _room(level) / max(255 - shade if light_marks else shade, 1)
    return _mapped(image, shade, level, gain if light_marks == (level < 128) else -gain)


def match_framing(image: Image.Image, drawing: Drawing, size: tuple[int, int]) -> Image.Image:
    """Crops or pads around marks that are off-centre, or much smaller or larger than in training."""
    frame = _frame(_ink(_grey(image), 255 * drawing.background)) if drawing.extent else None
    if not frame:
        return image
    left, top, right, bottom = frame
    if image.width * size[1] == image.height * size[0] and _is_framed(frame, image.size, drawing.extent):
        return image
    width, height = (max(1, round(side * _extent(frame, size) / drawing.extent)) for side in size)
    corner = (left + right - width) // 2, (top + bottom - height) // 2
    return cropped(image, corner, (width, height), round(255 * drawing.background))


def match_contrast(image: Image.Image, drawing: Drawing) -> Image.Image:
    """Strengthens faint marks, as thin strokes are once scaled down."""
    level = 255 * drawing.background
    peak = float(_ink(_grey(image), level).max()) if drawing.full_contrast else 0
    if _NEAR / 4 < peak < _FULL_CONTRAST * _room(level):
        return _mapped(image, level, level, _room(level) / peak)
    return image


def cropped(
    image: Image.Image, corner: tuple[int, int], size: tuple[int, int], level: int | None = None
) -> Image.Image:
    """A window that may reach outside the image. There it has the grey `level`, or else the border's colour."""
    if corner == (0, 0) and size == image.size:
        return image
    bands = len(image.getbands())
    colour = np.median(_border(np.asarray(image)), axis=0) if level is None else level
    window = Image.new(image.mode, size, tuple(np.broadcast_to(colour, bands).astype(int).tolist()))
    window.paste(image, (-corner[0], -corner[1]))
    return window


def _grey(image: Image.Image) -> Array:
    return np.asarray(image if image.mode == "L" else image.convert("L"))


def _border(pixels: Array) -> Array:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _polarity(grey: Array, level: float) -> int:
    """1 if the border is plainly at `level`, -1 if it is at the opposite, and otherwise 0."""
    border = _border(grey).astype(np.float32)
    same, opposite = (np.count_nonzero(np.abs(border - shade) <= _NEAR) for shade in (level, 255 - level))
    if max(same, opposite) < _PLAIN_SHARE * len(border):
        return 0
    return 1 if same >= opposite else -1


def _room(level: float) -> float:
    return max(level, 255 - level)


def _ink(grey: Array, level: float) -> Array:
    """How far each pixel is from the background, toward the far end of the scale."""
    return np.subtract(grey, level, dtype=np.float32) if level < 128 else np.subtract(level, grey, dtype=np.float32)


def _frame(ink: Array) -> tuple[int, int, int, int] | None:
    """Left, top, right and bottom of the clear marks."""
    columns, rows = ink.max(axis=0), ink.max(axis=1)
    if (peak := rows.max()) <= _NEAR:
        return None
    xs, ys = np.flatnonzero(columns > peak / 3), np.flatnonzero(rows > peak / 3)
    return int(xs[0]), int(ys[0]), int(xs[-1]) + 1, int(ys[-1]) + 1


def _extent(frame: tuple[int, int, int, int], size: tuple[int, int]) -> float:
    return max((frame[2] - frame[0]) / size[0], (frame[3] - frame[1]) / size[1])


def _is_framed(frame: tuple[int, int, int, int], size: tuple[int, int], extent: float) -> bool:
    offset = max(abs((frame[axis] + frame[axis + 2]) / 2 / size[axis] - 0.5) for axis in (0, 1))
    return offset <= _FRAMING_SLACK and abs(_extent(frame, size) / extent - 1) <= _FRAMING_SLACK


def _mapped(image: Image.Image, old: float, new: float, gain: float) -> Image.Image:
    """Sends the grey `old` to `new`, and scales distances from it. Nothing ends up beyond the background."""
    low, high = (new, 255) if new < 128 else (0, new)
    table = (new + (np.arange(256) - old) * gain).clip(low, high).round().astype(int).tolist()
    return image.point(table * len(image.getbands()))
