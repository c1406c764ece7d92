"""Sound files as log-mel frames, whatever their rate, channels and loudness."""

from functools import cache
from io import BytesIO

import numpy as np
import soundfile
import soxr

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.tensors import Array

BANDS, MAX_RATE, MAX_SECONDS = 40, 16_000, 30
_WINDOW_S, _HOP_S = 0.025, 0.01
_RANGE_DB, _SILENCE = 70, 1e-4
_MAX_SAMPLES = MAX_SECONDS * 192_000 * 8


def _opened(content: bytes, name: str) -> soundfile.SoundFile:
    try:
        return soundfile.SoundFile(BytesIO(content))
    except soundfile.SoundFileError:
        raise InvalidInput("BAD_AUDIO", f"{name} is corrupt, or not sound in WAV, FLAC, Ogg or MP3 form.") from None


def rate_of(content: bytes, name: str) -> int:
    with _opened(content, name) as file:
        return int(file.samplerate)


def frames_of(content: bytes, rate: int, name: str) -> Array:
    """[frames, bands], above 0 and up to 1 at the clip's loudest, so that 0 can stand for padding."""
    with _opened(content, name) as file:
        if file.frames > MAX_SECONDS * file.samplerate or file.frames * file.channels > _MAX_SAMPLES:
            seconds = file.frames / file.samplerate
            raise OverLimit(
                "CLIP_TOO_LONG", f"{name} lasts {seconds:,.0f} s, and the limit is {MAX_SECONDS} s. Cut it up."
            )
        try:
            samples, own_rate = file.read(dtype="float32", always_2d=True).mean(axis=1), file.samplerate
        except soundfile.SoundFileError as error:
            raise InvalidInput("BAD_AUDIO", f"{name} is corrupt: {error}") from None
    if not len(samples) or not _SILENCE < np.ptp(samples) < np.inf:
        raise InvalidInput("SILENT_CLIP", f"{name} is silent.")
    samples = soxr.resample(samples - samples.mean(), own_rate, rate) if own_rate != rate else samples - samples.mean()
    window, size, bank = _filters(rate)
    pieces = np.lib.stride_tricks.sliding_window_view(np.pad(samples, len(window) // 2 + 1), len(window))
    power = np.abs(np.fft.rfft(pieces[:: round(_HOP_S * rate)] * window, size)) ** 2 @ bank
    decibels = 10 * np.log10(power / (power.max() or 1) + 1e-30)
    return np.asarray((1 + decibels / _RANGE_DB).clip(1e-3), np.float32)


@cache
def _filters(rate: int) -> tuple[Array, int, Array]:
    """The bands stop short of half the rate, where resamplers differ."""
    window = np.hanning(round(_WINDOW_S * rate)).astype(np.float32)
    size = 1 << (len(window) - 1).bit_length()
    mels, (low, high) = (
        np.log1p(hertz / 700) for hertz in (np.fft.rfftfreq(size, 1 / rate), np.array([50, 0.45 * rate]))
    )
    centres, step = np.linspace(low, high, BANDS + 2, retstep=True)
    return window, size, (1 - np.abs(mels[:, None] - centres[1:-1]) / step).clip(0).astype(np.float32)
