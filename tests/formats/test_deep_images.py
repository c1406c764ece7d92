"""Files of more than 8 bits a channel keep their values."""

import struct
import zlib

import numpy as np
import pytest

from netkiln_core.formats.media.image_arrays import file_format, to_units
from netkiln_core.formats.media.image_files import decode, deep_range
from netkiln_core.kinds.base.inputs import Options
from tests.support.checks import refused
from tests.support.jobs import evaluate, pipeline_for, train
from tests.support.samples import csv_text, npz, picture, zipped

VALUES = np.random.default_rng(0).integers(2000, 2100, (6, 6, 3))


def colour_png(values):
    """Pillow cannot write 16 bits a colour."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", values.shape[1], values.shape[0], 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


FILES = {
    "grey-png": (picture(VALUES[..., 0].astype(np.uint16)), VALUES[..., :1]),
    "colour-png": (colour_png(VALUES), VALUES),
    "signed-tiff": (picture(-VALUES[..., 0].astype(np.int32), "TIFF"), -VALUES[..., :1]),
    "real-tiff": (picture((VALUES[..., 0] / 1e6).astype(np.float32), "TIFF"), VALUES[..., :1] / 1e6),
}


@pytest.mark.parametrize("form", FILES)
def test_a_file_decodes_to_its_own_values(form):
    content, values = FILES[form]
    format = file_format((values.shape[2], 6, 6), deep_range(content, form))
    np.testing.assert_allclose(to_units(decode(content, format, form), format), values.transpose(2, 0, 1), rtol=1e-6)
    assert decode(content, file_format((3, 4, 9), deep_range(content, form)), form).shape == (3, 4, 9)


def test_a_pixel_cannot_be_missing():
    with refused("BAD_IMAGE", "NaN"):
        deep_range(picture(np.full((2, 2), np.nan, np.float32), "TIFF"), "x")


def scans(count, seed):
    """The odd ones have a spot, which is far fainter than one step of 8 bits."""
    images = np.random.default_rng(seed).integers(30_000, 30_020, (count, 12, 12)).astype(np.uint16)
    images[1::2, 4:8, 4:8] += 60
    return images


def in_class_folders(images):
    return zipped({f"{row % 2}/{row}.png": picture(image) for row, image in enumerate(images)})


def with_a_table(images):
    rows = [{"file": f"{row}.png", "label": row % 2} for row in range(len(images))]
    return zipped({"t.csv": csv_text(rows), **{f"{row}.png": picture(image) for row, image in enumerate(images)}})


@pytest.mark.parametrize("packed", [in_class_folders, with_a_table])
def test_a_narrow_range_of_16_bits_is_learnt(store, packed):
    train(store, packed(scans(60, 0)), spec={"epochs": 20})
    assert evaluate(store, "m", packed(scans(20, 1))).result.metrics["accuracy"] == 1


def test_a_model_of_16_bit_arrays_takes_the_same_values_as_a_file(store):
    images = scans(20, 0)
    pipeline = pipeline_for(store, train(store, npz(x=images, y=np.arange(20) % 2)))
    from_file = pipeline.encode([("", np.array([picture(images[1])], object))], Options())["image"]
    np.testing.assert_allclose(from_file[0, 0], images[1], atol=0.01)
