"""Images given as numbers: their layout and their units."""

import math
from collections.abc import Sequence

import numpy as np

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import ImageFormat

# Channels, height and width.
Chw = tuple[int, int, int]
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # How much red, green and blue count in grey.
# The usual values of black and white.
_USUAL_RANGES = [(0, 1), (-1, 1), (0, 255), (0, 65535)]
# Beyond this many times the training range, the input is in other units, such as 0 to 255 for a model of 0 to 1.
_FAR = 8


def shape_in(format: ImageFormat) -> Chw:
    return format.channels, format.height, format.width


def infer_shape(row_shape: tuple[int, ...], name: str) -> Chw:
    """The shape of stored images. Of three axes, the channels are the first or the last, whichever is shorter."""
    match row_shape:
        case (height, width):
            return 1, height, width
        case (first, middle, last):
            return (last, first, middle) if last < first else (first, middle, last)
        case (size,):
            side = math.isqrt(size)
            example = f"{side}x{side}" if side * side == size else "HEIGHTxWIDTHxCHANNELS"
            raise InvalidInput("WRONG_SHAPE", f"{name} has flat rows of {size:,} numbers. Set image_shape={example}.")
    raise InvalidInput("WRONG_SHAPE", f"{name} has rows of shape {list(row_shape)}, which are not images.")


def parse_image_shape(text: str, default_channels: int) -> Chw:
    """From a spec's image_shape, which is HEIGHTxWIDTH or HEIGHTxWIDTHxCHANNELS."""
    height, width, *channels = map(int, text.split("x"))
    return channels[0] if channels else default_channels, height, width


def flat_shape(size: int, image_shape: str, name: str) -> Chw:
    """For flat rows of `size` numbers. If `image_shape` does not say how many channels there are, the size does."""
    _, height, width = parse_image_shape(image_shape, default_channels=1)
    shape = parse_image_shape(image_shape, default_channels=max(1, size // (height * width)))
    check_fit((size,), shape, name)
    return shape


def fits(row_shape: tuple[int, ...], shape: Chw) -> bool:
    channels, height, width = shape
    is_grey_without_channel_axis = channels == 1 and row_shape == (height, width)
    channels_last, flat = (height, width, channels), (channels * height * width,)
    return is_grey_without_channel_axis or row_shape in (shape, channels_last, flat)


def check_fit(row_shape: tuple[int, ...], shape: Chw, name: str) -> None:
    if not fits(row_shape, shape):
        raise InvalidInput(
            "WRONG_SHAPE",
            f"{name} has rows of shape {list(row_shape)}, but images of shape {list(shape)} (channels, height, width) "
            "are needed. Only image files are resized.",
        )


def as_nchw(array: Array, shape: Chw, name: str) -> Array:
    """Brings images to [rows, channels, height, width]. Flat rows have their channels last, as image_shape does."""
    check_fit(array.shape[1:], shape, name)
    if array.dtype.kind not in "biuf":
        raise InvalidInput("BAD_DATA", f"There is text in {name}, not pixels.")
    if array.shape[1:] == shape:
        return array
    return array.reshape(len(array), shape[1], shape[2], shape[0]).transpose(0, 3, 1, 2)


def extremes(images: Array, name: str, first_row: int = 0) -> tuple[float, float]:
    """The least and the greatest value. It refuses any that is not finite."""
    low, high = float(images.min()), float(images.max())
    if not math.isfinite(high - low):
        row = int(np.isfinite(images).reshape(len(images), -1).all(axis=1).argmin())
        raise InvalidInput("BAD_VALUES", f"Row {first_row + row + 1} of {name} holds NaN or infinity.")
    return low, high


def value_range(images: Array, name: str) -> tuple[float, float]:
    """The values of black and white: a usual range if the data fills most of it, or else the data's own."""
    low, high = extremes(images, name)
    for black, white in _USUAL_RANGES:
        if black <= low and high <= white and high - low > (white - black) / 2:
            return black, white
    return (low, high) if high > low else (low, low + 1)


def file_format(shape: Sequence[int], deep_range: Sequence[float]) -> ImageFormat:
    """For a model that learns from files. `deep_range` is as in a data set's description."""
    channels, height, width = shape
    black, white = value_range(np.array(deep_range), "") if deep_range else (0, 255)
    return ImageFormat(
        channels=channels, height=height, width=width, black=black, white=white, deep_files=bool(deep_range)
    )


def check_values(images: Array, format: ImageFormat, name: str) -> None:
    low, high = extremes(images, name)
    margin = _FAR * (format.white - format.black)
    if low < format.black - margin or high > format.white + margin:
        raise _wrong_units(name, low, high, format)


def check_whole_set(images: Array, format: ImageFormat, name: str) -> None:
    """One image may be nearly black, but a whole data set that is must be in other units."""
    check_values(images, format, name)
    low, high = extremes(images, name)
    if 0 < _FAR * (high - low) < format.white - format.black:
        raise _wrong_units(name, low, high, format)


def _wrong_units(name: str, low: float, high: float, format: ImageFormat) -> InvalidInput:
    return InvalidInput(
        "BAD_VALUES",
        f"The values in {name} run from {low:g} to {high:g}, but the model was trained on {format.black:g} to "
        f"{format.white:g}. Scale them to that range.",
    )


def to_units(pixels: Array, format: ImageFormat) -> Array:
    """From a decoded file's 0 to 255 to the training data's units."""
    return pixels.astype(np.float32) * np.float32((format.white - format.black) / 255) + np.float32(format.black)
