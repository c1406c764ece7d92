"""Arrays as small pictures, for people to look at."""

from io import BytesIO

import numpy as np
from PIL import Image

from netkiln.protocol.tensors import Array

_MAX_SIDE = 96


def thumbnail(image: Array, black: float, white: float) -> bytes:
    """A PNG of [channels, height, width]: the first three channels as colours, or else the first as grey."""
    pixels = ((image[:3].astype(float) - black) * (255 / (white - black or 1))).round().clip(0, 255).astype(np.uint8)
    picture, png = Image.fromarray(pixels.transpose(1, 2, 0) if len(pixels) == 3 else pixels[0]), BytesIO()
    picture.thumbnail((_MAX_SIDE, _MAX_SIDE))
    picture.save(png, "PNG")
    return png.getvalue()
