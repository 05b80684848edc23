"""A run's stream scores, laid out as a curve of misses and as a stretch of the timeline."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from staer_datasets.spans import Span
from staer_hardware.detect.calibration import DISTURBANCES
from staer_hardware.detect.scoring import owners_of
from staer_hardware.teach.unknown import UNKNOWN

from .charts import BOTTOM, COLOURS, LEFT, RIGHT, TOP, Chart, Line, Point

_NAME_WIDTH = 7  # the percentage of the timeline that is kept free for an event's name


@dataclass(frozen=True)
class Bar:
    label: str
    kind: str  # "labelled", or for a detection "right", "wrong" or "unknown"
    left: float  # in percent of the timeline
    width: float
    lane: int  # bars whose names would overlap lie in different lanes


@dataclass(frozen=True)
class DetectorView:
    curve: Chart
    is_timed: bool  # if not, the model has no rate, and its stream counts rows
    is_always_quiet: bool  # no threshold gives a false alarm in this stream
    truth: list[Bar]
    answers: list[Bar]
    ticks: list[str]  # evenly spaced from the start to the end
    disturbances: int = DISTURBANCES  # in the hour that the threshold is calibrated for


def detector_view(stream: dict[str, Any]) -> DetectorView:
    is_timed, timeline = stream["hours"] is not None, stream["timeline"]
    unit = "s" if is_timed else "row"

    def limits(span: dict[str, Any]) -> Point:
        return span[f"start_{unit}"], span[f"end_{unit}"]

    start, end = limits(timeline)
    truth, answers = (
        [(*limits(span), span["label"]) for span in timeline[key]] for key in ("truth", "answers")
    )
    places = np.linspace(start, end, 5)
    return DetectorView(
        _curve(stream, is_timed),
        is_timed,
        not any(point["false_alarms"] for point in stream["curve"]),
        _bars(truth, ["labelled"] * len(truth), start, end),
        _bars(answers, _verdicts(truth, answers), start, end),
        [f"{round(at, 2):g} s" if is_timed else f"row {at:,.0f}" for at in places],
    )


def _curve(stream: dict[str, Any], is_timed: bool) -> Chart:
    """The axis of false alarms is logarithmic, and has 0 one decade before its lowest power."""
    curve, key = stream["curve"], "false_alarms_per_hour" if is_timed else "false_alarms"
    thresholds = [point["threshold"] for point in curve]

    def at(threshold: float) -> dict[str, Any]:
        return curve[min(int(np.searchsorted(thresholds, threshold)), len(curve) - 1)]

    own, set_for = at(stream["threshold"]), stream["set_for_per_hour"]
    measured = [(point[key] or 0, point) for point in reversed(curve)]
    levels = {each["false_alarms_per_hour"]: each["threshold"] for each in stream["calibration"]}
    calibrated = [
        (rate, at(level)) for rate, level in sorted((levels | {set_for: own["threshold"]}).items())
    ]
    decades = [math.log10(rate) for rate, _ in measured + calibrated if rate]
    zero, last = math.floor(min(decades)) - 1, math.ceil(max(decades))

    def place(rate: float, percent: float | None) -> Point:
        across = (math.log10(rate) - zero if rate else 0) / (last - zero)
        x, y = LEFT + (RIGHT - LEFT) * (0.03 + 0.94 * across), (percent or 0) / 100
        return round(x, 1), round(BOTTOM - (BOTTOM - TOP) * y, 1)

    series = [
        ("false alarms measured in this stream", measured, "misses"),
        ("false alarms expected on generated disturbances", calibrated, "misses"),
    ]
    if stream["other_events"]:
        series += [
            (
                "other events accepted, %, at the expected false alarms",
                calibrated,
                "others_accepted",
            )
        ]
    lines = [
        Line(name, colour, points is calibrated, [place(rate, p[up]) for rate, p in points])
        for (name, points, up), colour in zip(series, COLOURS, strict=False)
    ]
    rates = [0, *(10.0**decade for decade in range(zero + 1, last + 1))]
    return Chart(
        "false alarms an hour" if is_timed else "false alarms",
        lines,
        x_ticks=[(place(rate, 0)[0], f"{rate:g}") for rate in rates],
        y_ticks=[(place(0, percent)[1], str(percent)) for percent in range(0, 101, 25)],
        links=[],
        rings=(place(own[key] or 0, own["misses"]), place(set_for, own["misses"])),
    )


Event = tuple[float, float, str]  # its start, end and label


def _verdicts(truth: list[Event], answers: list[Event]) -> list[str]:
    """As in the scores, only an event's single class answer can be right."""
    spans = [Span(round(start * 1e6), round(end * 1e6) - 1, label) for start, end, label in truth]
    owners = owners_of(spans, [(round(start * 1e6), round(end * 1e6)) for start, end, _ in answers])
    answered = [(label, owner) for (*_, label), owner in zip(answers, owners, strict=True)]
    named = Counter(owner for label, owner in answered if label != UNKNOWN)
    verdicts = []
    for label, owner in answered:
        is_right = owner >= 0 and spans[owner].label == label and named[owner] == 1
        verdicts.append("unknown" if label == UNKNOWN else "right" if is_right else "wrong")
    return verdicts


def _bars(events: list[Event], kinds: list[str], start: float, end: float) -> list[Bar]:
    bars, taken_until = [], dict[int, float]()
    for (*times, label), kind in zip(events, kinds, strict=True):
        left, right = np.interp(times, (start, end), (0, 100)).tolist()
        lane = next((n for n, until in taken_until.items() if until <= left), len(taken_until))
        taken_until[lane] = max(right, left + _NAME_WIDTH)
        bars.append(Bar(label, kind, round(left, 2), round(right - left, 2), lane))
    return bars
