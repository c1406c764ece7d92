"""Brings an image file of any size and colour mode to the form that a model takes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageStat, UnidentifiedImageError

from netkiln.errors import InvalidInput, NetkilnError, OverLimit
from netkiln.files.archives import is_zip_start
from netkiln.files.folders import MAX_FILE_BYTES, FolderSource
from netkiln.files.sources import open_source
from netkiln.protocol.limits import MAX_IMAGE_PIXELS
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import ImageFormat
from netkiln_core.formats.media import drawings, high_bit_depth
from netkiln_core.formats.media.image_arrays import LUMA

MAX_FRAMES = 2000
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP")
# A large file is first shrunk by a whole factor, which is quick. A drawing stays larger, to be cropped later.
_DRAWING_SIDE = 512


@contextmanager
def _opened(content: bytes, name: str) -> Iterator[Image.Image]:
    try:
        image = Image.open(BytesIO(content), formats=_FORMATS)
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        high_bit_depth.check_readable(image, name)
        yield image
    except Image.DecompressionBombError:
        raise OverLimit("IMAGE_TOO_LARGE", f"{name} has more than {MAX_IMAGE_PIXELS:,} pixels.") from None
    except UnidentifiedImageError:
        raise InvalidInput("BAD_IMAGE", f"{name} is corrupt, or not an image in {', '.join(_FORMATS)} form.") from None
    except (NetkilnError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise InvalidInput("BAD_IMAGE", f"{name} is a corrupt image: {error}.") from error


def shape_of(content: bytes, name: str) -> tuple[int, int, int]:
    """Channels (1 or 3), height and width, from the header. A PNG's checksums are verified too."""
    with _opened(content, name) as image:
        turned = image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        width, height = image.size[::-1] if turned else image.size
        channels = 1 if Image.getmodebase(image.mode) == "L" else 3
        image.verify()
    return channels, height, width


def decode(content: bytes, format: ImageFormat, name: str) -> Array:
    """Pixels as [channels, height, width], with the model's black at 0 and its white at 255.

    They are bytes, unless the file has more depth than that and the model can use it. An image of another aspect is
    padded, never stretched.
    """
    with _opened(content, name) as image:
        return _pixels(image, format, content, name)


def deep_range(content: bytes, name: str) -> tuple[float, float] | None:
    """The least and greatest value in a file of more than 8 bits a channel. None for any other."""
    if not content.startswith((b"\x89PNG", b"II", b"MM")):  # Only PNG and TIFF can be deep.
        return None
    with _opened(content, name) as image:
        if not high_bit_depth.is_high_bit_depth(image):
            return None
        values = _check_finite(high_bit_depth.raw_values(image, content), name)
        return float(values.min()), float(values.max())


def frame_count(content: bytes) -> int:
    with suppress(NetkilnError), _opened(content, "") as image:
        return int(getattr(image, "n_frames", 1))
    return 0


def _packed_frames(content: bytes, name: str) -> list[bytes]:
    """The images in a zip or tar, in the order of the numbers in their names. Nothing if it is neither."""
    if not (is_zip_start(content) or content[257:262] == b"ustar"):
        return []
    with open_source(BytesIO(content), name, MAX_FILE_BYTES) as source:
        frames = dict(source.images()) if isinstance(source, FolderSource) else {}
    return [frames[path] for path in sorted(frames, key=lambda path: re.sub(r"[0-9]+", lambda n: n[0].zfill(12), path))]


def first_frame(content: bytes) -> bytes:
    return (_packed_frames(content, "") or [content])[0]


def decode_frames(content: bytes, format: ImageFormat, most: int, name: str) -> Array:
    """An animated image or an archive of frames. Of more than `most`, that many are taken at even steps."""

    def chosen(count: int, pixels: int = 0) -> list[int]:
        if count > MAX_FRAMES or count * pixels > 10 * MAX_IMAGE_PIXELS:
            raise OverLimit("CLIP_TOO_LONG", f"{name} has {count:,} frames, which is too many. Cut it up.")
        return list(map(round, np.linspace(0, count - 1, min(count, most)).tolist()))

    if frames := _packed_frames(content, name):
        return np.stack([decode(frames[number], format, name) for number in chosen(len(frames))])
    found = []
    with _opened(content, name) as image:
        for number in chosen(getattr(image, "n_frames", 1), image.width * image.height):
            image.seek(number)
            found.append(_pixels(image.copy(), format, content, name))
    return np.stack(found)


def _pixels(image: Image.Image, format: ImageFormat, content: bytes, name: str) -> Array:
    if high_bit_depth.uses_raw_values(image, format):
        pixels = _float_pixels(_check_finite(high_bit_depth.raw_values(image, content), name), format)
    else:
        pixels = _byte_pixels(image, format, name)
    if format.channels in (1, 3):
        return pixels
    if format.channels == 4:  # Trained on RGBA arrays.
        return np.concatenate([pixels, np.full_like(pixels[:1], 255)])
    raise InvalidInput("WRONG_SHAPE", f"The model takes {format.channels} channels, which no image file has.")


def _check_finite(values: Array, name: str) -> Array:
    if not np.isfinite(values).all():
        raise InvalidInput("BAD_IMAGE", f"{name} holds NaN or infinity, which no pixel can be.")
    return values


def _float_pixels(values: Array, format: ImageFormat) -> Array:
    values = (values - np.float32(format.black)) * np.float32(255 / (format.white - format.black))
    if format.channels == 1 and values.shape[2] == 3:
        values = values @ LUMA[:, None]
    size = format.width, format.height
    bands = np.stack([np.asarray(_resize_and_pad(Image.fromarray(band), size)) for band in values.transpose(2, 0, 1)])
    return bands if format.channels == 1 or len(bands) == 3 else bands.repeat(3, axis=0)


def _byte_pixels(image: Image.Image, format: ImageFormat, name: str) -> Array:
    size = format.width, format.height
    drawing = format.drawing if format.HasField("drawing") else None
    working_side = max(4 * max(size), _DRAWING_SIDE if drawing else 0)
    image.draft(None, (working_side, working_side))
    ImageOps.exif_transpose(image, in_place=True)
    image = _flatten_transparency(_to_8_bit(image, name), drawing.background if drawing else 1)
    image = image.convert("L" if format.channels == 1 else "RGB")
    if (factor := max(image.size) // working_side) > 1:
        image = image.reduce(factor)
    if drawing:
        image = drawings.match_background(image, drawing)
        image = drawings.match_framing(image, drawing, size)
    image = _resize_and_pad(image, size)
    if drawing:
        image = drawings.match_contrast(image, drawing)
    return np.asarray(image).reshape(format.height, format.width, -1).transpose(2, 0, 1)


def _to_8_bit(image: Image.Image, name: str) -> Image.Image:
    """Pillow's own conversion clips deep pixels at 255."""
    if not image.mode.startswith(("I", "F")):
        return image
    pixels = _check_finite(np.asarray(image, np.float32), name)
    white = next((white for white in (1, 255) if pixels.max() <= white), 65535) if image.mode in "IF" else 65535
    return Image.fromarray((pixels * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _flatten_transparency(image: Image.Image, background: float) -> Image.Image:
    """Lays a transparent image on the model's background, or on the opposite where it would vanish there."""
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    level = round(255 * background)
    if alpha.getbbox() and abs(ImageStat.Stat(image.convert("L"), alpha).mean[0] - level) < 64:
        level = 255 - level
    ground = Image.new("RGB", image.size, (level,) * 3)
    ground.paste(image, mask=alpha)
    return ground


def _resize_and_pad(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    if image.size == size:
        return image
    scale = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(1, round(side * scale)) for side in image.size)
    # Box averaging undoes an enlargement exactly, where a wider filter would blur a small image further.
    image = image.resize((width, height), Image.Resampling.BOX if scale <= 0.5 else Image.Resampling.BICUBIC)
    return drawings.cropped(image, ((width - size[0]) // 2, (height - size[1]) // 2), size)
