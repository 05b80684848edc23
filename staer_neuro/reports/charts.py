"""The geometry of the page's charts. The template draws them, and escapes every label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

WIDTH, HEIGHT = 420, 220
LEFT, RIGHT, TOP, BOTTOM = 38, 408, 10, 186
RASTER_NEURONS = 160
# Okabe and Ito's, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#777", "#a59a00")

Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    dashed: bool
    points: list[Point]


@dataclass(frozen=True)
class Chart:
    across: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    links: list[tuple[Point, Point, float]]  # with their opacity


def line_chart(
    series: dict[str, Sequence[float | None]], across: str, matches: np.ndarray | None = None
) -> Chart:
    """Value i stands at i + 1. `matches` links the points of the first two series."""
    known = [value for values in series.values() for value in values if value is not None] or [0]
    count = max(map(len, series.values()), default=1)
    rough = (max(known) - min(known) or 1) / 4
    power = 10 ** np.floor(np.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    low, high = np.floor(min(known) / step) * step, np.ceil(max(known) / step) * step
    if low == high:  # so that a flat accuracy gets no tick above 100, or below 0
        low, high = (low - step, high) if high > 0 else (low, high + step)

    def x(index: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * (index + 0.15) / (count - 0.7), 1)

    def y(value: float) -> float:
        return round(float(BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low)), 1)

    lines = [
        Line(
            name,
            _COLOURS[number % len(_COLOURS)],
            number // len(_COLOURS) % 2 == 1,
            [(x(i), y(value)) for i, value in enumerate(values) if value is not None],
        )
        for number, (name, values) in enumerate(series.items())
    ]
    links = [
        (lines[0].points[i], lines[1].points[j], round(float(weight), 2))
        for (i, j), weight in (np.ndenumerate(matches) if matches is not None else ())
        if weight > 0.05
    ]
    x_ticks = [(x(i), str(i + 1)) for i in range(0, count, -(-count // 12))]
    y_ticks = [(y(value), f"{value + 0:.4g}") for value in np.arange(low, high + step / 2, step)]
    return Chart(across, lines, x_ticks, y_ticks, links)


def raster(spikes: np.ndarray, neurons: int) -> str:
    """An SVG path with a row for each step, and a column for each of some of the neurons."""
    by_step = spikes.reshape(len(spikes), -1)
    chosen = np.sort(np.random.default_rng(0).permutation(by_step.shape[1])[:neurons])
    return "".join(f"M{x + 0.5} {t}v.9" for t, x in np.argwhere(by_step[:, chosen]))
