"""The geometry of the report's line charts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A chart's size and the edges of its plotting area, in SVG units.
WIDTH, HEIGHT = 420, 220
LEFT, RIGHT, TOP, BOTTOM = 38, 408, 10, 186
# The palette of Okabe and Ito, whose colours stay distinct for colour-blind readers.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#777", "#a59a00")
Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    dashed: bool
    points: list[Point]


@dataclass(frozen=True)
class Chart:
    """The geometry of a line chart, in SVG units. The template draws it and escapes its labels."""

    across: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    links: list[tuple[Point, Point, float]]  # the two ends of each link, and its opacity
    rings: tuple[Point, ...] = ()  # points to mark


def line_chart(
    series: dict[str, Sequence[float | None]],
    across: str,
    matches: np.ndarray | None = None,
    unit: float = 1,
) -> Chart:
    """Lay out each series from x = `unit` on. `matches` weighs links between the first two."""
    known = [value for values in series.values() for value in values if value is not None] or [0]
    count = max(map(len, series.values()), default=1)
    # Equal means may differ in their last bit, which is too small a range to divide.
    rough = (round(max(known) - min(known), 9) or 1) / 4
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
            COLOURS[number % len(COLOURS)],
            number // len(COLOURS) % 2 == 1,
            [(x(i), y(value)) for i, value in enumerate(values) if value is not None],
        )
        for number, (name, values) in enumerate(series.items())
    ]
    links = [
        (lines[0].points[i], lines[1].points[j], round(float(weight), 2))
        for (i, j), weight in (np.ndenumerate(matches) if matches is not None else ())
        if weight > 0.05
    ]
    x_ticks = [
        (x(i), f"{round((i + 1) * unit, 0 if unit >= 1 else 3):g}")
        for i in range(0, count, -(-count // 12))
    ]
    y_ticks = [(y(value), f"{value + 0:.4g}") for value in np.arange(low, high + step / 2, step)]
    return Chart(across, lines, x_ticks, y_ticks, links)
