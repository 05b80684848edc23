"""Binning against Tonic's ToFrame, and the memory that 100 million events take."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from staer_datasets.events.binning import bin_events
from staer_datasets.events.recording import CHUNK, Events
from staer_datasets.preprocessing import EventInput
from staer_datasets.samples import read_samples
from staer_datasets.spans import Span

from .race import race, show


def random_events(count, side):
    rng = np.random.default_rng(0)
    events = np.zeros(count, [("x", "i2"), ("y", "i2"), ("t", "i8"), ("p", "?")])  # Tonic's own
    events["t"], events["p"] = np.sort(rng.integers(0, 300_000, count)), rng.integers(0, 2, count)
    events["x"], events["y"] = rng.integers(0, side, (2, count))
    return events


def peer(count, side):
    from tonic.transforms import ToFrame

    return partial(ToFrame((side, side, 2), n_time_bins=8), random_events(count, side))


def ours(count, side):
    events, how = random_events(count, side), EventInput(width=side, height=side, bins=8)

    def work():
        parts = (events[start : start + CHUNK] for start in range(0, count, CHUNK))
        chunks = (Events(part["t"], part["x"], part["y"], part["p"]) for part in parts)
        return bin_events("", chunks, [Span(int(events["t"][0]), int(events["t"][-1]))], how)

    return work


def from_file(path):
    how = EventInput(width=64, height=64, bins=8, sensor_size=(1024, 1024), downscale=16)
    return partial(read_samples, path, how)


def main(options):
    for count, side in ((4_000, 34), (1_000_000, 128)):
        timings = race(
            {"Tonic": partial(peer, count, side), "ours": partial(ours, count, side)}, seconds=0.3
        )
        show(f"Binning {count:,} events of a {side}×{side} sensor", timings, "Tonic")
    with tempfile.TemporaryDirectory() as folder:
        path, events = Path(folder) / "long.dat", random_events(1_000_000, 1024)
        address = events["p"].astype(int) << 28 | events["y"].astype(int) << 14 | events["x"]
        with path.open("wb") as file:
            file.write(b"% Version 2\n\x0c\x08")
            for part in range(100):
                np.stack([events["t"] + 300_000 * part, address], 1).astype("<u4").tofile(file)
        timings = race({"ours": partial(from_file, path)}, rounds=1, seconds=0.1)
        show("Reading and binning 100 million events", timings, "ours")
