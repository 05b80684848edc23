"""One plain pass, forward and backward, of 20 images at width 32: the kernels' gain alone."""

from functools import partial

import torch

from .ours import finished, new_learner, random_images
from .peers import Norse, ResNet19, Snntorch, SpikingJelly
from .race import race, show


def peer_pass(neuron, steps, device):
    network, images = ResNet19(neuron, 32).to(device), torch.rand(20, 1, 28, 28, device=device)
    return lambda: (network(images, steps).square().mean().backward(), finished(device))


def our_pass(device, **settings):
    network, images = new_learner(width=32, device=device, **settings).network, random_images(20)
    return lambda: (network(images).square().mean().backward(), finished(device))


def main(options):
    peers = {"snnTorch": Snntorch, "Norse": Norse, "SpikingJelly": SpikingJelly}
    for steps in (2, 8):
        makers = {name: partial(peer_pass, n, steps, options.device) for name, n in peers.items()}
        for precision in ("fp32", "bf16"):
            makers[f"ours, {precision}"] = partial(
                our_pass, options.device, steps=steps, precision=precision
            )
        timings = race(makers, rounds=3)
        fastest = min(set(timings) & set(peers), key=lambda name: timings[name].mean)
        show(f"One pass at T = {steps}, against the fastest peer", timings, fastest)
