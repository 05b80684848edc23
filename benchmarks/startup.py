"""Whole commands, from the start of the process, beside a bare import of ONNX Runtime."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from PIL import Image

import staer_neuro as staer

from .race import race, show


def command(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def main(options):
    with tempfile.TemporaryDirectory() as folder:
        run, image = Path(folder) / "run", Path(folder) / "digit.png"
        staer.train(options.data, run, limit=10, test_limit=1, epochs=1, classes_per_task=10)
        Image.new("L", (28, 28)).save(image)
        makers = {
            "import onnxruntime": partial(command, "-c", "import onnxruntime"),
            "staer --help": partial(command, "-m", "staer_neuro", "--help"),
            "staer predict": partial(
                command, "-m", "staer_neuro", "predict", run / "bundles/task-01", image
            ),
        }
        show("Starting up", race(makers, seconds=0.2), "import onnxruntime")
