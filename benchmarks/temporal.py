"""A training step of `temporal`, against the same network stepped in plain torch."""

import math
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from staer_neuro.recipe.defaults import LAYERS, NEURONS

from .ours import finished, new_learner
from .race import race, show

BATCH, STEPS, BANDS, CLASSES = 64, 50, 32, 10
PLAIN = "stepped in plain torch"


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, excess):
        ctx.save_for_backward(excess)
        return (excess > 0).float()

    @staticmethod
    def backward(ctx, gradient):
        return gradient / (1 + (math.pi * ctx.saved_tensors[0]) ** 2)


class PlainLayer(nn.Module):
    """The weights and batch norm take all steps at once, and only the neurons are in the loop."""

    def __init__(self, inputs):
        super().__init__()
        self.dense, self.norm = nn.Linear(inputs, NEURONS, bias=False), nn.BatchNorm1d(NEURONS)
        self.constants = nn.Parameter(2 * torch.rand(4, NEURONS) + 0.5)

    def forward(self, x):
        (alpha, beta), (coupling, jump) = self.constants[:2].sigmoid(), self.constants[2:]
        currents = 3 * self.norm(self.dense(x).flatten(0, 1)).unflatten(0, x.shape[:2])
        gain, slow_gain, v, w, train = 1 - alpha, 1 - beta, 0, 0, []
        for current in currents.unbind():
            u = alpha * v + gain * (current - w)
            spikes = Spike.apply(u - 1)
            v = u * (1 - spikes.detach())
            w = beta * w + slow_gain * (coupling * v + jump * spikes)
            train.append(spikes)
        return torch.stack(train)


def stepping(logits_of, parameters, device):
    rng, optimiser = np.random.default_rng(0), torch.optim.Adam(parameters, fused=True)
    samples = rng.integers(256, size=(BATCH, STEPS, BANDS, 1, 1), dtype=np.uint8)
    labels = torch.arange(BATCH, device=device) % CLASSES

    def step():
        functional.cross_entropy(logits_of(samples), labels).backward()
        optimiser.step()
        optimiser.zero_grad()
        finished(device)

    return step


def plain_step(device):
    layers = (PlainLayer(NEURONS if number else BANDS) for number in range(LAYERS))
    network = nn.Sequential(*layers, nn.Linear(NEURONS, CLASSES, bias=False)).to(device)

    def logits_of(samples):
        frames = torch.from_numpy(samples).to(device).flatten(2).transpose(0, 1)
        return network((frames - 128.0) / 74).mean(dim=0)

    return stepping(logits_of, network.parameters(), device)


def our_step(device, **settings):
    settings |= {"network": "temporal", "width": NEURONS, "steps": STEPS, "precision": "fp32"}
    learner = new_learner((BANDS, 1, 1), **settings, device=device, mean=[128], std=[74])
    network = learner.network.train()
    return stepping(lambda samples: network(samples).mean(dim=1), network.parameters(), device)


def main(options):
    device = options.device
    makers = {PLAIN: partial(plain_step, device), "ours": partial(our_step, device)}
    missing = "compiler" if device == "cpu" else "Triton"
    makers[f"ours, no {missing}"] = partial(our_step, device, compiled=False)
    show(f"A step of `temporal`: {BATCH} samples of {STEPS} steps", race(makers, 10), PLAIN)
