"""The defaults that suit signals. They were chosen on validation speakers and people."""

from typing import Any

from staer_datasets.preprocessing import SignalInput
from staer_datasets.tasks import Task

_STORED_PER_CLASS = 10


def usual(how: SignalInput, tasks: list[Task]) -> dict[str, Any]:
    """Settings by dotted key, which apply unless the recipe states them."""
    classes = len({label for task in tasks for label in task.labels})
    return {
        "batch_size": 32,
        "learning_rate": 0.01,
        "buffer": max(200, _STORED_PER_CLASS * classes),
        "selection": "balanced",
        "augment.signal": how.source,
        "augment.shift": round(how.steps / 10),
        "augment.stretch": 0.2,
        "augment.gain": 6.0 if how.source == "sound" else 2.0,
        "augment.noise": 0.0,
    }
