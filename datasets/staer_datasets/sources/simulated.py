"""Recordings simulated from the embedded digits: each moves on a triangle before a small sensor."""

from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from ..dataset import Dataset
from ..progress import log
from .digits import digit_images
from .entries import ArrayEntry
from .recordings import from_recordings
from .request import Request

_SIDE = 14
_CORNERS = np.array([(-1, -1), (0, 1), (1, -1), (-1, -1)])
_TICKS = 24
_TICK_US = 5000
_CONTRAST = 32  # the change of brightness that makes one event
_EVENT = np.dtype([("t", "i8"), ("x", "u2"), ("y", "u2"), ("p", "?")])


def simulate(digit: np.ndarray) -> np.ndarray:
    canvas = Image.fromarray(np.pad(digit, 3))
    path = np.linspace(0, 3, _TICKS + 1)
    shifts = zip(*(np.interp(path, range(4), axis) * 0.8 for axis in _CORNERS.T), strict=True)
    views = [
        canvas.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, (2 + x, 2 + y, 12 + x, 12 + y))
        for x, y in shifts
    ]
    changes = np.diff(np.array(views, np.int16) // _CONTRAST, axis=0)
    cells = np.repeat(np.argwhere(changes), np.abs(changes[changes != 0]), axis=0)
    events = np.empty(len(cells), _EVENT)
    events["t"], events["y"], events["x"] = cells[:, 0] * _TICK_US, cells[:, 1], cells[:, 2]
    events["p"] = changes[tuple(cells.T)] > 0
    return events


def load(request: Request) -> Dataset:
    log.warning("These recordings are simulated from images of digits; no camera made them.")
    entries = [
        ArrayEntry(f"digit {i}", partial(np.asarray, simulate(image)), str(label))
        for i, (image, label) in enumerate(zip(*digit_images(), strict=True))
    ]
    settings = request.settings.model_copy(update={"sensor_size": (_SIDE, _SIDE)})
    return from_recordings(replace(request, settings=settings), entries, [])
