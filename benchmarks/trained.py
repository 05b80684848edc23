"""A ResNet19 that has learnt real data: what our kernels cost depends on how often it fires."""

from dataclasses import dataclass
from pathlib import Path

import torch

import staer_neuro as staer
from staer_neuro.networks.build import load_weights

from .ours import new_learner, steps_of

SETTINGS = {"limit": 400, "test_limit": 100, "epochs": 1}


@dataclass(frozen=True)
class Trained:
    data: str
    bundle: Path

    @classmethod
    def at(cls, width, options):
        """Its run is made once, and kept."""
        run = Path(options.runs) / f"{Path(options.data).stem}-{width}"
        staer.train(options.data, run, width=width, **SETTINGS)
        return cls(options.data, max((run / "bundles").glob("task-*")))

    def samples(self, count):
        return staer.load_dataset(self.data).test.spread(count).read()

    def learner(self, torch_convolves=False, **settings):
        bundle = staer.open_bundle(self.bundle)
        own = {key: bundle.manifest.network[key] for key in ("width", "steps", "mean", "std")}
        learner = new_learner(bundle.graph.input_shape, **own | settings)
        load_weights(learner.network, bundle.weights())
        for module in learner.network.modules() if torch_convolves else ():
            module.is_compiled = False
        return learner

    def step(self, **settings):
        """Training goes on from here, with all classes."""
        train = staer.load_dataset(self.data).train.spread(500)
        return steps_of(
            self.learner(**settings), train.read(), train.targets(sorted(set(train.labels)))
        )

    def rates(self, **settings):
        """By layer, in a training pass."""
        with torch.no_grad():
            spikes = self.learner(**settings).network.activations(self.samples(20))
            return {name: float(each.mean(dtype=torch.float32)) for name, each in spikes}

    def about_rates(self, **settings):
        rates = self.rates(**settings).values()
        return f"rates {min(rates):.2f}–{max(rates):.2f}, {sum(rates) / len(rates):.2f} on average"
