"""The input of a model that reads sound, video or, to describe it, an image or a text: one padded row of steps each."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.media import image_arrays, image_files
from netkiln_core.kinds.base.pipeline import FILE_INPUT, MAX_DECODED_BYTES, Given, Inputs, Options, Pipeline
from netkiln_core.runtime.vocabulary import padded_length

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table


_BRIGHTEST = 2 * 255  # Twice the training range, which is as far as a network can be trusted to go on.


def steps_of(content: bytes, manifest: Manifest, name: str) -> Array:
    """A file as [steps, ...]: an audio clip's frames, a video's, or an image as a single one."""
    if manifest.medium == "audio":
        from netkiln_core.formats.media.audio import frames_of

        return frames_of(content, manifest.sample_rate, name)
    if manifest.medium == "image":
        frames = image_files.decode(content, manifest.frame, name)[None]
    else:
        frames = image_files.decode_frames(content, manifest.frame, manifest.spec.window, name)
    # Bytes go up by one when they are padded. Deeper pixels do so here, since sound's real numbers must not.
    return frames.astype(np.float32).clip(0, _BRIGHTEST) + 1 if manifest.frame.deep_files else frames


def step_shape(manifest: Manifest) -> tuple[int, ...]:
    if manifest.medium != "audio":
        return image_arrays.shape_in(manifest.frame)
    from netkiln_core.formats.media.audio import BANDS

    return (BANDS,)


def padded(rows: Sequence[Array], manifest: Manifest) -> Array:
    """Pixels go up by one, so that only padding is 0."""
    longest = max(map(len, rows))
    shape = len(rows), padded_length(longest) if manifest.medium == "audio" else longest, *step_shape(manifest)
    source = np.zeros(shape, np.float32)
    for target, row in zip(source, rows, strict=True):
        target[: len(row)] = row.astype(np.float32) + (row.dtype == np.uint8)
    return source


class MediaPipeline(Pipeline):
    """A BYTES tensor holds the files. One that cannot be used is that row's error."""

    def is_slow(self, size_bytes: int, given: Given, options: Options) -> bool:
        return True

    def aligned(
        self, table: "Table", options: Options, also: Sequence[str] = (), spared: Sequence[str] = ()
    ) -> "Table":
        from netkiln_core.kinds.base.tensor_columns import input_columns

        return table.only(input_columns(table, self._manifest.inputs, spared))

    def encode_table(self, table: "Table", options: Options) -> Inputs:
        from netkiln_core.kinds.base.tensor_columns import tensors_of

        return self.encode(tensors_of(table, self._manifest.inputs)[0], options)

    def encode(self, given: Given, options: Options) -> Inputs:
        if given[0][0] == FILE_INPUT:
            return self.encode_given_table(given, options)
        if len(given) != 1 or not (given[0][1].dtype.hasobject and given[0][1].size):
            raise InvalidInput("WRONG_INPUTS", f"The model takes {self._manifest.medium} files, as one BYTES tensor.")
        rows, errors, shape, longest = [], {}, step_shape(self._manifest), 0
        for number, content in enumerate(given[0][1].flat):
            try:
                rows.append(steps_of(content, self._manifest, "The file"))
            except (InvalidInput, OverLimit) as error:
                errors[number] = error.message
                rows.append(np.ones((1, *shape), np.float32))
            longest = max(longest, len(rows[-1]))
            if 4 * longest * len(rows) * math.prod(shape) > MAX_DECODED_BYTES:
                raise OverLimit("TOO_MANY_ROWS", f"Send fewer than {len(rows):,} such files a request.")
        return Inputs(source=padded(rows, self._manifest)).failing(errors)

    def examples(self, rows: int, other_sizes: int = 8) -> Inputs:
        steps = {"image": 1, "video": 4, "audio": 64}[self._manifest.medium]
        return Inputs(source=np.ones((rows, steps, *step_shape(self._manifest)), np.float32))
