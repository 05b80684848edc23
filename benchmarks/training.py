"""Whole STAER steps at T = 2 and batch 10, against the authors' recipe on snnTorch."""

from functools import partial

import torch
from torch.nn import functional

from staer_neuro.methods.softdtw import divergence

from .ours import finished, training_step
from .peers import ResNet19, Snntorch
from .race import race, show

AUTHORS = "authors' recipe on snnTorch"


def authors_step(width, device):
    """Six passes. The three that record traces are given the benefit of no gradient."""
    network = ResNet19(Snntorch, width).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    images, labels = torch.rand(20, 1, 28, 28, device=device), torch.arange(20, device=device) % 10

    def step():
        loss = functional.cross_entropy(network(images, 2).mean(dim=1), labels)
        with torch.no_grad():
            short, same, long = (network(images[:10], steps) for steps in (1, 2, 4))
        whole, half = network(images[10:], 2), network(images[10:15], 2)
        for now, stored in ((whole, same), (half, short[:5]), (half, long[:5])):
            loss = loss + 1e-4 * divergence(now, stored).mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        finished(device)

    return step


def products(width, dtype, device):
    """As many multiplications as our step has, at the speed of one large matrix product."""
    each = 784 * width**2 * (9 * (6 + 5.5 + 3.5) + 1)  # the three stages, and the projections
    total = 3 * 20 * 2 * each  # forward and twice backward, for 20 samples of 2 steps
    # As a 1×1 convolution: on some processors torch's own product takes a slower library.
    a, b = (
        torch.rand(shape, device=device).to(dtype, memory_format=torch.channels_last)
        for shape in ((2, 1024, 40, 40), (1024, 1024, 1, 1))
    )

    def multiply():
        for _ in range(round(total / (3200 * 1024**2))):
            functional.conv2d(a, b)
        finished(device)

    return multiply


def main(options):
    for width in (32, 128):
        ours = partial(training_step, width=width, device=options.device)
        makers = {
            AUTHORS: partial(authors_step, width, options.device),
            "ours, bf16": partial(ours, precision="bf16"),
            "ours, fp32": partial(ours, precision="fp32"),
            "ours, bf16, no compiler": partial(ours, precision="bf16", compiled=False),
            "products alone, bf16": partial(products, width, torch.bfloat16, options.device),
            "products alone, fp32": partial(products, width, torch.float32, options.device),
        }
        timings = race(makers, rounds=4, seconds=1 if width == 32 else 2.5)
        show(f"A STAER step at width {width}", timings, AUTHORS)
        for precision in ("bf16", "fp32"):
            share = (
                timings[f"products alone, {precision}"].mean / timings[f"ours, {precision}"].mean
            )
            print(f"{precision}: {share:.0%} of the limit")
