"""One plain pass, forward and backward, of 20 images at width 32: the kernels' gain alone."""

import os
from functools import partial

import torch

from .ours import finished, variants
from .peers import Norse, ResNet19, Snntorch, SpikingJelly, standardised
from .race import race, show
from .trained import Trained

JELLY_KERNELS = ("cuda", "triton", "torch")


def peer_pass(trained, neuron, steps, device):
    network, images = ResNet19(neuron, 32).to(device), standardised(trained.samples(20)).to(device)
    return lambda: (network(images, steps).square().mean().backward(), finished(device))


def jelly_pass(trained, kernel, steps, device):
    """SpikingJelly 2 reads its choice of GPU kernels on import. Each contender is a new process."""
    os.environ["SJ_LIF_CUDA_IMPLEMENTATION"] = kernel
    from spikingjelly.activation_based.functional import neuron_implementation

    try:
        assert neuron_implementation("lif", torch.device(device))["implementation"] == kernel
    except RuntimeError as error:
        raise ModuleNotFoundError(name=f"SpikingJelly's {kernel} backend") from error
    return peer_pass(trained, SpikingJelly, steps, device)


def peers_on(device):
    """Each peer takes the trained network, the steps and the device."""
    peers = {"snnTorch": Snntorch, "Norse": Norse, "SpikingJelly": SpikingJelly}
    found = {name: partial(peer_pass, neuron=neuron) for name, neuron in peers.items()}
    if device != "cpu":
        del found["SpikingJelly"]
        found |= {f"SpikingJelly, {k}": partial(jelly_pass, kernel=k) for k in JELLY_KERNELS}
    return found


def our_pass(trained, device, **settings):
    network, images = trained.learner(device=device, **settings).network, trained.samples(20)
    return lambda: (network(images).square().mean().backward(), finished(device))


def main(options):
    trained, device = Trained.at(32, options), options.device
    peers = peers_on(device)
    for steps in (2, 8):
        makers = {
            name: partial(p, trained, steps=steps, device=device) for name, p in peers.items()
        }
        for name, settings in variants(device).items():
            makers[name] = partial(our_pass, trained, device, steps=steps, **settings)
        timings = race(makers, rounds=4)
        fastest = min(set(timings) & set(peers), key=lambda name: timings[name].mean)
        rates = trained.about_rates(steps=steps)
        show(f"One pass at T = {steps}, against the fastest peer: {rates}", timings, fastest)
