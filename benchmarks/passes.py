"""One plain pass, forward and backward, of 20 images at width 32: the kernels' gain alone."""

from functools import partial

from .ours import finished, variants
from .peers import Norse, ResNet19, Snntorch, SpikingJelly, standardised
from .race import race, show
from .trained import Trained


def peer_pass(trained, neuron, steps, device):
    network, images = ResNet19(neuron, 32).to(device), standardised(trained.samples(20)).to(device)
    return lambda: (network(images, steps).square().mean().backward(), finished(device))


def our_pass(trained, device, **settings):
    network, images = trained.learner(device=device, **settings).network, trained.samples(20)
    return lambda: (network(images).square().mean().backward(), finished(device))


def main(options):
    trained, device = Trained.at(32, options), options.device
    peers = {"snnTorch": Snntorch, "Norse": Norse, "SpikingJelly": SpikingJelly}
    for steps in (2, 8):
        makers = {name: partial(peer_pass, trained, n, steps, device) for name, n in peers.items()}
        for name, settings in variants(device).items():
            makers[name] = partial(our_pass, trained, device, steps=steps, **settings)
        timings = race(makers, rounds=4)
        fastest = min(set(timings) & set(peers), key=lambda name: timings[name].mean)
        rates = trained.about_rates(steps=steps)
        show(f"One pass at T = {steps}, against the fastest peer: {rates}", timings, fastest)
