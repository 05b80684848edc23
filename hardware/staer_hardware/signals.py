"""A bundle's front end, and synthetic clips that drive it through its whole range."""

import numpy as np

from staer_datasets.preprocessing import SignalInput
from staer_export.bundle.manifest import Description
from staer_frontend import MelBank, Scaling
from staer_frontend.scaling import GAIN_BITS


def signal_input_of(description: Description) -> SignalInput | None:
    is_signal = description.input.get("kind") == "signal"
    return SignalInput.model_validate(description.input) if is_signal else None


def synthetic_clips(how: SignalInput) -> list[np.ndarray]:
    """Make the same few clips each time. One is empty, one is too long, and two are short."""
    front_end, rng = how.front_end, np.random.default_rng(0)
    shape, limits = (how.length + front_end.hop + 1, front_end.channels), np.iinfo(front_end.dtype)
    if isinstance(front_end, MelBank):
        first, second = _sounds(shape[0], rng)
    else:
        first, second = (_readings(front_end, shape, rng) for _ in range(2))
    # A square wave at full scale, which slows down until it stays at one limit for whole frames.
    is_high = np.geomspace(1, shape[0] / 20 + 3, shape[0])[::-1, None].astype(int) % 2
    square = np.broadcast_to(np.where(is_high, limits.max, limits.min), shape)
    clips = first, second[: how.length - 1], square[: how.length], first[: how.length // 3]
    whole = (np.rint(clip).clip(limits.min, limits.max) for clip in (*clips, first[:0]))
    return [clip.astype(front_end.dtype) for clip in whole]


def expected_frames(how: SignalInput, clips: list[np.ndarray]) -> np.ndarray:
    return np.stack([how.frames_of(clip[: how.length]) for clip in clips])


def _sounds(length: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Noise that grows from silence until it clips, and a sweep that fades from full scale."""
    noise = rng.normal(size=length) * np.geomspace(0.3, 2**16, length)
    sweep = np.sin(np.cumsum(np.linspace(np.pi, 0, length))) * np.geomspace(2**16, 2**10, length)
    return noise[:, None], sweep[:, None]


def _readings(front_end: Scaling, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Samples whose features cover 0 to 255, and pass both ends by a little."""
    features = rng.uniform(-20, 275, shape)[np.arange(shape[0]) // front_end.hop]
    scaled = (features + rng.normal(0, 5, shape)) * 2**GAIN_BITS - np.array(front_end.offsets)
    return scaled / (np.maximum(front_end.gains, 1) * front_end.hop)
