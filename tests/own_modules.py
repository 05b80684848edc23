"""A module whose `forward` a test writes."""

from torch import nn


class Net(nn.Module):
    """`step(self, x)` is one step, in which `self.fire(name, x)` keeps a cell's state on `self`."""

    def __init__(self, step, **layers):
        super().__init__()
        self.step, self.states = step, {}
        for name, layer in layers.items():
            setattr(self, name, layer)

    def fire(self, name, x, key=None):
        out, self.states[key or name] = getattr(self, name)(x, self.states.get(key or name))
        return out

    def forward(self, x):
        return self.step(self, x)
