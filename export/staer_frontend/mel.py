"""The front end for sound: the logarithm of the energy in each mel band, in fixed point.

Frame k is made from the 512 samples that end with sample `(k + 1)·hop − 1`. Samples before the
start are 0. Every shift rounds down, every value of the spectrum fits 32 bits, and every product
and energy fits 64.

    x = sample·hann >> 9                    a sample with 6 fraction bits
    Z = FFT of x[0::2] + j·x[1::2]          radix 2, where a product with a twiddle is >> 30
    X = twice the real FFT, split from Z
    energy = Σ weight·(|X|² >> 10)          over a band's triangle, whose peak is 256
    feature = the number of `levels` that the energy reaches
"""

from functools import cache
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

WINDOW = 512  # samples
BINS = WINDOW // 2  # the bin at half the sample rate is left out
WINDOW_SHIFT = 9
TWIDDLE_BITS = 30
POWER_SHIFT = 10
FULL_WEIGHT = 256
LEVELS_PER_OCTAVE = 8  # of energy, so one level is 0.376 dB, and 255 levels are 96 dB

_FRAMES_AT_ONCE = 100  # the spectra of this many frames fit the processor's cache


class MelTables(NamedTuple):
    hann: np.ndarray  # [WINDOW], in 32768ths
    cos: np.ndarray  # [BINS], of 2πk/WINDOW, with TWIDDLE_BITS fraction bits
    sin: np.ndarray
    weights: np.ndarray  # [bands, BINS], from 0 to FULL_WEIGHT
    levels: np.ndarray  # [255], rising


class MelBank(BaseModel):
    """Takes 16-bit mono sound at `rate` Hz."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    kind: Literal["mel"] = "mel"
    rate: int = Field(16000, ge=1000, le=48000)
    hop: int = Field(320, ge=1, le=WINDOW)  # samples from one frame to the next
    bands: int = Field(32, ge=1, le=128)
    low: float = Field(60.0, ge=0)  # Hz, where the first band starts
    high: float = 7800.0
    # A feature is 8·log₂(1 + energy/2^floor_bits), rounded. At 24, white noise of a few units
    # gives about 8, and a sine at full scale about 255.
    floor_bits: int = Field(24, ge=8, le=30)

    channels: ClassVar[int] = 1
    dtype: ClassVar[type] = np.int16
    holds_last: ClassVar[bool] = False

    @model_validator(mode="after")
    def _bands_lie_in_the_spectrum(self) -> Self:
        if not self.low < self.high <= self.rate / 2:
            raise ValueError("the bands must lie between 0 Hz and half the rate")
        return self

    @property
    def features(self) -> int:
        return self.bands

    @property
    def tables(self) -> MelTables:
        return _tables(self)

    def frames(self, samples: np.ndarray) -> np.ndarray:
        """Turn samples `[length, 1]` into uint8 `[length // hop, bands]`."""
        count, tables = len(samples) // self.hop, self.tables
        sound = np.concatenate([np.zeros(WINDOW, np.int16), samples[:, 0]])
        windows = np.lib.stride_tricks.sliding_window_view(sound, WINDOW)[self.hop :: self.hop]
        frames = np.empty((count, self.bands), np.uint8)
        for start in range(0, count, _FRAMES_AT_ONCE):
            part = slice(start, start + _FRAMES_AT_ONCE)
            x = np.multiply(windows[part].T, tables.hann[:, None], order="C") >> WINDOW_SHIFT
            real, imaginary = _real_fft(x, tables)
            power = (real * real + imaginary * imaginary) >> POWER_SHIFT
            frames[part] = np.searchsorted(tables.levels, _banded(power, tables), "right").T
        return frames


@cache
def _tables(bank: MelBank) -> MelTables:
    def whole(values: np.ndarray) -> np.ndarray:
        return np.rint(values).astype(np.int64)

    def mel(hertz: np.ndarray) -> np.ndarray:
        return np.log1p(hertz / 700)

    angles = 2 * np.pi * np.arange(WINDOW) / WINDOW
    low, high = mel(np.array([bank.low, bank.high]))
    # A bin's place on the mel scale, counted in bands. Band b peaks at b + 1.
    places = (mel(np.arange(BINS) * bank.rate / WINDOW) - low) / (high - low) * (bank.bands + 1)
    distances = abs(
        whole(FULL_WEIGHT * places) - FULL_WEIGHT * np.arange(1, bank.bands + 1)[:, None]
    )
    octaves, parts = np.divmod(np.arange(255), LEVELS_PER_OCTAVE)
    mantissas = np.rint(2 ** (16 + (parts + 0.5) / LEVELS_PER_OCTAVE))
    return MelTables(
        hann=whole(2**14 * (1 - np.cos(angles))),
        cos=whole(2**TWIDDLE_BITS * np.cos(angles[:BINS])),
        sin=whole(2**TWIDDLE_BITS * np.sin(angles[:BINS])),
        weights=np.maximum(FULL_WEIGHT - distances, 0),
        # Whole powers of two are applied last, so that the table is the same on every machine.
        levels=np.ldexp(mantissas, octaves + bank.floor_bits - 16).astype(np.int64)
        - (1 << bank.floor_bits),
    )


def _real_fft(x: np.ndarray, tables: MelTables) -> tuple[np.ndarray, np.ndarray]:
    """Twice the spectrum of each column of `x`: real and imaginary parts, `[BINS, frames]`."""
    # The axes are the bin, the subsequence that was transformed, and the frame.
    real, imaginary = x[None, 0::2], x[None, 1::2]
    while (size := len(real)) < BINS:
        half = real.shape[1] // 2
        cos, sin = (table[:: BINS // size, None, None] for table in (tables.cos, tables.sin))
        a, b = _turned(real[:, half:], imaginary[:, half:], cos, sin)
        real = np.concatenate([real[:, :half] + a, real[:, :half] - a])
        imaginary = np.concatenate([imaginary[:, :half] + b, imaginary[:, :half] - b])
    real, imaginary, mirrored = real[:, 0], imaginary[:, 0], -np.arange(BINS)
    odd = imaginary + imaginary[mirrored], real[mirrored] - real
    a, b = _turned(*odd, tables.cos[:, None], tables.sin[:, None])
    return real + real[mirrored] + a, imaginary - imaginary[mirrored] + b


def _turned(
    real: np.ndarray, imaginary: np.ndarray, cos: np.ndarray, sin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Multiply by the twiddle factor cos − j·sin."""
    return (
        (real * cos + imaginary * sin) >> TWIDDLE_BITS,
        (imaginary * cos - real * sin) >> TWIDDLE_BITS,
    )


def _banded(power: np.ndarray, tables: MelTables) -> np.ndarray:
    """`weights @ power`, without the zeros, because numpy multiplies integer matrices slowly."""
    return np.array([row[row > 0] @ power[row > 0] for row in tables.weights])
