"""A tripwire, not a proof: sweeps reuse a result for as long as `NUMERICS` stays the same."""

import numpy as np
import pytest

from learners import new_learner
from samples import patterns
from staer_datasets import Split
from staer_neuro.learning.learner import learn_task
from staer_neuro.methods import METHODS
from staer_neuro.sweeps.rows import NUMERICS

# By version and method: the last loss, and the size of the deployed head.
PINNED = {
    4: {
        "sgd": (1.7583, 1.0746),
        "joint": (1.7583, 1.0746),
        "er": (1.6665, 2.2786),
        "der": (1.7723, 2.2606),
        "derpp": (3.431, 2.0872),
        "icarl": (0.6262, 0.52931),
        "staer": (1.6691, 2.2718),
        "influence": (1.5655, 2.4737),
        "elastic": (1.5655, 2.7151),
        "gem": (1.7643, 2.4666),
        "agem": (1.7586, 2.0878),
        "gss": (1.5328, 1.0764),
        "mir": (1.5359, 2.1373),
        "gdumb": (1.5386, 2.1),
        "hal": (1.6654, 2.2272),
        "gmed": (1.7498, 1.7323),
        "metasp": (1.6403, 1.0762),
        "clser": (1.7289, 2.5245),
        "slda": (0, 15415),
    }
}


def outcome(method):
    # An ANN under SGD, since spikes and Adam both turn a processor's last bits into large changes.
    settings = {"ann": True, "steps": 1, "width": 4, "optimiser": "sgd", "learning_rate": 0.003}
    settings |= {"buffer": 14, "batch_size": 8, "augment.shift": 1, "aligner.iterations": 3}
    # After so few steps, these terms would be lost in the tolerance.
    settings |= {"clser.weight": 100, "clser.fast": 3, "hal.weight": 100, "hal.anchor_steps": 3}
    learner = new_learner(**settings, method=method)
    for known in (2, 4):
        kinds = (known - 2, known - 1)
        samples = np.concatenate([patterns(8, kind, shape=(1, 1, 8, 8)) for kind in kinds])
        task = Split.of(samples, np.repeat(kinds, 8).astype(str))
        *_, loss = learn_task(learner, task, list("0123"[:known]))
    return loss, np.linalg.norm(learner.readout.get("head", learner.average.head.detach()))


@pytest.mark.parametrize("method", METHODS)
def test_training_gives_what_this_version_of_the_numerics_gave(method):
    assert outcome(method) == pytest.approx(PINNED[NUMERICS][method], rel=2e-3), (
        "If the change is meant, raise NUMERICS and pin the new values under it."
    )


# By version and neuron: the spikes that a pass sends, and the size of its gradient.
SPIKING = {4: {"hard": (194, 270.43), "soft": (174, 399.55), "subtract": (244, 446.40)}}
NEURONS = {
    "hard": {},
    "soft": {"reset": "soft", "surrogate": "sigmoid"},
    "subtract": {"reset": "subtract", "surrogate": "triangle", "max_spikes": 3, "floor": -0.5},
}


def spiking_outcome(neuron, **kernel):
    # One pass of a small network, so that no potential is within a last bit of its threshold.
    network = new_learner(network="convnet", width=4, steps=4, **NEURONS[neuron], **kernel).network
    samples = np.concatenate([patterns(4, kind, shape=(1, 1, 8, 8)) for kind in (0, 1)])
    latents = network.train().features(samples)
    latents.square().sum().backward()
    gradients = [each.grad.norm() for each in network.parameters() if each.grad is not None]
    return latents.sum().item(), np.linalg.norm(gradients)


@pytest.mark.parametrize("neuron", NEURONS)
@pytest.mark.parametrize(
    "kernel", [{"kernel": "plain"}, {"compiled": False}, {"compiled": True}], ids=str
)
def test_neurons_spike_and_pass_gradients_as_in_this_version_of_the_numerics(neuron, kernel):
    assert spiking_outcome(neuron, **kernel) == pytest.approx(SPIKING[NUMERICS][neuron], rel=1e-3)
