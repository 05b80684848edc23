"""Whole STAER steps at T = 2 and batch 10, against the authors' recipe on snnTorch."""

from functools import partial

import torch
from torch.nn import functional

from staer_neuro.networks.kernels.softdtw import divergence
from staer_neuro.networks.kernels.table import kernels_for
from staer_neuro.recipe import Recipe

from .ours import finished, variants
from .peers import ResNet19, Snntorch, standardised
from .race import race, show
from .trained import Trained

AUTHORS = "authors' recipe on snnTorch"


def authors_step(trained, width, device):
    """Six passes. The three that record traces are given the benefit of no gradient."""
    network = ResNet19(Snntorch, width).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    images = standardised(trained.samples(20)).to(device)
    labels = torch.arange(20, device=device) % 10
    # The authors' Soft-DTW stays on a GPU, so they get our kernel for that.
    soft_dtw = kernels_for(Recipe.load(compiled=device != "cpu"), images.device).soft_dtw

    def step():
        loss = functional.cross_entropy(network(images, 2).mean(dim=1), labels)
        with torch.no_grad():
            short, same, long = (network(images[:10], steps) for steps in (1, 2, 4))
        whole, half = network(images[10:], 2), network(images[10:15], 2)
        for now, stored in ((whole, same), (half, short[:5]), (half, long[:5])):
            loss = loss + 1e-4 * divergence(now, stored, kernel=soft_dtw).mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        finished(device)

    return step


def main(options):
    for width in (32, 128):
        trained, device = Trained.at(width, options), options.device
        makers = {AUTHORS: partial(authors_step, trained, width, device)}
        for name, settings in variants(device).items():
            makers[name] = partial(trained.step, device=device, **settings)
        timings = race(makers, rounds=4, seconds=1.5 if width == 32 else 5)
        show(f"A STAER step at width {width}: {trained.about_rates()}", timings, AUTHORS)
