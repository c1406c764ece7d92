"""From image files or arrays of pixels to a classifier's input."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import TensorInfo
from netkiln_core.formats.media import image_arrays, image_files
from netkiln_core.formats.selection import Selection
from netkiln_core.kinds.base.inputs import Given, Inputs, Options, check_decoded_size
from netkiln_core.kinds.base.job_data import JobData
from netkiln_core.kinds.base.pipeline import Version
from netkiln_core.kinds.base.tensor_pipeline import StoredRows, TensorPipeline


class ImagePipeline(TensorPipeline):
    """A BYTES tensor holds image files."""

    def __init__(self, version: Version) -> None:
        super().__init__(version)
        self._format = self.manifest.image
        self._shape = image_arrays.shape_in(self._format)

    def is_slow(self, size_bytes: int, given: Given, options: Options) -> bool:
        return any(array.dtype.hasobject for _, array in given)

    def encode_tensor(self, info: TensorInfo, array: Array, strict: bool) -> Array:
        if array.dtype.hasobject and array.size:
            return self._decode(array.ravel())
        if not strict:
            array = self._as_batch(array)
        array = super().encode_tensor(info, array, strict)
        if not len(array):
            raise InvalidInput("NO_INPUT", "The input has no rows.")
        return array

    def _as_batch(self, array: Array) -> Array:
        """Takes several images or one, flat or with their channels last. Any other shape is left to be refused."""
        if image_arrays.fits(array.shape[1:], self._shape):
            return image_arrays.as_nchw(array, self._shape, "the input")
        if image_arrays.fits(array.shape, self._shape):
            return image_arrays.as_nchw(array[None], self._shape, "the input")
        return array

    def _decode(self, files: Array) -> Array:
        check_decoded_size(len(files), 4 * math.prod(self._shape), "images")
        pixels = [image_files.decode(file, self._format, f"images[{index}]") for index, file in enumerate(files)]
        return image_arrays.to_units(np.stack(pixels), self._format)

    def check_values(self, inputs: Mapping[str, Array]) -> None:
        [images] = inputs.values()
        image_arrays.check_values(images, self._format, "the input")

    def check_selection(self, selection: Selection) -> None:
        if not selection.has_files:
            image_arrays.check_fit(tuple(selection.part.row_shape), self._shape, selection.dataset.name)
        super().check_selection(selection)

    def load_rows(self, data: JobData, selection: Selection) -> StoredRows:
        images, labels = data.images(selection, self._format)
        if not selection.has_files:
            image_arrays.check_whole_set(images, self._format, selection.dataset.name)

        def encode(numbers: Sequence[int]) -> Inputs:
            batch = images[numbers]
            if selection.has_files:
                batch = image_arrays.to_units(batch, self._format)
            return self.encode([("", batch)], Options())

        return StoredRows(len(images), labels, encode)
