"""A whole run's time and peak memory, apart from its data, as that grows tenfold."""

import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np

import staer_neuro as staer
from staer_hardware.watch import peak_memory_mb


def whole_run(data, out):
    started = time.perf_counter()
    staer.train(data, out, width=8, epochs=1, threads=1)
    return time.perf_counter() - started, peak_memory_mb()


def main(options):
    print("\nA run at width 8\n| samples | s | peak MB | less the data |\n|---|---|---|---|")
    for count in (1500, 15_000):
        with tempfile.TemporaryDirectory() as folder:
            images = np.random.default_rng(0).integers(0, 256, (count, 28, 28), np.uint8)
            np.savez(data := Path(folder) / "data.npz", x=images, y=np.arange(count) % 4)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, peak = pool.apply(whole_run, (data, Path(folder) / "run"))
        print(f"| {count} | {seconds:.0f} | {peak:.0f} | {peak - images.nbytes / 2**20:.0f} |")
