"""python -m benchmarks [PART...]: us beside our peers, in one run. Run it on an idle machine."""

import argparse
import platform
import re
from importlib import import_module
from pathlib import Path

PARTS = ("products", "training", "temporal", "passes", "inference", "whole")
PARTS += ("scaling", "selection", "binning", "startup", "memory", "detector")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--data", default="mnist", help="MNIST's name or folder")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runs", default="runs/benchmarks", help="keeps the networks it trains")
    parser.add_argument(
        "--detect", nargs=2, action="append", default=[], metavar=("BUNDLE", "DATA")
    )
    parser.add_argument("--rate", type=float, help="samples a second, for a detector without any")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    print(model[1] if model else platform.processor())
    for part in options.parts or PARTS:
        import_module(f"benchmarks.{part}").main(options)
