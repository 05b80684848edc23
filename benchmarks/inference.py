"""A trained width-32 network on real images: `integer` gains from the spikes that are absent."""

import tempfile
from functools import partial
from itertools import cycle

import staer_neuro as staer

from .race import race, show


def peer(batch):
    import torch

    from .peers import ResNet19, Snntorch

    network, images = ResNet19(Snntorch, 32).eval(), torch.rand(batch, 1, 28, 28)
    return torch.no_grad()(lambda: network(images, 2))


def ours(bundle, name, samples, batch):
    runtime = staer.load_runtime(bundle, name)
    batches = cycle(samples.reshape(-1, batch, *samples.shape[1:]))
    return lambda: runtime.run(next(batches))


def main(options):
    with tempfile.TemporaryDirectory() as run:
        bundle = options.bundle or f"{run}/bundles/task-05"
        if not options.bundle:
            staer.train(options.data, run, width=32, limit=400, epochs=1, test_limit=10)
        samples = staer.load_dataset(options.data).test.spread(320).read()
        for batch in (1, 32):
            makers = {
                name: partial(ours, bundle, name, samples, batch) for name in ("onnx", "integer")
            }
            timings = race({"snnTorch": partial(peer, batch), **makers}, seconds=0.5)
            show(f"Inference at width 32 and batch {batch}", timings, "snnTorch")
