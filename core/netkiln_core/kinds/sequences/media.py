"""A sound, an image or a video as a sequence of steps, and several of them as one padded array."""

from collections.abc import Sequence

import numpy as np

from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.media import image_arrays, image_files
from netkiln_core.runtime.vocabulary import padded_length

_BRIGHTEST = 2 * 255  # Twice the training range, which is as far as a network can be trusted to go on.


def steps_of(content: bytes, manifest: Manifest, name: str) -> Array:
    """A file as [steps, ...]: an audio clip's frames, a video's, or an image as a single frame.

    The network takes 0 for padding, so every pixel goes up by one. Pixels that are bytes do so only in `padded`, so
    that a data set can be held as bytes.
    """
    if manifest.medium == "audio":
        from netkiln_core.formats.media.audio import log_mel_spectrogram

        return log_mel_spectrogram(content, manifest.sample_rate, name)
    if manifest.medium == "image":
        frames = image_files.decode(content, manifest.frame, name)[None]
    else:
        frames = image_files.decode_frames(content, manifest.frame, manifest.spec.window, name)
    if manifest.frame.deep_files:
        return np.asarray(frames.astype(np.float32).clip(0, _BRIGHTEST) + 1)
    return frames


def step_shape(manifest: Manifest) -> tuple[int, ...]:
    if manifest.medium != "audio":
        return image_arrays.shape_in(manifest.frame)
    from netkiln_core.formats.media.audio import MEL_BANDS

    return (MEL_BANDS,)


def padded(rows: Sequence[Array], manifest: Manifest) -> Array:
    """Takes what `steps_of` gave for each row."""
    length = max(map(len, rows))
    if manifest.medium == "audio":
        length = padded_length(length)
    source = np.zeros((len(rows), length, *step_shape(manifest)), np.float32)
    for target, row in zip(source, rows, strict=True):
        target[: len(row)] = row
        if row.dtype == np.uint8:
            target[: len(row)] += 1
    return source
