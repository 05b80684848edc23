"""Choosing a detector's gate and threshold at export, from samples of the known classes."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from staer_datasets.negatives import Kinds, negatives
from staer_datasets.preprocessing import EventInput, SignalInput
from staer_export.bundle.detector import CameraClock, Detector, margins_of
from staer_export.integer import IntegerGraph
from staer_frontend import MelBank
from staer_frontend.activity_filter import cell_size
from staer_frontend.gate import MAX_LEVEL, MAX_TICKS, Gate, sensor_levels
from staer_frontend.mel import BINS, LEVELS_PER_OCTAVE, WINDOW

from ..backends.integer.runtime import IntegerRuntime

# The threshold is set for an hour that has this many bursts of noise, and events of other classes.
DISTURBANCES, OTHER_SOUNDS, OTHER_EVENTS = 360, 5, 4
_RATES = (0.01, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 5, 10, 30, 100, DISTURBANCES + OTHER_SOUNDS)
_AT_ONCE = 60  # negatives
_TICKS = 18  # about this many make a camera's sample
_NEIGHBOURS = 1.4  # a real event has about this many neighbours in a period of the filter
_MAX_PERIODS = 32  # in a tick, since firmware clears the filter's bits in each
_EXAMINED = 50
_FAINT = 0.1
_GROUPS = 1, 2, 4, 8


class _Habit(NamedTuple):
    """How a source's gate is set. These were tuned on validation speakers and recordings."""

    least: float  # as a share of the usual peak
    ratio: int  # a sensor's level is a sum of few values, so its noise varies more
    fall: int
    hangover: float  # as a share of the usual length


_HABITS = {
    "sound": _Habit(0.03, 12, 5, 0.6),
    "sensor": _Habit(0.12, 24, 3, 0.35),
    "spikes": _Habit(0.1, 16, 4, 0.35),
    "events": _Habit(0.1, 12, 4, 0.35),
}


def calibrate(
    graph: IntegerGraph,
    how: SignalInput | EventInput,
    samples: np.ndarray,
    background: np.ndarray | None,
    event_ms: float | None,
    by_rule: IntegerGraph | None = None,
) -> Detector:
    """`samples` are of every class, and last `event_ms` if a camera has no window.

    `by_rule` is the network with the head that teaching gives it, which needs another threshold.
    """
    source, group, clock = how.source, 1, None
    flat = samples.reshape(*samples.shape[:2], -1)
    if isinstance(how, EventInput):
        event_ms = how.window or event_ms
        assert event_ms
        clock = _clock(how, samples, event_ms)
        ticks = how.shares * clock.ticks_a_share
        totals = flat.sum(axis=2, dtype=np.int64)
        levels = totals[:, np.arange(ticks) * how.bins // ticks] * how.bins / ticks
    elif isinstance(how.front_end, MelBank):
        group, levels = _best_band(how.front_end, flat)
    else:
        levels = sensor_levels(flat, are_counts=source == "spikes")

    if how.window:  # many windows of a recording may hold only its background
        peaks = levels.max(axis=1)
        levels = levels[peaks >= _FAINT * np.percentile(peaks, 90)]

    typical, calibration = _margins(graph, source, samples, background)
    leads = None
    if by_rule and (classes := len(by_rule.head.weight)) > 1:
        thresholds = _margins(by_rule, source, samples, background)[1]
        leads = [(rate, -(-margin // classes)) for rate, margin in thresholds]
    return Detector.model_validate(
        {
            "gate": _gate(levels, _HABITS[source]),
            "group": group,
            "clock": clock,
            "typical_margin": typical,
            "calibration": calibration,
            "rule_calibration": leads,
        }
    )


def _margins(
    graph: IntegerGraph, source: str, samples: np.ndarray, background: np.ndarray | None
) -> tuple[int, list[tuple[float, int]]]:
    """The median margin of the samples, and the threshold for each rate of false alarms."""
    runtime, rng = IntegerRuntime(graph, 1), np.random.default_rng(0)

    def sums(of: np.ndarray) -> np.ndarray:
        size = runtime.batch_size
        return np.concatenate([runtime.sums(of[at : at + size]) for at in range(0, len(of), size)])

    def made(kinds: Kinds, count: int) -> np.ndarray:
        parts = (negatives(samples, source, _AT_ONCE, rng, kinds) for _ in range(count // _AT_ONCE))
        return np.concatenate([margins_of(sums(part)) for part in parts])

    own = sums(samples)
    sorts = [(DISTURBANCES, made("noise", DISTURBANCES))]
    if source == "sound":
        sorts += [(OTHER_SOUNDS, made("other", 1200))]
    else:
        sorts += [(OTHER_EVENTS, _without_best(own))]
    if background is not None:
        sorts += [(DISTURBANCES, margins_of(sums(background)))]
    return int(np.median(margins_of(own))), _thresholds(sorts) if own.shape[1] > 1 else [(1, 0)]


def _clock(how: EventInput, samples: np.ndarray, event_ms: float) -> CameraClock:
    """Choose the filter's period by the samples' density, so that most of their events pass."""
    counts = samples[:: -(-len(samples) // _EXAMINED)].sum(axis=2, dtype=np.float32)
    around = np.pad(counts, ((0, 0), (0, 0), (1, 1), (1, 1)))
    around = sliding_window_view(around, (3, 3), (2, 3)).sum(axis=(4, 5)) - counts
    # Events lie along edges, so a cell of half the side has about half as many.
    in_a_bin = np.vdot(around, counts) / max(1, counts.sum()) * cell_size(*how.area[2:])
    ticks_a_share = max(1, round(_TICKS / how.shares))
    in_a_tick = in_a_bin / how.downscale * how.bins / (how.shares * ticks_a_share)
    periods = min(max(1, round(in_a_tick / _NEIGHBOURS)), _MAX_PERIODS)
    tick_us = 1000 * event_ms / (how.shares * ticks_a_share)
    period_us = min(max(1, round(tick_us / periods)), 2**20)
    return CameraClock(period_us=period_us, periods_a_tick=periods, ticks_a_share=ticks_a_share)


def _best_band(bank: MelBank, frames: np.ndarray) -> tuple[int, np.ndarray]:
    """The `group` whose band suits even the samples that it suits least, and its levels `[N, T]`.

    The replay memory holds features and no sound, so the levels are estimated from the mel bands.
    """
    # By Parseval's theorem, with the constants of mel.py, these add up to the sound's variance.
    powers = (np.exp2(frames / LEVELS_PER_OCTAVE) - 1) * 2.0 ** (bank.floor_bits - 24) / 12
    triangles = bank.tables.weights / bank.tables.weights.sum(axis=1, keepdims=True).clip(1)
    peaks, choices = np.sqrt(powers.sum(axis=2).max(axis=1)) + 1, []
    for group in (each for each in _GROUPS if 2 * each <= bank.hop or each == 1):
        gains = abs(np.fft.rfft(np.repeat([1, -1], group), WINDOW)[:BINS]) ** 2
        deviations = np.sqrt(powers @ (triangles @ gains))
        merit = np.percentile(deviations.max(axis=1) / peaks, 2) / math.sqrt(2 * group)
        choices.append(
            (merit, group, deviations * math.sqrt(2 / math.pi) * (bank.hop // group - 1))
        )
    return max(choices, key=lambda choice: choice[0])[1:]


def _gate(levels: np.ndarray, habit: _Habit) -> Gate:
    peaks, (share, ratio, fall, hangover) = levels.max(axis=1), habit
    least = min(share * float(np.median(peaks)), float(np.percentile(peaks, 2)) / 2)
    # Well above the quietest ticks, since a clip's own noise would otherwise lengthen its event.
    is_active = levels > np.maximum(least, peaks / 2 ** min(fall, 4))[:, None]
    length = np.median(
        levels.shape[1] - is_active[:, ::-1].argmax(axis=1) - is_active.argmax(axis=1)
    )
    return Gate(
        least=min(max(1, round(least)), MAX_LEVEL),
        ratio=ratio,
        fall=fall,
        hangover=max(2, round(hangover * length)),
        shortest=min(max(1, int(length) // 4), 3),
        longest=min(2 * levels.shape[1], MAX_TICKS),
    )


def _without_best(sums: np.ndarray) -> np.ndarray:
    """The margins that samples would have if their own class had never been learnt."""
    others, classes = np.sort(sums, axis=1)[:, :-1], sums.shape[1]
    return margins_of(others) * classes // (classes - 1) if classes > 1 else sums[:, 0]


def _thresholds(sorts: list[tuple[int, np.ndarray]]) -> list[tuple[float, int]]:
    """Each sort of negative has its count in an hour, and some of its margins."""
    margins = np.concatenate([each for _, each in sorts])
    hourly = np.concatenate([np.full(len(each), count / len(each)) for count, each in sorts])
    order = np.argsort(-margins, kind="stable")
    # The threshold lies just above the first negative that would be one too many.
    excess = np.searchsorted(hourly[order].cumsum(), np.array(_RATES) + 1e-9, "right")
    least = np.append(margins[order] + 1, 0)[excess]
    return list(zip(_RATES, least.tolist(), strict=True))
