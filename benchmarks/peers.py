"""The same ResNet19 on other spiking libraries, in fp32, as their users would write it."""

import torch
from torch import nn


def standardised(samples):
    """The peers are dense, and take as long whatever fires. So their weights are left untrained."""
    images = torch.from_numpy(samples[:, 0]).float()
    return (images - images.mean()) / images.std()


class Snntorch(nn.Module):
    def __init__(self):
        import snntorch

        super().__init__()
        self.cell = snntorch.Leaky(beta=0.5, reset_mechanism="zero")

    def forward(self, currents):
        potential, train = torch.zeros_like(currents[0]), []
        for current in currents:
            spikes, potential = self.cell(current, potential)
            train.append(spikes)
        return torch.stack(train)


class Norse(nn.Module):
    def __init__(self):
        from norse.torch import LIFBoxCell, LIFBoxParameters

        super().__init__()
        self.cell = LIFBoxCell(LIFBoxParameters(tau_mem_inv=torch.tensor(500.0)))

    def forward(self, currents):
        state, train = None, []
        for current in currents:
            spikes, state = self.cell(2 * current, state)
            train.append(spikes)
        return torch.stack(train)


class SpikingJelly(nn.Module):
    """It has only torch's operators for a CPU. For a GPU, see `passes.jelly_pass`."""

    def __init__(self):
        from spikingjelly.activation_based import neuron, surrogate

        super().__init__()
        self.cell = neuron.LIFNode(
            decay_input=False,
            surrogate_function=surrogate.ATan(),
            detach_reset=True,
            step_mode="m",
        )

    def forward(self, currents):
        self.cell.reset()
        return self.cell(currents)


def _conv(inputs, outputs, size=3, stride=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def _over_time(module, x):
    return module(x.flatten(0, 1)).unflatten(0, x.shape[:2])


class Block(nn.Module):
    def __init__(self, neuron, inputs, stride):
        super().__init__()
        outputs = inputs * stride
        self.a, self.b = _conv(inputs, outputs, 3, stride), _conv(outputs, outputs)
        self.shortcut = _conv(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        self.first, self.second = neuron(), neuron()

    def forward(self, x):
        hidden = self.first(_over_time(self.a, x))
        return self.second(_over_time(self.b, hidden) + _over_time(self.shortcut, x))


class ResNet19(nn.Module):
    def __init__(self, neuron, width):
        super().__init__()
        self.stem, self.neuron, self.blocks = _conv(1, width), neuron(), nn.Sequential()
        for stride in (1, 1, 1, 2, 1, 1, 2, 1):
            self.blocks.append(Block(neuron, width, stride))
            width *= stride
        self.head = nn.Linear(width, 10, bias=False)

    def forward(self, images, steps):
        x = self.neuron(_over_time(self.stem, images.expand(steps, *images.shape)))
        return self.head(self.blocks(x).mean(dim=(3, 4))).transpose(0, 1)
