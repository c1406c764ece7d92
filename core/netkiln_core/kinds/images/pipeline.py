"""From image files or arrays of pixels to a classifier's input."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest, TensorInfo
from netkiln_core.formats.media import image_arrays, image_files
from netkiln_core.kinds.base.pipeline import MAX_DECODED_BYTES, Given, Options, Pipeline

if TYPE_CHECKING:
    pass


class ImagePipeline(Pipeline):
    """A BYTES tensor holds image files."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__(manifest)
        self._format = manifest.image
        self._shape = image_arrays.shape_in(self._format)

    def is_slow(self, size_bytes: int, given: Given, options: Options) -> bool:
        return any(array.dtype.hasobject for _, array in given)

    def _one(self, info: TensorInfo, array: Array, strict: bool) -> Array:
        if array.dtype.hasobject and array.size:
            return self._decode(array.ravel())
        if not strict and image_arrays.fits(array.shape[1:], self._shape):
            array = image_arrays.as_nchw(array, self._shape, "the input")
        elif not strict and image_arrays.fits(array.shape, self._shape):
            array = image_arrays.as_nchw(array[None], self._shape, "the input")
        array = super()._one(info, array, strict)
        if not len(array):
            raise InvalidInput("NO_INPUT", "The input has no rows.")
        return array

    def _decode(self, files: Array) -> Array:
        if (most := MAX_DECODED_BYTES // (4 * math.prod(self._shape))) < len(files):
            raise OverLimit("TOO_MANY_ROWS", f"This model takes {most:,} images a request at most.")
        pixels = [image_files.decode(file, self._format, f"images[{index}]") for index, file in enumerate(files)]
        return image_arrays.to_units(np.stack(pixels), self._format)

    def check_values(self, inputs: Mapping[str, Array]) -> None:
        [images] = inputs.values()
        image_arrays.check_values(images, self._format, "the input")
