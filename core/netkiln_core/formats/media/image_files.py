"""Decodes an image file of any size and colour mode into the pixels that a model takes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageStat, UnidentifiedImageError

from netkiln.errors import InvalidInput, NetkilnError, OverLimit
from netkiln.files.archives import is_tar_start, is_zip_start
from netkiln.files.folders import MAX_FILE_BYTES, FolderSource
from netkiln.files.sources import open_source
from netkiln.protocol.limits import MAX_IMAGE_PIXELS
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import ImageFormat
from netkiln_core.formats.media import drawings, high_bit_depth
from netkiln_core.formats.media.image_arrays import LUMA

MAX_FRAMES = 2000
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP")
# The first bytes of PNG and TIFF files, which are the only formats here that can have more than 8 bits a channel.
_HIGH_BIT_DEPTH_MAGICS = (b"\x89PNG", b"II", b"MM")
# The EXIF orientations that include a quarter turn, and so swap width and height.
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
_MAX_CLIP_PIXELS = 10 * MAX_IMAGE_PIXELS
# A large image is first shrunk by a whole factor, which is quick, to about this many times the model's size.
_WORKING_SCALE = 4
# A drawing is kept at least this large, because it may yet be cropped to its marks.
_DRAWING_WORKING_SIDE = 512
# Content whose mean grey level is closer than this to a background would be hard to see on it.
_MIN_CONTRAST = 64


@contextmanager
def _opened(content: bytes, name: str) -> Iterator[Image.Image]:
    """Opens an image without decoding it. Pillow's errors inside the block become errors that name the file."""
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
        width, height = image.size
        # A PNG's orientation is not read, because Pillow decodes the whole image to look for its EXIF data.
        if image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS_ORIENTATIONS:
            width, height = height, width
        channels = 1 if Image.getmodebase(image.mode) == "L" else 3
        image.verify()
    return channels, height, width


def decode(content: bytes, format: ImageFormat, name: str) -> Array:
    """Pixels as [channels, height, width], with the model's black at 0 and its white at 255.

    They are uint8, or float32 if the file has more than 8 bits a channel and the model can use them. An image of
    another aspect ratio is padded, never stretched.
    """
    with _opened(content, name) as image:
        return _pixels(image, format, content, name)


def deep_range(content: bytes, name: str) -> tuple[float, float] | None:
    """The least and greatest value in a file of more than 8 bits a channel. None for any other."""
    if not content.startswith(_HIGH_BIT_DEPTH_MAGICS):
        return None
    with _opened(content, name) as image:
        if not high_bit_depth.is_high_bit_depth(image):
            return None
        values = _check_finite(high_bit_depth.raw_values(image, content), name)
        return float(values.min()), float(values.max())


def frame_count(content: bytes) -> int:
    """The number of frames in an image file: 1 unless it is animated, and 0 if it cannot be read."""
    with suppress(NetkilnError), _opened(content, "") as image:
        return int(getattr(image, "n_frames", 1))
    return 0


def _frames_in_archive(content: bytes, name: str) -> list[bytes]:
    """The image files in a zip or tar, in natural order of their names. For any other file, the list is empty."""
    if not (is_zip_start(content) or is_tar_start(content)):
        return []
    with open_source(BytesIO(content), name, MAX_FILE_BYTES) as source:
        frames = dict(source.images()) if isinstance(source, FolderSource) else {}
    return [frames[path] for path in sorted(frames, key=_natural_sort_key)]


def _natural_sort_key(path: str) -> str:
    """Pads numbers with zeros, so that frame2 sorts before frame10."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(12), path)


def first_frame(content: bytes) -> bytes:
    """The first image file in an archive of frames. Any other file is returned as it is."""
    frames = _frames_in_archive(content, "")
    return frames[0] if frames else content


def decode_frames(content: bytes, format: ImageFormat, most: int, name: str) -> Array:
    """Decodes an animated image or an archive of frames, as [frames, channels, height, width].

    If it has more than `most` frames, that many are taken at even intervals.
    """
    if files := _frames_in_archive(content, name):
        _check_clip_size(len(files), name)
        return np.stack([decode(files[index], format, name) for index in _evenly_spaced(len(files), most)])
    frames = []
    with _opened(content, name) as image:
        count = getattr(image, "n_frames", 1)
        _check_clip_size(count, name, pixels_per_frame=image.width * image.height)
        for index in _evenly_spaced(count, most):
            image.seek(index)
            frames.append(_pixels(image.copy(), format, content, name))
    return np.stack(frames)


def _check_clip_size(frames: int, name: str, pixels_per_frame: int = 0) -> None:
    if frames > MAX_FRAMES or frames * pixels_per_frame > _MAX_CLIP_PIXELS:
        raise OverLimit("CLIP_TOO_LONG", f"{name} has {frames:,} frames, which is too many. Cut it up.")


def _evenly_spaced(count: int, most: int) -> list[int]:
    """Up to `most` indices below `count`, from the first to the last."""
    return [round(position) for position in np.linspace(0, count - 1, min(count, most)).tolist()]


def _pixels(image: Image.Image, format: ImageFormat, content: bytes, name: str) -> Array:
    if high_bit_depth.uses_raw_values(image, format):
        values = _check_finite(high_bit_depth.raw_values(image, content), name)
        pixels = _float_pixels(values, format)
    else:
        pixels = _byte_pixels(image, format, name)
    if format.channels in (1, 3):
        return pixels
    if format.channels == 4:  # The model was trained on RGBA arrays.
        opaque_alpha = np.full_like(pixels[:1], 255)
        return np.concatenate([pixels, opaque_alpha])
    raise InvalidInput("WRONG_SHAPE", f"The model takes {format.channels} channels, which no image file has.")


def _check_finite(values: Array, name: str) -> Array:
    if not np.isfinite(values).all():
        raise InvalidInput("BAD_IMAGE", f"{name} holds NaN or infinity, which no pixel can be.")
    return values


def _float_pixels(values: Array, format: ImageFormat) -> Array:
    """Scales and resizes the raw values of a high-bit-depth file, which come as [height, width, channels]."""
    values = (values - np.float32(format.black)) * np.float32(255 / (format.white - format.black))
    if format.channels == 1 and values.shape[2] == 3:
        values = values @ LUMA[:, None]
    size = format.width, format.height
    # Pillow has no colour mode for floats, so each channel is resized alone.
    channels = [_resize_and_pad(Image.fromarray(channel), size) for channel in values.transpose(2, 0, 1)]
    pixels = np.stack([np.asarray(channel) for channel in channels])
    if format.channels != 1 and len(pixels) == 1:  # A grey file for a colour model.
        return pixels.repeat(3, axis=0)
    return pixels


def _byte_pixels(image: Image.Image, format: ImageFormat, name: str) -> Array:
    """Converts and resizes an image in 8 bits. For a model of drawings, it also matches the training images' style."""
    size = format.width, format.height
    drawing = format.drawing if format.HasField("drawing") else None
    working_side = _WORKING_SCALE * max(size)
    if drawing:
        working_side = max(working_side, _DRAWING_WORKING_SIDE)
    image.draft(None, (working_side, working_side))  # Lets a JPEG be decoded at a reduced size.
    ImageOps.exif_transpose(image, in_place=True)
    image = _to_8_bit(image, name)
    image = _flatten_transparency(image, background=drawing.background if drawing else 1)
    image = image.convert("L" if format.channels == 1 else "RGB")
    shrink_factor = max(image.size) // working_side
    if shrink_factor > 1:
        image = image.reduce(shrink_factor)
    if drawing:
        image = drawings.match_background(image, drawing)
        image = drawings.match_framing(image, drawing, size)
    image = _resize_and_pad(image, size)
    if drawing:
        image = drawings.match_contrast(image, drawing)
    return np.asarray(image).reshape(format.height, format.width, -1).transpose(2, 0, 1)


def _to_8_bit(image: Image.Image, name: str) -> Image.Image:
    """Scales a 16-bit, 32-bit or float image down to 8 bits. Pillow's own conversion would clip it at 255."""
    if not high_bit_depth.has_wide_grey_mode(image):
        return image
    pixels = _check_finite(np.asarray(image, np.float32), name)
    white = 65535
    if image.mode in ("I", "F"):  # These 32-bit modes have no fixed white, so it is guessed from the values.
        brightest = pixels.max()
        if brightest <= 1:
            white = 1
        elif brightest <= 255:
            white = 255
    return Image.fromarray((pixels * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _flatten_transparency(image: Image.Image, background: float) -> Image.Image:
    """Puts a transparent image on a grey `background`, where 0 is black and 1 is white.

    If the image's content is about that shade itself, and would vanish, the opposite shade is used.
    """
    if not image.has_transparency_data:
        return image
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    level = round(255 * background)
    has_visible_pixels = alpha.getbbox() is not None
    if has_visible_pixels:
        content_level = ImageStat.Stat(image.convert("L"), mask=alpha).mean[0]
        if abs(content_level - level) < _MIN_CONTRAST:
            level = 255 - level
    canvas = Image.new("RGB", image.size, (level, level, level))
    canvas.paste(image, mask=alpha)
    return canvas


def _resize_and_pad(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Scales an image to fit in `size`, keeping its aspect ratio, and pads it with the colour of its border."""
    if image.size == size:
        return image
    target_width, target_height = size
    scale = min(target_width / image.width, target_height / image.height)
    width = max(1, round(image.width * scale))
    height = max(1, round(image.height * scale))
    # Box averaging undoes an enlargement exactly, where a wider filter would blur a small image further.
    resampling = Image.Resampling.BOX if scale <= 0.5 else Image.Resampling.BICUBIC
    image = image.resize((width, height), resampling)
    corner = (width - target_width) // 2, (height - target_height) // 2
    return drawings.crop_or_pad(image, corner, size)
