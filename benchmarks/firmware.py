"""python -m benchmarks.firmware BUNDLE DATA: the C library's speed, instructions and size.

It needs the Arm compiler and QEMU, and an idle machine.
"""

import argparse
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

import staer_neuro as staer
from staer_export import open_bundle
from staer_hardware.backends.c.build import machine_named
from staer_hardware.backends.c.runtime import CRuntime, model_in
from staer_hardware.evaluate import load_test_split
from tests.firmware import linked_for_stm32f746

from .race import race, show


def one_by_one(bundle, name, samples):
    runtime, waiting = staer.load_runtime(bundle, name, threads=1), cycle(samples[:, None])
    return lambda: runtime.run(next(waiting))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("data")
    options = parser.parse_args()
    bundle = open_bundle(options.bundle)
    samples, model = load_test_split(bundle, options.data).spread(100).read(), model_in(bundle)

    makers = {n: partial(one_by_one, bundle.path, n, samples) for n in ("onnx", "integer", "c")}
    show("One sample on one thread", race(makers, rounds=10), "onnx")

    for core in ("cortex-m4", "cortex-m7"):
        millions = CRuntime(model, machine_named(core)).instructions(samples) / 1e6
        print(
            f"{core}: {millions.mean():.1f} million instructions a sample "
            f"({millions.min():.1f}–{millions.max():.1f})"
        )

    with tempfile.TemporaryDirectory() as folder:
        model.write(Path(folder, "c"))
        flash, ram = linked_for_stm32f746(Path(folder, "c"), Path(folder, "firmware"))
    fit = staer.fit(bundle, "stm32f746")
    print(f"flash: {flash:,} bytes by the linker's map, and {fit.flash_bytes:,} by `fit`")
    print(f"RAM: {ram:,} bytes by the linker's map, and {fit.ram_bytes:,} by `fit`")


if __name__ == "__main__":
    main()
