"""A chain for SynSense's Speck: strided convolutions of IF neurons, until the map is small.

A stride costs a core a quarter of the operations that a pool would, and a 4×4 kernel takes no
more memory than a 3×3. The chip can't add a bias without a clock, so its BN leaves none.
"""

from staer_export.graph import INPUT, Flatten, Graph, Scale

from .builder import NetworkBuilder

_MAX_SIDE = 4  # of the map that the head reads
# A current's first spread, in thresholds. The smaller one event's share of a spike, the less the
# order of events matters. But the head can tell classes apart only by many spikes.
_SPREAD, _LAST_SPREAD = 0.25, 1.0


def speck(build: NetworkBuilder) -> Graph:
    width, stage, is_last = build.settings.width, 0, False
    x = build.add(Scale("scaled", INPUT, 1 / build.input_rms))
    while not is_last:
        stage += 1
        name, (_, rows, columns) = f"conv{stage}", build.shape_of(x)
        padding = 1 + (rows == 1), 1 + (columns == 1)
        x = build.conv(name, x, width * min(2, stage), size=4, stride=2, padding=padding)
        is_last = stage > 1 and max(build.shape_of(x)[1:]) <= _MAX_SIDE
        x = build.level_norm(name, x, _LAST_SPREAD if is_last else _SPREAD)
        x = build.neurons(name, x, leaks=False)
    build.add(Flatten("flat", x))
    return build.finish()
