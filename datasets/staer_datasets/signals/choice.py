"""Choosing the front end, the rate and the steps from the training recordings."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from staer_frontend import MelBank, Scaling
from staer_frontend.scaling import AT_MEAN, GAIN_BITS, MAX_GAIN, MAX_HOP, MAX_SAMPLE

from ..errors import MAX_CHANNELS, MAX_SIDE, MAX_STEPS, DataError
from ..preprocessing import SignalInput
from ..progress import first_few
from ..settings import DataSettings
from .clips import Clip, in_pieces
from .recording import Signal, SignalSummary

USUAL_STEPS = 64
# Longer clips are probably uncut recordings, so they need `window` or a stated number of steps.
MAX_CLIP_SECONDS = 10
MAX_CLIP_READINGS = 4096
_COVERED = 98  # the percentile of the clips' lengths that the steps cover
_USUAL_LINE = 140  # channels of spikes; SHD's 700 are commonly summed in fives
_SPIKE_CLOCK = 1e6  # lengths of spike trains are measured in µs, until their step is chosen
_MANY_CHANNELS, _MANY_SENSORS = 12, 4  # a phone's log has more, and a nine-axis IMU has fewer
_PER_DEVIATION = 32
_HEADROOM = 8  # a later reading may be this many times the largest in training


def choose_rate(
    names: Sequence[str], summaries: Sequence[SignalSummary], stated: float | None
) -> float | None:
    """The rate at which the clips' lengths are counted."""
    if summaries[0].source != "sensor":
        return MelBank().rate if summaries[0].source == "sound" else _SPIKE_CLOCK
    rates = [summary.rate for summary in summaries if summary.rate]
    if stated or not rates:
        return stated
    if len(rates) < len(summaries):
        untimed = (name for name, s in zip(names, summaries, strict=True) if not s.rate)
        raise DataError(
            f"{first_few(untimed, 3)}: has no times, as other files have. Give the rows a second "
            "as `rate`."
        )
    median = float(np.percentile(rates, 50, method="lower"))
    rounded = [float(f"{median:.{digits}g}") for digits in range(1, 5)]
    # An exact 104 Hz stays, and a measured 49.7 Hz becomes 50.
    return next(r for error in (1e-6, 0.01) for r in rounded if abs(r / median - 1) < error)


def choose_signal_input(
    name: str,
    summaries: Sequence[SignalSummary],
    lengths: Sequence[int],
    rate: float | None,
    settings: DataSettings,
    steps: int | None,
) -> SignalInput:
    """`lengths` are the clips', at `rate`. A sensor's channels are left for `scaled` to scale."""
    source, window = summaries[0].source, settings.window
    _check_settings(name, source, rate, settings, steps)
    length = int(np.percentile(lengths, _COVERED, method="lower"))
    limit = MAX_CLIP_READINGS if source == "sensor" else MAX_CLIP_SECONDS * (rate or 0)
    if window and rate:
        length = round(window * rate / 1000)
    elif length > limit and not steps:
        size, unit = (1, "readings") if source == "sensor" else (rate or 1, "s")
        raise DataError(
            f"{name}: its clips are up to {length / size:.0f} {unit} long, and the limit is "
            f"{limit / size:.0f}. Cut them into samples with `window`, in ms, or give `steps`."
        )
    if length < 2:
        raise DataError(f"{name}: a sample would be one reading. Check `window` and the labels.")

    front_end: MelBank | Scaling
    more: dict[str, object] = {}
    if source == "sound":
        front_end = MelBank()
        needed = max(2, math.ceil(length / front_end.hop))
        if window and steps not in (None, needed):
            raise DataError(
                f"{name}: {window:g} ms of sound are {needed} steps, not {steps}. Give either "
                "`window` or `steps`."
            )
        steps = steps or needed
    elif source == "sensor":
        hop = math.ceil(length / (steps or USUAL_STEPS))
        if hop > MAX_HOP:
            raise DataError(
                f"{name}: a step would sum {hop} readings, and the limit is {MAX_HOP}. Give more "
                "`steps`, a shorter `window` or a lower `rate`."
            )
        steps, units = steps or math.ceil(length / hop), _units(summaries)
        front_end, more = _plain(rate, hop, units, True), {"columns": summaries[0].channels}
    else:
        step_us = math.ceil(length / (steps or USUAL_STEPS))
        if not (steps or window) and step_us > 1000:
            step_us = 1000 * math.ceil(step_us / 1000)
        steps, (line, downscale) = (
            steps or math.ceil(length / step_us),
            _line(name, summaries, settings),
        )
        front_end = _plain(1e6 / step_us, 1, [1.0] * math.ceil(line / downscale), False)
        more = {"sensor_size": (line, 1), "downscale": downscale}
    if steps > MAX_STEPS:
        raise DataError(
            f"{name}: needs {steps} steps, and the limit is {MAX_STEPS}. Shorten `window`."
        )
    cutting = {"window": window, "stride": settings.stride, "reading": settings.reading}
    return SignalInput.model_validate(
        {"source": source, "front_end": front_end, "steps": steps} | cutting | more
    )


def _check_settings(
    name: str, source: str, rate: float | None, settings: DataSettings, steps: int | None
) -> None:
    of_spikes = () if source == "spikes" else ("sensor_size", "downscale")
    for key in ("image_size", "channels", "crop", "hot_pixels", *of_spikes):
        if getattr(settings, key):
            raise DataError(
                f"{name}: holds signals, to which `{key}` does not apply. Leave it out."
            )
    if steps == 1:
        raise DataError(f"{name}: holds signals, which need at least 2 `steps`, and no `ann`.")
    if settings.stride and not settings.window:
        raise DataError("`stride` is the time from one window to the next. Give `window` too.")
    if settings.window and not rate:
        raise DataError(
            f"{name}: has no times, and `window` is in ms. Give the rows a second as `rate`."
        )


def _plain(rate: float | None, hop: int, units: list[float], holds_last: bool) -> Scaling:
    gains, offsets = (1 << GAIN_BITS,) * len(units), (0,) * len(units)
    return Scaling(
        rate=rate, hop=hop, units=tuple(units), gains=gains, offsets=offsets, holds_last=holds_last
    )


def _units(summaries: Sequence[SignalSummary]) -> list[float]:
    """1 for a channel of whole numbers, so that firmware passes raw readings, or a power of ten."""
    peaks = np.max([summary.peaks for summary in summaries], axis=0)
    are_whole = np.all([summary.are_whole for summary in summaries], axis=0)
    return [
        1.0
        if is_whole and peak <= MAX_SAMPLE + 1
        else float(f"1e{math.ceil(math.log10(peak * _HEADROOM / MAX_SAMPLE))}")
        for peak, is_whole in zip(peaks, are_whole, strict=True)
    ]


def _line(name: str, summaries: Sequence[SignalSummary], settings: DataSettings) -> tuple[int, int]:
    """The number of channels that spike, and how many of them are summed into a feature."""
    seen = int(max(summary.peaks[0] for summary in summaries)) + 1
    line = settings.sensor_size[0] if settings.sensor_size else seen
    downscale = settings.downscale or math.ceil(line / _USUAL_LINE)
    if line > min(MAX_SIDE, MAX_CHANNELS * downscale):
        raise DataError(
            f"{name}: has {line} channels. The limit is {MAX_SIDE}, and {MAX_CHANNELS} after "
            "`downscale`."
        )
    return line, downscale


def check_are_channels(names: Sequence[str], summaries: Sequence[SignalSummary]) -> None:
    """Refuse to guess about a column that behaves like a time, a counter or a label.

    A network would learn the class from such a column, score well, and fail on the device.
    """
    for name, summary in zip(names, summaries, strict=True):
        if summary.spare:
            raise DataError(
                f"{name}: has {first_few(summary.spare)}, which {names[0]} lacks. Name the "
                "channels in `columns`."
            )
    channels = np.array(summaries[0].channels)
    sensors = {re.sub(r"[wxyz]$|\d+", "", name.lower()) for name in channels}
    if len(channels) > _MANY_CHANNELS and len(sensors) > _MANY_SENSORS:
        raise DataError(
            f"{names[0]}: logs many sensors, and a device may have only some. Name the channels "
            f"in `columns`, from {','.join(channels)}."
        )
    steps = sum(summary.rows - 1 for summary in summaries)
    rises, falls = (np.sum([getattr(s, key) for s in summaries], 0) for key in ("rises", "falls"))
    changes, are_whole = rises + falls, np.all([s.are_whole for s in summaries], axis=0)
    varies = (np.ptp([summary.firsts for summary in summaries], axis=0) > 0) | (changes > 0)
    is_counter = (rises > 8) & (falls <= are_whole * rises / 15)  # a counter may wrap around
    is_label = varies & (changes <= are_whole * steps / 8)
    if (is_doubtful := is_counter | is_label).any():
        behaviour = (
            "only rises, like a time" if is_counter.any() else "seldom changes, like a label"
        )
        suspects = channels[is_counter if is_counter.any() else is_label]
        example = ",".join(channels[~is_doubtful])
        how = f'as in "{example}"'
        if channels[0] == "channel 1" or not example:
            how = 'or without a header name every column, as in "time,ax,ay,label,_"'
        raise DataError(
            f"{names[0]}: {first_few(suspects)} {behaviour} or an id, here and in the other files. "
            f"Name the channels in `columns`, {how}."
        )


@dataclass(frozen=True)
class Moments:
    """Sums over the steps of some clips, of each channel's total in a step and of its square."""

    count: int
    sums: list[int]
    squares: list[int]


def moments_of(signal: Signal, how: SignalInput, spans: Sequence[Clip]) -> Moments:
    # Python's integers are exact, so every machine finds the same gains.
    count, moments = 0, np.zeros((2, how.channels), object)
    for _, steps in in_pieces(signal, how, spans):
        totals = steps.sum(axis=1, dtype=np.int64).astype(object)
        count += len(totals)
        moments += [totals.sum(axis=0), (totals * totals).sum(axis=0)]
    return Moments(count, moments[0].tolist(), moments[1].tolist())


def scaled(how: SignalInput, moments: Iterable[Moments]) -> SignalInput:
    """Make each feature 128 + 32·z. A channel that never changed is 128, whatever it reads."""
    parts = list(moments)
    count, gains, offsets = max(1, sum(part.count for part in parts)), [], []
    for channel in range(how.channels):
        total = sum(part.sums[channel] for part in parts)
        squares = sum(part.squares[channel] for part in parts)
        deviation = math.sqrt(count * squares - total**2) / count
        gain = round((_PER_DEVIATION << GAIN_BITS) / deviation) if deviation else 0
        gains.append(min(max(gain, int(deviation > 0)), MAX_GAIN))
        offsets.append(round((AT_MEAN + 0.5) * 2**GAIN_BITS) - gains[-1] * total // count)
    front_end = how.front_end.model_copy(update={"gains": tuple(gains), "offsets": tuple(offsets)})
    return how.model_copy(update={"front_end": front_end})
