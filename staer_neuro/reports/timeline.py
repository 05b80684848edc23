"""One signal's features and spikes as SVG paths, on a common axis of time."""

from dataclasses import dataclass

import numpy as np

from staer_datasets.preprocessing import SignalInput

_MAX_ROWS = 64  # features or neurons that a strip shows
_MAX_COLUMNS = 256  # steps; a longer sample shows every few steps
_SHADES = 12
_FEATURES = {"sound": "mel bands", "sensor": "channels", "spikes": "input spikes"}


@dataclass(frozen=True)
class Strip:
    name: str
    rows: int
    columns: int
    paths: list[tuple[float, str]]  # the opacity of some cells, and the path that covers them


@dataclass(frozen=True)
class Timeline:
    strips: list[Strip]
    ticks: list[str]  # evenly spaced from the start to the end


def timeline(how: SignalInput, frames: np.ndarray, spikes: dict[str, np.ndarray]) -> Timeline:
    """`frames` and each layer's `spikes` are `[steps, C, H, W]`."""
    features = _thinned(frames).astype(float)
    shades = np.rint(_SHADES * (features - features.min()) / (np.ptp(features) or 1))
    strips = [_strip(_FEATURES[how.source], shades)]
    strips += [_strip(name, _SHADES * (_thinned(train) > 0)) for name, train in spikes.items()]
    seconds, places = how.step_seconds, np.linspace(0, how.steps, 5)
    ticks = [f"{at * seconds:.3g} s" if seconds else f"step {at:g}" for at in places]
    return Timeline(strips, ticks)


def _thinned(values: np.ndarray) -> np.ndarray:
    by_step = values.reshape(len(values), -1)
    steps, count = by_step.shape
    return by_step[:: -(-steps // _MAX_COLUMNS), :: -(-count // _MAX_ROWS)]


def _strip(name: str, shades: np.ndarray) -> Strip:
    """Draw the first row at the bottom, as a spectrogram draws its lowest band."""
    columns, rows = shades.shape
    paths = [
        (round(shade / _SHADES, 2), "".join(f"M{t} {rows - row - 0.5}h1" for t, row in cells))
        for shade in range(1, _SHADES + 1)
        if len(cells := np.argwhere(shades == shade))
    ]
    return Strip(name, rows, columns, paths)
