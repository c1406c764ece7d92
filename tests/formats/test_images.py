import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps

from netkiln.v1.models_pb2 import Drawing, ImageFormat
from netkiln_core.formats.media import drawings, image_arrays
from netkiln_core.formats.media.image_files import decode
from tests.support.checks import refused
from tests.support.samples import digits, picture

PLAIN = ImageFormat(channels=1, height=28, width=28)
DRAWN = ImageFormat(channels=1, height=28, width=28, drawing=Drawing(background=0, extent=20 / 28, full_contrast=True))


def seven():
    image = Image.new("L", (28, 28))
    ImageDraw.Draw(image).line([(7, 5), (21, 5), (12, 23)], fill=255, width=3)
    return image


def enlarged_seven(side):
    return seven().resize((side, side), Image.Resampling.NEAREST)


def seven_on_transparent(colour):
    image = Image.new("RGBA", (28, 28), colour)
    image.putalpha(seven())
    return image


def sideways_jpeg():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Viewers turn it a quarter turn clockwise.
    return picture(enlarged_seven(280).rotate(90), "JPEG", exif=exif, quality=95)


def in_a_corner():
    page = Image.new("L", (640, 480), 255)
    page.paste(ImageOps.invert(enlarged_seven(140)), (30, 300))
    return page


SEVENS = {
    "rgb": picture(seven().convert("RGB")),
    "palette-gif": picture(seven().convert("P"), "GIF"),
    "one-bit": picture(seven().convert("1"), "BMP"),
    "sixteen-bit": picture(np.asarray(seven()).astype(np.uint16) * 257),
    "float-tiff": picture(np.asarray(seven()).astype(np.float32) / 255, "TIFF"),
    "cmyk-jpeg": picture(seven().convert("CMYK"), "JPEG", quality=100),
    "large": picture(enlarged_seven(2800)),
    "exif-rotated": sideways_jpeg(),
    "dark-on-light": picture(ImageOps.invert(seven())),
    "black-on-transparent": picture(seven_on_transparent("black")),
    "white-on-transparent": picture(seven_on_transparent("white")),
    "blue-on-transparent": picture(seven_on_transparent("blue")),
    "palette-transparency": picture(ImageOps.invert(seven()).convert("P"), transparency=255),
    "pencil-on-grey-paper": picture(seven().point(lambda value: 170 - value * 0.4)),
}


@pytest.mark.parametrize("form", SEVENS)
def test_a_drawing_comes_out_alike_however_it_was_saved(form):
    pixels = decode(SEVENS[form], DRAWN, form)
    assert pixels.shape == (1, 28, 28)
    assert pixels.max() > 200 and np.median(pixels) < 5
    assert np.corrcoef(pixels.ravel(), np.ravel(seven()))[0, 1] > 0.99


def test_a_small_drawing_on_a_large_page_is_framed_as_in_training():
    pixels = decode(picture(in_a_corner()), DRAWN, "")[0]
    left, top, right, bottom = Image.fromarray(pixels > 100).getbbox()
    assert (top, bottom) == (4, 24) and abs(left + right - 28) <= 1


@pytest.mark.parametrize("background", [0, 1])
def test_both_polarities_give_the_very_same_pixels(background):
    training_images, _, held_out_images, _ = digits()
    images = np.abs(255 * background - training_images.astype(float))
    format = ImageFormat(channels=1, height=8, width=8, drawing=drawings.measure(images))
    assert format.HasField("drawing") and format.drawing.background == background
    for image in held_out_images:
        np.testing.assert_array_equal(decode(picture(image), format, ""), decode(picture(255 - image), format, ""))


def test_without_a_shared_background_nothing_is_inverted():
    light_on_dark = digits()[0][:100]
    mixed = np.concatenate([light_on_dark, 255 - light_on_dark])
    assert drawings.measure(mixed) is None
    assert drawings.measure(np.random.default_rng(0).uniform(0, 255, (100, 16, 16))) is None
    np.testing.assert_array_equal(decode(SEVENS["dark-on-light"], PLAIN, "")[0], 255 - np.asarray(seven()))


def test_size_place_and_brightness_are_kept_where_they_vary_in_training():
    images = np.zeros((60, 28, 28))
    for row, image in enumerate(images):
        side = 3 + row % 20
        image[2 : 2 + side, 2 : 2 + side] = 60 + 3 * row
    assert drawings.measure(images) == Drawing(background=0, extent=0, full_contrast=False)


def test_another_aspect_is_padded_with_the_border_colour():
    image = Image.new("RGB", (40, 20), "red")
    image.paste("blue", (15, 5, 25, 15))
    pixels = decode(picture(image), ImageFormat(channels=3, height=40, width=40), "")
    red, _, blue = pixels
    assert (blue == 255).sum() == 100 and (red == 255).sum() == 1500


@pytest.mark.parametrize("content", [b"", b"%!PS-Adobe-3.0", SEVENS["rgb"][:80], SEVENS["exif-rotated"][:-900]])
def test_a_corrupt_file_is_named(content):
    with refused("BAD_IMAGE", "photo.png"):
        decode(content, PLAIN, "photo.png")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 20_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with refused("IMAGE_TOO_LARGE", "pixels"):
        decode(picture(Image.new("1", (side, side)))[:200], PLAIN, "x")


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0, 251], (0, 255)), ([0, 16], (0, 16)), ([0.1, 0.9], (0, 1)), ([-1, 0.9], (-1, 1)), ([3, 3], (3, 4))],
)
def test_black_and_white_follow_the_units(values, expected):
    assert image_arrays.value_range(np.array(values), "x") == expected
