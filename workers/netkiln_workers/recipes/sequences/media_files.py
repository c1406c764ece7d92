"""Reads a job's rows of media files, with the text or label of each."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice

import numpy as np

from netkiln.errors import InvalidInput, OverLimit, listing
from netkiln.protocol.tensors import Array
from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.media import audio, image_files
from netkiln_core.formats.media.image_arrays import file_format
from netkiln_core.kinds.sequences.media import steps_of
from netkiln_core.kinds.sequences.media_rows import MediaRows
from netkiln_workers.attempt import Attempt
from netkiln_workers.training.devices import check_fits

_SAMPLE_FILES, _MAX_PIXELS, _USUAL_FRAMES = 64, 96 * 96, 32
MAX_BAD_SHARE = 0.1


def decoded(attempt: Attempt, rows: MediaRows, spec: TrainingSpec, manifest: Manifest) -> dict[int, Array]:
    """By row. It settles the manifest's format from the first files, unless that is there."""
    first = list(islice(rows.files, _SAMPLE_FILES))
    if not manifest.medium:
        _settle_format([content for _, content in first], rows, spec, manifest)
    names, found, errors, size_bytes = rows.table[rows.column].to_pylist(), {}, {}, 0
    for row, content in chain(first, rows.files):
        attempt.tick()
        try:
            if not content:
                raise InvalidInput("BAD_DATA", f"There is no file {names[row]!r}, or it is empty.")
            found[row] = steps_of(content, manifest, repr(names[row]))
        except (InvalidInput, OverLimit) as error:
            errors[row + 1] = error.message
            continue
        size_bytes += found[row].nbytes
        if not len(found) % 1024:
            check_fits(size_bytes)
    if errors:
        message = f"The files of {len(errors):,} rows cannot be used: {listing(sorted(errors))}. {errors[min(errors)]}"
        if len(errors) > MAX_BAD_SHARE * len(names):
            raise InvalidInput("TOO_MANY_BAD_ROWS", message)
        attempt.warn("ROWS_LEFT_OUT", f"{message} They are left out.")
    return found


def _settle_format(files: Sequence[bytes], rows: MediaRows, spec: TrainingSpec, manifest: Manifest) -> None:
    manifest.medium = medium = rows.medium
    facts = []
    for content in files:
        with suppress(InvalidInput, OverLimit):
            facts.append(
                [audio.rate_of(content, "")]
                if medium == "audio"
                else image_files.shape_of(image_files.first_frame(content), "")
            )
    if not facts:
        raise InvalidInput("BAD_DATA", f"None of the first {len(files)} files can be read as {medium}.")
    if medium == "audio":
        manifest.sample_rate = int(np.clip(np.median(facts), 4000, audio.MAX_RATE))
        return
    channels, sides = np.max(facts, axis=0)[0], np.quantile(facts, 0.9, axis=0, method="higher")[1:]
    sides = (sides * min(1, (_MAX_PIXELS / sides.prod()) ** 0.5)).round().clip(1)
    height, width, *asked = map(int, spec.image_shape.split("x") if spec.image_shape else sides)
    manifest.frame.MergeFrom(file_format(((asked or [channels])[0], height, width), rows.deep_range))
    if medium == "video":
        manifest.spec.window = spec.window or _USUAL_FRAMES
