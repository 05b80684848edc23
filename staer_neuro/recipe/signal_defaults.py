"""The defaults that suit signals. They were tuned on validation speakers and people."""

from typing import Any

import numpy as np

from staer_datasets.preprocessing import SignalInput
from staer_datasets.tasks import Task

_STORED_PER_CLASS, _LEAST_STORED = 10, 200
MAX_EPOCHS = 200
_STEPS_PER_CLASS, _LEAST_STEPS = 120, 300  # of the optimiser, in a task
_SAMPLES_EXAMINED = 200
_NOISE_BELOW_PEAK = 120  # feature levels, which are 45 dB


def usual(how: SignalInput, tasks: list[Task]) -> dict[str, Any]:
    """The settings that apply to signals unless the recipe states them."""
    classes = len({label for task in tasks for label in task.labels})
    return {
        # Alignment gains nothing on words or gestures, and its traces outweigh the stored samples.
        "method": "er",
        "batch_size": 32,
        "label_smoothing": 0.1,
        # A single step's logits are far noisier than an image's.
        "staer": {"beta": 0.002, "gamma": 10.0},
        "der": {"alpha": 0.05},
        "buffer": max(_LEAST_STORED, _STORED_PER_CLASS * classes),
        "augment": {"signal": how.source} | _augmentation(how, tasks[0]),
    }


def steps_per_task(tasks: list[Task], in_noise: bool) -> int:
    """Sounds with loud background mixed in take twice as long to learn."""
    return max(_LEAST_STEPS, _STEPS_PER_CLASS * len(tasks[0].labels) * (1 + in_noise))


def _augmentation(how: SignalInput, first: Task) -> dict[str, float]:
    if how.source == "sensor":
        return {"shift": how.steps // 32, "stretch": 0.2, "gain": 8, "noise": 4}
    if how.source == "spikes":
        return {"shift": how.steps // 20, "stretch": 0.2, "gain": 2, "noise": 0.02}
    # The noise follows the recordings' loudness, so that it never drowns a quiet microphone.
    peak = np.median(first.train.spread(_SAMPLES_EXAMINED).read().max(axis=(1, 2, 3, 4)))
    noise = max(0, int(peak) - _NOISE_BELOW_PEAK)
    return {"shift": how.steps // 10, "stretch": 0.3, "gain": 6, "noise": noise, "mask": 6}
