"""Makes an image file look like the training images, for models of marks on a plain background, such as digits.

`measure` finds what the training images share: their background, their framing and their contrast. The `match_`
functions then give those to a new image. Each is only turned on if it would leave nearly every training image as it
is, so it cannot erase what tells the classes apart.

A "level" is a grey value from 0 to 255. A pixel's "ink" is how far its level is from the background's.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Drawing

# The share of the training images that must have a property for it to be matched.
_NEARLY_ALL = 0.99
_MIN_SIDE = 4
# A background between these levels is too close to its own inverse for the two to be told apart.
_MID_GREY_LOW = 90
_MID_GREY_HIGH = 165
# Levels that differ by no more than this count as the same shade.
_LEVEL_TOLERANCE = 26
# The share of the border that must be background. Marks may cover the rest, as in a tightly cropped image.
_MIN_BACKGROUND_SHARE = 0.3
# How far marks may be off centre, as a share of the image, and how far their size may be off, as a share of the usual.
_FRAMING_TOLERANCE = 0.2
# An image has full contrast if its strongest ink is at least this share of the strongest possible.
_FULL_CONTRAST = 0.75


class _Polarity(Enum):
    """How an image's background compares with that of the training images."""

    SAME = auto()
    INVERTED = auto()
    OTHER = auto()


class _Box(NamedTuple):
    """The bounding box of an image's marks, in pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    def extent(self, size: tuple[int, int]) -> float:
        """The larger of the shares of an image's width and height that the box covers."""
        width, height = size
        return max((self.right - self.left) / width, (self.bottom - self.top) / height)

    def is_framed(self, size: tuple[int, int], usual_extent: float) -> bool:
        """Whether the box is roughly centred in an image of this size, and roughly of the usual extent."""
        width, height = size
        centre_x = (self.left + self.right) / 2 / width
        centre_y = (self.top + self.bottom) / 2 / height
        is_centred = max(abs(centre_x - 0.5), abs(centre_y - 0.5)) <= _FRAMING_TOLERANCE
        return is_centred and abs(self.extent(size) / usual_extent - 1) <= _FRAMING_TOLERANCE


def measure(greys: Array) -> Drawing | None:
    """Finds what a sample of training images share, or returns None if they are not marks on one plain background.

    `greys` is [rows, height, width], from 0 to 255.
    """
    rows, height, width = greys.shape
    if min(height, width) < _MIN_SIDE:
        return None
    background = float(np.median([_border(grey) for grey in greys]))
    if _MID_GREY_LOW < background < _MID_GREY_HIGH:
        return None
    share_on_background = np.mean([_polarity(grey, background) is _Polarity.SAME for grey in greys])
    if share_on_background < _NEARLY_ALL:
        return None

    inks = [_ink(grey, background) for grey in greys]
    boxes = [box for box in map(_bounding_box, inks) if box]
    if not boxes:
        return None
    size = width, height
    extent = float(np.median([box.extent(size) for box in boxes]))
    framed_rows = sum(box.is_framed(size, extent) for box in boxes)
    share_at_full_contrast = np.mean([ink.max() >= _FULL_CONTRAST * _max_ink(background) for ink in inks])
    return Drawing(
        background=background / 255,
        extent=extent if framed_rows >= _NEARLY_ALL * rows else 0,
        full_contrast=bool(share_at_full_contrast >= _NEARLY_ALL),
    )


def match_background(image: Image.Image, drawing: Drawing) -> Image.Image:
    """Inverts an image of the opposite polarity, and evens out a background of another shade, such as grey paper."""
    background = 255 * drawing.background
    grey = _grey(image)
    polarity = _polarity(grey, background)
    if polarity is _Polarity.SAME:
        return image
    if polarity is _Polarity.INVERTED:
        return ImageOps.invert(image)

    border_dark, border_median, border_light = np.percentile(_border(grey), [20, 50, 80]).tolist()
    has_light_marks = float(grey.max()) - border_median > border_median - float(grey.min())
    # The paper's level is taken from the side nearer to the marks, so that uneven lighting does not count as ink.
    if has_light_marks:
        paper = border_light
        max_ink_on_paper = 255 - paper
    else:
        paper = border_dark
        max_ink_on_paper = paper
    gain = _max_ink(background) / max(max_ink_on_paper, 1)
    needs_light_marks = _is_dark(background)
    if has_light_marks != needs_light_marks:
        gain = -gain
    return _remap_levels(image, paper, background, gain)


def match_framing(image: Image.Image, drawing: Drawing, size: tuple[int, int]) -> Image.Image:
    """Crops or pads around marks that are off-centre, or much smaller or larger than in training.

    `size` is the width and height that the model takes. The result has that aspect ratio, but is not yet resized.
    """
    if not drawing.extent:
        return image
    background = 255 * drawing.background
    box = _bounding_box(_ink(_grey(image), background))
    if not box:
        return image
    model_width, model_height = size
    has_model_aspect = image.width * model_height == image.height * model_width
    if has_model_aspect and box.is_framed(image.size, drawing.extent):
        return image
    # This is the size of a window, centred on the marks, in which they have the training images' extent.
    width, height = (max(1, round(side * box.extent(size) / drawing.extent)) for side in size)
    corner = (box.left + box.right - width) // 2, (box.top + box.bottom - height) // 2
    return crop_or_pad(image, corner, (width, height), fill_level=round(background))


def match_contrast(image: Image.Image, drawing: Drawing) -> Image.Image:
    """Strengthens faint marks, such as thin strokes after scaling down. An almost blank image is left alone."""
    if not drawing.full_contrast:
        return image
    background = 255 * drawing.background
    peak_ink = float(_ink(_grey(image), background).max())
    if _LEVEL_TOLERANCE / 4 < peak_ink < _FULL_CONTRAST * _max_ink(background):
        return _remap_levels(image, background, background, gain=_max_ink(background) / peak_ink)
    return image


def crop_or_pad(
    image: Image.Image, corner: tuple[int, int], size: tuple[int, int], fill_level: int | None = None
) -> Image.Image:
    """Cuts out the window of `size` whose top left is at `corner`.

    Where the window reaches outside the image, it is filled with `fill_level`, or else with the border's colour.
    """
    if corner == (0, 0) and size == image.size:
        return image
    fill = np.median(_border(np.asarray(image)), axis=0) if fill_level is None else fill_level
    fill_by_channel = np.broadcast_to(fill, len(image.getbands())).astype(int).tolist()
    window = Image.new(image.mode, size, tuple(fill_by_channel))
    left, top = corner
    window.paste(image, (-left, -top))
    return window


def _grey(image: Image.Image) -> Array:
    return np.asarray(image if image.mode == "L" else image.convert("L"))


def _border(pixels: Array) -> Array:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _polarity(grey: Array, background: float) -> _Polarity:
    """Judges an image's background by its border."""
    border = _border(grey).astype(np.float32)
    same_pixels = np.count_nonzero(np.abs(border - background) <= _LEVEL_TOLERANCE)
    inverted_pixels = np.count_nonzero(np.abs(border - (255 - background)) <= _LEVEL_TOLERANCE)
    if max(same_pixels, inverted_pixels) < _MIN_BACKGROUND_SHARE * len(border):
        return _Polarity.OTHER
    return _Polarity.SAME if same_pixels >= inverted_pixels else _Polarity.INVERTED


def _is_dark(level: float) -> bool:
    return level < 128


def _max_ink(background: float) -> float:
    """The strongest ink possible: that of white on a dark background, or of black on a light one."""
    return max(background, 255 - background)


def _ink(grey: Array, background: float) -> Array:
    """How much lighter each pixel is than a dark background, or how much darker than a light one."""
    if _is_dark(background):
        return np.subtract(grey, background, dtype=np.float32)
    return np.subtract(background, grey, dtype=np.float32)


def _bounding_box(ink: Array) -> _Box | None:
    """The box around all ink of more than a third of the strongest. None for a blank image."""
    column_peaks = ink.max(axis=0)
    row_peaks = ink.max(axis=1)
    peak = row_peaks.max()
    if peak <= _LEVEL_TOLERANCE:
        return None
    columns = np.flatnonzero(column_peaks > peak / 3)
    rows = np.flatnonzero(row_peaks > peak / 3)
    return _Box(left=int(columns[0]), top=int(rows[0]), right=int(columns[-1]) + 1, bottom=int(rows[-1]) + 1)


def _remap_levels(image: Image.Image, old_background: float, new_background: float, gain: float) -> Image.Image:
    """Moves the background to a new level, and multiplies each pixel's distance from it by `gain`.

    A pixel that would end up darker than a dark background, or lighter than a light one, becomes background.
    """
    levels = new_background + (np.arange(256) - old_background) * gain
    levels = levels.clip(new_background, 255) if _is_dark(new_background) else levels.clip(0, new_background)
    lookup_table = levels.round().astype(int).tolist()
    return image.point(lookup_table * len(image.getbands()))  # Pillow takes one table for each channel, end to end.
