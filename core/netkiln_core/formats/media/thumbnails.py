"""Arrays as small pictures, for people to look at."""

from io import BytesIO

import numpy as np
from PIL import Image

from netkiln.protocol.tensors import Array

_MAX_SIDE = 96


def thumbnail(image: Array, black: float, white: float) -> bytes:
    """A PNG of [channels, height, width]: the first three channels as colours, or else the first as grey."""
    value_span = (white - black) or 1  # A constant image has no span.
    scaled = (image[:3].astype(float) - black) * (255 / value_span)
    pixels = scaled.round().clip(0, 255).astype(np.uint8)
    is_colour = len(pixels) == 3
    picture = Image.fromarray(pixels.transpose(1, 2, 0) if is_colour else pixels[0])
    picture.thumbnail((_MAX_SIDE, _MAX_SIDE))
    png = BytesIO()
    picture.save(png, "PNG")
    return png.getvalue()
