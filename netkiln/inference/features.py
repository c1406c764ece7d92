"""Turns what a caller gives into a graph's inputs. Whatever passes these checks cannot fail a shared batch."""

from collections.abc import Sequence

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
from netkiln.inference import image_arrays, image_files
from netkiln.tensors import Array
from netkiln.v1.models_pb2 import Manifest

# Tiny files can decode to large tensors.
MAX_DECODED_BYTES = 1 << 30


class ImageFeatures:
    def __init__(self, manifest: Manifest) -> None:
        self.name = manifest.inputs[0].name
        self.format = manifest.image
        self.shape = image_arrays.shape_in(self.format)

    def from_array(self, array: Array) -> dict[str, Array]:
        if not image_arrays.fits(array.shape[1:], self.shape):
            if not image_arrays.fits(array.shape, self.shape):
                raise InvalidInput(
                    "WRONG_SHAPE",
                    f"The input has the shape {list(array.shape)}, but the model takes {[-1, *self.shape]} "
                    "(rows, channels, height, width). Only image files are resized.",
                )
            array = array[None]
        if not len(array):
            raise InvalidInput("NO_INPUT", "The input has no rows.")
        array = image_arrays.as_nchw(array, self.shape, "the input")
        image_arrays.check_values(array, self.format, "the input")
        return {self.name: np.ascontiguousarray(array, np.float32)}

    def from_files(self, files: Sequence[bytes]) -> dict[str, Array]:
        if (most := MAX_DECODED_BYTES // (4 * int(np.prod(self.shape)))) < len(files):
            raise OverLimit("TOO_MANY_ROWS", f"This model takes {most:,} images a request at most.")
        pixels = [image_files.decode(file, self.format, f"images[{index}]") for index, file in enumerate(files)]
        return {self.name: image_arrays.to_units(np.stack(pixels), self.format)}
