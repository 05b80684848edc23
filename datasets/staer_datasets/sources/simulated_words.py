"""The sound of the demo: made-up words of three vowels, from simulated speakers.

Most of the words have the same vowels in another order, so a network must use time to tell them
apart. The test speakers are not among the training speakers.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ..dataset import Dataset
from ..progress import log
from . import Request
from .recordings import Entry
from .signals import from_signals

_RATE = 16000
_LENGTH = 10240  # samples in a clip
_WORDS = ("a-i-u", "u-i-a", "i-a-u", "u-a-i", "a-u-i", "i-u-a", "a-e-o", "o-e-a", "e-o-a", "e-a-o")
# The first three resonances of the mouth for each vowel, in Hz.
_FORMANTS = {
    "a": (750, 1150, 2450),
    "e": (500, 1850, 2500),
    "i": (280, 2250, 3000),
    "o": (480, 850, 2400),
    "u": (310, 750, 2250),
}
_TRAIN_SPEAKERS, _TEST_SPEAKERS, _TAKES = 10, 4, 3


def spoken(word: str, speaker: int, take: int) -> np.ndarray:
    """Pulses at the speaker's pitch, filtered by each vowel in turn, with some noise."""
    pitch, size = np.random.default_rng(speaker).uniform((90, 0.9), (240, 1.15))
    rng = np.random.default_rng([speaker, take, _WORDS.index(word)])
    vowels = []
    for vowel in word.split("-"):
        length = int(rng.uniform(0.1, 0.17) * _RATE)
        pulses = np.arange(length) % round(_RATE / pitch / rng.uniform(0.93, 1.07)) == 0
        hertz = np.fft.rfftfreq(length, 1 / _RATE)
        response = sum(1 / (1 + 1j * (hertz - size * peak) / 60) for peak in _FORMANTS[vowel])
        vowels.append(np.fft.irfft(np.fft.rfft(pulses) * response, length) * np.hanning(length))
    voice, sound = np.concatenate(vowels), rng.normal(0, 0.002, _LENGTH)
    start = rng.integers(_LENGTH - len(voice))
    sound[start : start + len(voice)] += voice * rng.uniform(0.1, 0.6) / abs(voice).max()
    return sound


def load_simulated_words(request: Request) -> Dataset:
    log.warning("These words are synthesized; nobody spoke them.")

    def entries(speakers: range) -> list[Entry]:
        return [
            Entry(
                f"{word} of speaker {speaker}, {take}", partial(spoken, word, speaker, take), word
            )
            for word in _WORDS
            for speaker in speakers
            for take in range(_TAKES)
        ]

    speakers = range(_TRAIN_SPEAKERS + _TEST_SPEAKERS)
    settings = request.settings.model_copy(update={"rate": _RATE, "kind": "sound"})
    train, test = entries(speakers[:_TRAIN_SPEAKERS]), entries(speakers[_TRAIN_SPEAKERS:])
    return from_signals(replace(request, settings=settings), train, test)
