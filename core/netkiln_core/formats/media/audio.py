"""Turns a sound file into a log-mel spectrogram, whatever its sample rate, channels and loudness."""

from functools import cache
from io import BytesIO
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.tensors import Array

MEL_BANDS = 40
MAX_RATE = 16_000
MAX_SECONDS = 30
_MAX_SAMPLES = MAX_SECONDS * 192_000 * 8  # The longest clip, at 192 kHz and with 8 channels.
_WINDOW_S = 0.025
_HOP_S = 0.01
_LOWEST_HZ = 50
# The bands end a little below the Nyquist frequency (0.5), because resamplers differ in what they keep near it.
_HIGHEST_SHARE_OF_RATE = 0.45
_DYNAMIC_RANGE_DB = 70
# The value of anything quieter than the dynamic range. It is above 0, so that 0 can stand for padding.
_FLOOR = 1e-3
# A clip whose peak-to-peak amplitude is no more than this is silent.
_SILENT_AMPLITUDE = 1e-4


class _MelFilters(NamedTuple):
    window: Array
    fft_size: int
    bank: Array
    """The weight of each FFT bin in each mel band, as [bins, bands]."""


def _opened(content: bytes, name: str) -> soundfile.SoundFile:
    try:
        return soundfile.SoundFile(BytesIO(content))
    except soundfile.SoundFileError:
        raise InvalidInput("BAD_AUDIO", f"{name} is corrupt, or not sound in WAV, FLAC, Ogg or MP3 form.") from None


def read_sample_rate(content: bytes, name: str) -> int:
    """A sound file's sample rate, in Hz."""
    with _opened(content, name) as file:
        return int(file.samplerate)


def log_mel_spectrogram(content: bytes, rate: int, name: str) -> Array:
    """The log-mel spectrogram of a sound file resampled to `rate`, as [frames, bands].

    Values are relative to the clip's loudest point, which is 1. They are all above 0, so that 0 can stand for padding.
    """
    samples, file_rate = _read_mono(content, name)
    samples = samples - samples.mean()
    if file_rate != rate:
        samples = soxr.resample(samples, file_rate, rate)

    window, fft_size, bank = _mel_filters(rate)
    padded = np.pad(samples, len(window) // 2 + 1)
    hop = round(_HOP_S * rate)
    frames = np.lib.stride_tricks.sliding_window_view(padded, len(window))[::hop]
    power_spectrum = np.abs(np.fft.rfft(frames * window, fft_size)) ** 2
    mel_power = power_spectrum @ bank

    peak_power = mel_power.max() or 1
    decibels = 10 * np.log10(mel_power / peak_power + 1e-30)
    return np.asarray((1 + decibels / _DYNAMIC_RANGE_DB).clip(min=_FLOOR), np.float32)


def _read_mono(content: bytes, name: str) -> tuple[Array, int]:
    """The mean of a file's channels, and its sample rate. A clip that is too long or silent is refused."""
    with _opened(content, name) as file:
        rate = file.samplerate
        if file.frames > MAX_SECONDS * rate or file.frames * file.channels > _MAX_SAMPLES:
            seconds = file.frames / rate
            raise OverLimit(
                "CLIP_TOO_LONG", f"{name} lasts {seconds:,.0f} s, and the limit is {MAX_SECONDS} s. Cut it up."
            )
        try:
            samples = file.read(dtype="float32", always_2d=True).mean(axis=1)
        except soundfile.SoundFileError as error:
            raise InvalidInput("BAD_AUDIO", f"{name} is corrupt: {error}") from None
    has_sound = len(samples) > 0 and _SILENT_AMPLITUDE < np.ptp(samples) < np.inf  # Also false if there is a NaN.
    if not has_sound:
        raise InvalidInput("SILENT_CLIP", f"{name} is silent.")
    return samples, rate


@cache
def _mel_filters(rate: int) -> _MelFilters:
    """A Hann window, and a bank of triangular filters that are evenly spaced on the mel scale."""
    window = np.hanning(round(_WINDOW_S * rate)).astype(np.float32)
    fft_size = 1 << (len(window) - 1).bit_length()  # The smallest power of two that holds the window.
    bin_mels = _to_mel(np.fft.rfftfreq(fft_size, 1 / rate))
    lowest_mel, highest_mel = _to_mel(np.array([_LOWEST_HZ, _HIGHEST_SHARE_OF_RATE * rate]))
    edges, spacing = np.linspace(lowest_mel, highest_mel, MEL_BANDS + 2, retstep=True)
    centres = edges[1:-1]
    distances = np.abs(bin_mels[:, None] - centres) / spacing
    bank = (1 - distances).clip(min=0).astype(np.float32)
    return _MelFilters(window, fft_size, bank)


def _to_mel(hertz: Array) -> Array:
    """The mel scale without its constant factor, which makes no difference to evenly spaced bands."""
    return np.asarray(np.log1p(hertz / 700))
