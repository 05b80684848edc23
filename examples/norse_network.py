"""A network of your own: staer train --data DATA --network norse_network.py:network --out RUN"""

from norse.torch import LIFCell, SequentialState
from torch import nn


def network(shape):
    """It ends before the last linear layer, since the head grows with the classes."""
    return SequentialState(
        nn.Conv2d(shape[0], 20, 5),
        LIFCell(),
        nn.MaxPool2d(2),
        nn.Conv2d(20, 50, 5),
        LIFCell(),
        nn.MaxPool2d(2),
        nn.Flatten(),
    )
