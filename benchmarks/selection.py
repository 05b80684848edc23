"""What ELASTIC adds to ER under its paper's protocol: ResNet18, batch 32, memory 300, 50 epochs."""

import time
from functools import partial

import numpy as np

from staer_neuro.networks.aligner import fit_aligner
from staer_neuro.networks.build import latents_of
from staer_neuro.recipe import AlignerSettings

from .ours import new_learner, steps_of
from .race import race, show

PAPER = {
    "network": "resnet18",
    "ann": True,
    "width": 64,
    "steps": 1,
    "buffer": 300,
    "batch_size": 32,
}
EPOCHS, STEPS, SHAPE = 50, 10_000 // 32, (3, 32, 32)


def random_images(count):
    """An ANN on torch's convolutions takes as long for any input."""
    return np.random.default_rng(0).integers(0, 256, (count, 1, *SHAPE), np.uint8)


def training_step(**settings):
    return steps_of(new_learner(SHAPE, **settings), random_images(500), np.arange(500) % 10)


def aligning_seconds():
    """Timed once: it is long, and happens once a task."""
    network, samples = new_learner(SHAPE, **PAPER).network, random_images(2000 + 150)
    started = time.perf_counter()
    before, now = (latents_of(network, samples)[:, 0] for _ in range(2))
    fit_aligner(before, now, now[:300], AlignerSettings(), np.random.default_rng(0))
    return time.perf_counter() - started


def main(options):
    step = partial(training_step, **PAPER, optimiser="sgd", device=options.device)
    timings = race({method: partial(step, method=method) for method in ("er", "influence")})
    show("A step of the last epoch", timings, "er")
    alignment = aligning_seconds()
    plain, selecting = (
        EPOCHS * STEPS * timings["er"].mean,
        STEPS * (timings["influence"].mean - timings["er"].mean),
    )
    print(
        f"A task: ER {plain:.0f} s, selection {selecting:.0f} s, alignment {alignment:.0f} s; "
        f"they add {(selecting + alignment) / plain:.1%}"
    )
