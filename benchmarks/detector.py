"""The C library's detector on a played stream, for each `--detect BUNDLE DATA`.

It compares the detections with Python's, and counts instructions on QEMU's Cortex-M4. It needs the
Arm compiler and QEMU. Counts don't depend on the machine's load.
"""

import math
from itertools import count, repeat, zip_longest

import numpy as np

from staer_datasets.preprocessing import EventInput
from staer_datasets.settings import ReadingSettings
from staer_datasets.streams import LongRecording, noise_alone, play_clips
from staer_export import open_bundle
from staer_hardware.backends.c import from_bundle
from staer_hardware.backends.c.build import machine_named
from staer_hardware.backends.c.fit import fit_on_part
from staer_hardware.backends.c.runtime import model_in
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.detect.detector import IS_NOTHING, StreamDetector
from staer_hardware.evaluate import load_test_split

DAY_US = 24 * 3600 * 10**6
IDLE_US = 10_000  # how often a camera's firmware tells the detector the time
CAMERA_NOISE = 0, 1, 5  # events a second at each pixel
COUNTED_CLIPS = 30
PLAYED_CLIPS = 200  # in one round; each round has another order, other pauses and other noise
QUIET_SECONDS = 60
COMPARED_SECONDS = 3600


def joined(recordings, start_us=0):
    lengths = [each.end_us - each.start_us for each in recordings]
    starts = np.cumsum([start_us, *lengths]).tolist()

    def blocks():
        for each, start in zip(recordings, starts, strict=False):
            for block in each.blocks():
                yield block if each.rate else block.later(start - each.start_us)

    return LongRecording("joined", start_us, starts[-1], blocks, None, recordings[0].rate)


def silent_day(how, played):
    """No events, or a signal that stays at the first reading of `played`."""
    if isinstance(how, EventInput):
        return LongRecording("silence", 0, DAY_US, lambda: iter(()), None, None)
    first = next(played.blocks())[:1] * how.front_end.holds_last
    minute = np.tile(first, (round(60 * played.rate), 1))
    return LongRecording("silence", 0, DAY_US, lambda: repeat(minute, 24 * 60), None, played.rate)


def played_for(seconds, split, how, reading):
    noise, rounds = 1 if isinstance(how, EventInput) else None, []
    for seed in count():
        rounds.append(play_clips(split, how, noise=noise, seed=seed, reading=reading))
        if sum(each.end_us for each in rounds) >= seconds * 1e6:
            return joined(rounds), rounds[0]


def show_differences(bundle, python, split, reading):
    stream, short = played_for(COMPARED_SECONDS, split.spread(PLAYED_CLIPS), python.how, reading)
    what, start_us = f"{stream.end_us / 6e7:.0f} minutes", 0
    if isinstance(python.how, EventInput):
        middle = short.truth[len(short.truth) // 2]
        what, start_us = f"{what} across a wrap", 2**32 - (middle.start + middle.end) // 2
    what += f", a day of silence, and {short.end_us / 6e7:.0f} minutes more"
    stream = joined([stream, silent_day(python.how, short), short], start_us)
    found, expected = from_bundle(bundle).found_in(stream), python.found_in(stream)
    print(
        f"{what}: {len(expected)} events, {sum(e.answer != IS_NOTHING for e in expected)} "
        f"detections, and {sum(a != b for a, b in zip_longest(found, expected))} differ in C"
    )


def show_instructions(bundle, python, split, reading):
    how, board = python.how, from_bundle(bundle, machine_named("cortex-m4"))
    split = split.spread(COUNTED_CLIPS)
    step = board.instructions(split.read()).mean() / how.steps
    for noise in CAMERA_NOISE if isinstance(how, EventInput) else [None]:
        played = play_clips(split, how, noise=noise, reading=reading)
        pause = noise_alone(split, how, QUIET_SECONDS, noise=noise, reading=reading)
        busy, quiet = (board.listen(s, idle_us=IDLE_US, counted=True) for s in (played, pause))
        seconds = sum(each.answered - each.start for each in busy.found) / (played.rate or 1e6)
        busy_second = sum(busy.by_event) / seconds if seconds else math.nan
        quiet_second = quiet.total / QUIET_SECONDS
        print(
            f"noise {'as usual' if noise is None else noise}: a quiet second {quiet_second:,.0f} "
            f"instructions, a busy one {busy_second:,.0f} ({quiet_second / busy_second:.2%}), "
            f"the longest call {busy.longest_call:,}, a mean step {step:,.0f}; {len(busy.found)} "
            f"events, {len(quiet.found)} in the noise; like Python: "
            f"{busy.found == python.found_in(played)}",
            flush=True,
        )


def main(options):
    if not options.detect:
        print("The detector is not measured: give `--detect BUNDLE DATA`.")
    for path, data in options.detect:
        bundle, reading = open_bundle(path), ReadingSettings(rate=options.rate)
        python = StreamDetector(IntegerRuntime(bundle.integer_graph, 1), bundle)
        split, fit = load_test_split(bundle, data), fit_on_part(model_in(bundle), "stm32f746")
        print(f"{path}: {fit.ram_bytes:,} bytes of RAM, {fit.detector_ram_bytes:,} the detector's")
        show_instructions(bundle, python, split, reading)
        show_differences(bundle, python, split, reading)
