"""A chain for SynSense's Speck: strided convolutions and a dense layer, of IF neurons.

There is no BN and no bias, which the chip can't add without a clock. A stride costs a core a
quarter of the operations that a pool would, and a 4×4 kernel takes no more memory than a 3×3.
"""

import os

import numpy as np

from staer_export.graph import INPUT, Flatten, Graph, Scale

from .builder import Builder

_MAX_SIDE = 4  # of the map that the dense layer reads
_GAIN = float(
    os.environ.get("G", 6**0.5)
)  # He's: with nothing to normalise them, rates must not fade from layer to layer


def speck(build: Builder) -> Graph:
    width, stage = build.settings.width, 0
    x = build.add(Scale("scaled", INPUT, float(os.environ.get("I", 1)) / build.input_rms))
    while stage < 2 or max(build.shapes[x][1:]) > _MAX_SIDE:
        stage += 1
        name, (_, rows, columns) = f"conv{stage}", build.shapes[x]
        padding = 1 + (rows == 1), 1 + (columns == 1)
        x = build.conv(name, x, width * min(2, stage), 4, 2, padding, _GAIN)
        x = build.neurons(name, x, leaks=False)
    x = build.dense("hidden", build.add(Flatten("flat", x)), 8 * width, _GAIN)
    build.neurons("hidden", x, leaks=False)
    return build.graph()
