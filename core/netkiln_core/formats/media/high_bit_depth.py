"""Image files of more than 8 bits a channel, such as scans. Their values may fill only a sliver of the scale."""

import sys
from io import BytesIO
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import ImageFormat

_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def is_high_bit_depth(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F")) or _has_16_bit_colour(image)


def check_readable(image: Image.Image, name: str) -> None:
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(ExifTags.Base.BitsPerSample, ())
    if tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(bits) > 1 and max(bits) > 8:  # Pillow garbles those.
        raise InvalidInput("BAD_IMAGE", f"{name} keeps its 16-bit colours in separate planes. Save it interleaved.")


def uses_raw_values(image: Image.Image, format: ImageFormat) -> bool:
    """Whether a file's values are already in the model's units. Otherwise its full scale is mapped onto them."""
    if not is_high_bit_depth(image):
        return False
    has_odd_units = format.black < format.white and (format.black, format.white) not in ((0, 1), (-1, 1), (0, 255))
    return format.deep_files or format.white > 255 or (image.mode == "F" and has_odd_units)


def raw_values(image: Image.Image, content: bytes) -> Array:
    """[height, width, channels], turned upright. `content` is the file that `image` has just been opened from."""
    if not _has_16_bit_colour(image):
        return np.asarray(ImageOps.exif_transpose(image), np.float32)[..., None]
    # Pillow keeps only the high byte of each colour. Told that the byte order is the other one, it keeps the low.
    low = Image.open(BytesIO(content), formats=[str(image.format)])
    low.tile = [tile._replace(args=_with_other_byte(tile.args)) for tile in low.tile]
    high_bytes, low_bytes = (np.asarray(ImageOps.exif_transpose(one), np.float32)[..., :3] for one in (image, low))
    return np.asarray(256 * high_bytes + low_bytes)


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _has_16_bit_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", None)
    return tiles is not None and len(tiles) > 0 and _raw_mode(tiles[0].args)[:-1] in ("RGB;16", "RGBA;16", "RGBX;16")


def _with_other_byte(arguments: Any) -> Any:
    mode = _raw_mode(arguments)
    mode = mode[:-1] + _OTHER_BYTE[mode[-1]]
    return (mode, *arguments[1:]) if isinstance(arguments, tuple) else mode
