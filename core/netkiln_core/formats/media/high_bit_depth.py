"""Reads image files of more than 8 bits a channel, such as medical scans, without losing precision.

Their values often fill only a small part of the 16-bit range, so scaling that range to 8 bits would erase the detail.
The protos call such files "deep".
"""

import sys
from io import BytesIO
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import ImageFormat

# Pillow's raw modes end in a letter for the byte order: big-endian, little-endian or native, as in "RGB;16B".
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_16_BIT_COLOUR_MODES = ("RGB;16", "RGBA;16", "RGBX;16")
_TIFF_SEPARATE_PLANES = 2
# The values of black and white in ordinary images.
_USUAL_RANGES = ((0, 1), (-1, 1), (0, 255))


def is_high_bit_depth(image: Image.Image) -> bool:
    return has_wide_grey_mode(image) or _has_16_bit_colour(image)


def has_wide_grey_mode(image: Image.Image) -> bool:
    """Whether Pillow holds the image as 16-bit or 32-bit integers (modes "I;16" and "I") or as floats ("F")."""
    return image.mode.startswith(("I", "F"))


def check_readable(image: Image.Image, name: str) -> None:
    """Refuses a 16-bit TIFF that stores each colour in a separate plane, because Pillow decodes those wrongly."""
    tags = getattr(image, "tag_v2", {})
    bits_per_channel = tags.get(ExifTags.Base.BitsPerSample, ())
    has_separate_planes = tags.get(ExifTags.Base.PlanarConfiguration) == _TIFF_SEPARATE_PLANES
    if has_separate_planes and len(bits_per_channel) > 1 and max(bits_per_channel) > 8:
        raise InvalidInput("BAD_IMAGE", f"{name} keeps its 16-bit colours in separate planes. Save it interleaved.")


def uses_raw_values(image: Image.Image, format: ImageFormat) -> bool:
    """Whether a file's values are already in the units of the model's training data.

    If they are not, the whole range of the file's pixel type is mapped onto the model's range from black to white.
    """
    if not is_high_bit_depth(image):
        return False
    if format.deep_files or format.white > 255:
        return True
    has_unusual_range = format.black < format.white and (format.black, format.white) not in _USUAL_RANGES
    return image.mode == "F" and has_unusual_range


def raw_values(image: Image.Image, content: bytes) -> Array:
    """The stored values, as [height, width, channels]. `image` must be newly opened from `content`."""
    if not _has_16_bit_colour(image):
        return _upright_array(image)[..., None]
    # Pillow keeps only the high byte of a 16-bit colour. Decoding in the opposite byte order gives the low one.
    swapped = Image.open(BytesIO(content), formats=[str(image.format)])
    swapped.tile = [tile._replace(args=_with_opposite_byte_order(tile.args)) for tile in swapped.tile]
    high_bytes = _upright_array(image)[..., :3]
    low_bytes = _upright_array(swapped)[..., :3]
    return np.asarray(256 * high_bytes + low_bytes)


def _upright_array(image: Image.Image) -> Array:
    return np.asarray(ImageOps.exif_transpose(image), np.float32)


def _raw_mode(decoder_args: object) -> str:
    """How a tile's pixels are stored. A decoder's arguments are that mode, or a tuple that starts with it."""
    if isinstance(decoder_args, tuple) and decoder_args:
        return str(decoder_args[0])
    return str(decoder_args)


def _has_16_bit_colour(image: Image.Image) -> bool:
    """Pillow reports such an image as plain RGB, so only its tiles' raw mode shows the depth."""
    tiles = getattr(image, "tile", None)
    if not tiles:
        return False
    mode_without_byte_order = _raw_mode(tiles[0].args)[:-1]
    return mode_without_byte_order in _16_BIT_COLOUR_MODES


def _with_opposite_byte_order(decoder_args: Any) -> Any:
    mode = _raw_mode(decoder_args)
    swapped_mode = mode[:-1] + _OPPOSITE_BYTE_ORDER[mode[-1]]
    return (swapped_mode, *decoder_args[1:]) if isinstance(decoder_args, tuple) else swapped_mode
