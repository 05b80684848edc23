"""A trained width-32 network on real images: `integer` gains from the spikes that are absent."""

from functools import partial
from itertools import cycle

import torch

import staer_neuro as staer
from staer_hardware.backends.integer.runtime import IntegerRuntime

from .peers import ResNet19, Snntorch, standardised
from .race import race, show
from .trained import Trained


def peer(samples, batch):
    network, images = ResNet19(Snntorch, 32).eval(), standardised(samples[:batch])
    return torch.no_grad()(lambda: network(images, 2))


def without_compiler(bundle):
    return IntegerRuntime(staer.open_bundle(bundle).integer_graph, compiled=False)


RUNTIMES = {
    "onnx": partial(staer.load_runtime, runtime="onnx"),
    "integer": partial(staer.load_runtime, runtime="integer"),
    "integer, no compiler": without_compiler,
}


def ours(load, bundle, samples, batch):
    runtime, batches = load(bundle), cycle(samples.reshape(-1, batch, *samples.shape[1:]))
    return lambda: runtime.run(next(batches))


def main(options):
    trained = Trained.at(32, options)
    samples = trained.samples(320)
    for batch in (1, 32):
        makers = {n: partial(ours, f, trained.bundle, samples, batch) for n, f in RUNTIMES.items()}
        timings = race({"snnTorch": partial(peer, samples, batch), **makers}, rounds=10)
        title = f"Inference at width 32 and batch {batch}: {trained.about_rates()}"
        show(title, timings, "snnTorch")
