"""Front ends of every kind, clips at their extremes, and small networks behind them."""

from dataclasses import replace

import numpy as np

from firmware import model_of
from graphs import drawn
from staer_datasets.preprocessing import SignalInput
from staer_export.graph import INPUT
from staer_frontend import MelBank, Scaling
from staer_hardware.backends.c.runtime import signal_of
from staer_hardware.signals import synthetic_clips

SPEECH = MelBank(rate=16000, hop=320, bands=32, low=60, high=7800, floor_bits=24)
MOTION = Scaling(
    rate=50,
    hop=3,
    units=(0.001, 0.001, 2.5e-5),
    gains=(40_000, 9_000, 700),
    offsets=(2**31, -(2**30), 2**31 + 5),
)
FRONT_ENDS = {
    "speech": SPEECH,
    "narrow bands": MelBank(rate=48000, hop=512, bands=127, low=0, high=9000, floor_bits=8),
    "one band": MelBank(rate=8000, hop=37, bands=1, low=0, high=4000, floor_bits=30),
    "motion": MOTION,
    "largest sums": Scaling(
        hop=256,
        units=(1,) * 6,
        gains=(2**30, 2**30, 1, 0, 2**30, 3),
        offsets=(2**62, -(2**62), 2**31, 2**30, -(2**61) + 2**38 + 2**31, 0),
    ),
    "spikes": Scaling(
        hop=1, units=(1,) * 9, gains=(2**24,) * 9, offsets=(0,) * 9, holds_last=False
    ),
}


def input_for(front_end, steps=7):
    source = "sound" if isinstance(front_end, MelBank) else "sensor"
    return SignalInput(source=source, front_end=front_end, steps=steps)


def graph_for(how):
    layers = ("a", (INPUT, (24, how.channels, 1, 1))), ("b", ("a", (64, 24, 1, 1)))
    graph = drawn((how.channels, 1, 1), *layers, steps=how.steps)
    return replace(graph, input_limit=255, input_shift=4)


def library_for(how, **settings):
    return model_of(graph_for(how), signal=signal_of(how), **settings)


def hard_clips(how):
    """Silence, both limits, square waves at full scale, and clips that end around a hop."""
    front_end, time = how.front_end, np.arange(how.length)[:, None]
    limits, hop = np.iinfo(front_end.dtype), front_end.hop
    ranges = [(limits.min, limits.max)]
    if isinstance(front_end, Scaling):
        ranges += [(-(2**23), 2**23), (1 - 2**23, 2**23 - 1), (2 - 2**23, 2**23 - 2)]
    waves = [0 * time]
    for low, high in ranges:
        waves += [0 * time + low, 0 * time + high]
        waves += [np.where(time // half % 2, low, high) for half in (1, 2, 3, 16, 256)]
    clips = [np.tile(wave, front_end.channels).astype(front_end.dtype) for wave in waves]
    synthetic = synthetic_clips(how)
    return [*clips, *synthetic, *(synthetic[1][:end] for end in (1, hop - 1, hop, hop + 1))]
