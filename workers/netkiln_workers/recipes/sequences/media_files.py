"""Decodes the media files of a training job."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from netkiln.errors import InvalidInput, OverLimit, quoted_list
from netkiln.protocol.tensors import Array
from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.media import audio, image_files
from netkiln_core.formats.media.image_arrays import Chw, file_format, parse_image_shape
from netkiln_core.kinds.sequences.media import steps_of
from netkiln_core.kinds.sequences.media_rows import MediaRows
from netkiln_workers.attempt import Attempt
from netkiln_workers.training.devices import check_fits

MAX_BAD_SHARE = 0.1
# The format that all files are brought to is chosen from so many of the first.
_SAMPLE_FILES = 64
_MAX_FRAME_PIXELS = 96 * 96
_DEFAULT_VIDEO_FRAMES = 32
_LOWEST_SAMPLE_RATE = 4000


def decode_files(attempt: Attempt, rows: MediaRows, spec: TrainingSpec, manifest: Manifest) -> dict[int, Array]:
    """Each usable file as steps, by row. A manifest that has no format for them gets one from the first files."""
    first_files = list(islice(rows.files, _SAMPLE_FILES))
    if not manifest.medium:
        _choose_format([content for _, content in first_files], rows, spec, manifest)
    names = rows.table[rows.column].to_pylist()
    decoded: dict[int, Array] = {}
    errors: dict[int, str] = {}
    size_bytes = 0
    for row, content in chain(first_files, rows.files):
        attempt.tick()
        try:
            if not content:
                raise InvalidInput("BAD_DATA", f"There is no file {names[row]!r}, or it is empty.")
            decoded[row] = steps_of(content, manifest, repr(names[row]))
        except (InvalidInput, OverLimit) as error:
            errors[row + 1] = error.message
            continue
        size_bytes += decoded[row].nbytes
        if len(decoded) % 1024 == 0:
            check_fits(size_bytes)
    if errors:
        message = (
            f"The files of {len(errors):,} rows cannot be used: {quoted_list(sorted(errors))}. {errors[min(errors)]}"
        )
        if len(errors) > MAX_BAD_SHARE * len(names):
            raise InvalidInput("TOO_MANY_BAD_ROWS", message)
        attempt.warn("ROWS_LEFT_OUT", f"{message} They are left out.")
    return decoded


def _choose_format(files: Sequence[bytes], rows: MediaRows, spec: TrainingSpec, manifest: Manifest) -> None:
    manifest.medium = rows.medium
    if rows.medium == "audio":
        rates = _of_readable(files, lambda content: audio.read_sample_rate(content, ""), rows.medium)
        manifest.sample_rate = int(np.clip(np.median(rates), _LOWEST_SAMPLE_RATE, audio.MAX_RATE))
        return
    shapes = _of_readable(
        files, lambda content: image_files.shape_of(image_files.first_frame(content), ""), rows.medium
    )
    manifest.frame.MergeFrom(file_format(_frame_shape(shapes, spec.image_shape), rows.deep_range))
    if rows.medium == "video":
        manifest.spec.window = spec.window or _DEFAULT_VIDEO_FRAMES


def _of_readable(files: Sequence[bytes], measure: Callable[[bytes], Any], medium: str) -> Array:
    """What `measure` gives for each of the files that it can read."""
    measurements = []
    for content in files:
        with suppress(InvalidInput, OverLimit):
            measurements.append(measure(content))
    if not measurements:
        raise InvalidInput("BAD_DATA", f"None of the first {len(files)} files can be read as {medium}.")
    return np.array(measurements)


def _frame_shape(shapes: Array, asked: str | None) -> Chw:
    """Large enough for nine in ten of the `shapes`, and then scaled down to a size that is quick to train on."""
    channels = int(shapes[:, 0].max())
    if asked:
        return parse_image_shape(asked, default_channels=channels)
    sides = np.quantile(shapes[:, 1:], 0.9, axis=0, method="higher")
    scale = min(1, (_MAX_FRAME_PIXELS / sides.prod()) ** 0.5)
    height, width = map(int, (sides * scale).round().clip(1))
    return channels, height, width
