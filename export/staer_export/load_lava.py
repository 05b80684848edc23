"""Makes stock Lava processes of `model.lava.npz`. It needs only lava-nc 0.10 and numpy.

    net = load("model.lava.npz")
    source = RingBuffer(data=net.prepare(frames))   # frames: [samples, steps, C, H, W]
    sink = Sink(shape=net.out.shape, buffer=samples * net.steps + net.depth)
    source.s_out.connect(net.inp)
    net.out.connect(sink.a_in)
    source.run(RunSteps(samples * net.steps + net.depth), Loihi2SimCfg(select_tag="fixed_pt"))
    logits = sink.data.get().T[net.depth :] * net.logit_scale

Samples follow each other with no gap: the neurons reset themselves every `steps` steps.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from lava.proc.atrlif.process import ATRLIF
from lava.proc.conv.process import Conv
from lava.proc.dense.process import Dense
from lava.proc.io.reset import Reset
from lava.proc.lif.process import LIF, LIFReset

BESIDE_THIS_FILE = Path(__file__).with_name("model.lava.npz")
MAX_GROUPS = 127  # Lava's Conv counts them in an int8, and past that it silently sends zeros


@dataclass
class Network:
    inp: Any  # takes (W, H, C) integers
    out: Any  # each class's sum at each step; with a head on the host, the last layer's spikes
    neurons: dict[str, Any]  # by layer; the k-th answers an input step k steps later
    processes: list[Any]
    steps: int
    depth: int  # how many steps later `out` answers
    logit_scale: float | None
    input_limit: int
    input_shift: int

    def prepare(self, frames: np.ndarray) -> np.ndarray:
        """Values 0-255, `[samples, steps, C, H, W]`, as a source's data, `(W, H, C, time)`."""
        limited = np.minimum(frames, self.input_limit).astype(np.int32)
        rounded = (limited + (1 << self.input_shift >> 1)) >> self.input_shift
        return rounded.reshape(-1, *frames.shape[2:]).T


def load(path: str | Path = BESIDE_THIS_FILE) -> Network:
    with np.load(path, allow_pickle=False) as stored:
        arrays = dict(stored)
    model = json.loads(arrays["structure"].item())
    steps = model["reset_interval"]
    processes: list[Any] = []
    neurons: dict[str, Any] = {}

    for depth, layer in enumerate(model["layers"], 1):
        cells = _neurons(layer, arrays[f"{layer['name']}.bias"], steps, depth, processes)
        for synapses in layer["synapses"]:
            source = neurons.get(synapses["source"])  # none for the input
            if source is not None:
                # A shortcut waits for the branch that it passes by.
                for _ in range(depth - 2 - list(neurons).index(synapses["source"])):
                    source = _relay(source, processes)
            weight, groups = arrays[synapses["weight"]].astype(np.int32), 1
            if synapses["groups"] > 1:
                weight, groups = _channelwise(weight.ravel())
            conv = Conv(
                weight=weight,
                input_shape=source.s_out.shape if source else tuple(model["input_shape"]),
                padding=weight.shape[1] // 2,
                stride=synapses["stride"],
                groups=groups,
                num_message_bits=0 if source else model["input_message_bits"],
            )
            if source is None:
                inp = conv.s_in
            else:
                source.s_out.connect(conv.s_in)
            conv.a_out.connect(cells.a_in)
            processes.append(conv)
        neurons[layer["name"]] = cells

    out = cells.s_out
    if "head" in arrays:
        width, height, _ = out.shape
        dense = Dense(weights=np.tile(arrays["head"].astype(np.int32), (1, width * height)))
        out.flatten().connect(dense.s_in)
        processes.append(dense)
        out = dense.a_out
    settings = (model[key] for key in ("depth", "logit_scale", "input_limit", "input_shift"))
    return Network(inp, out, neurons, processes, steps, *settings)


def _neurons(
    layer: dict[str, Any], bias: np.ndarray, steps: int, depth: int, processes: list[Any]
) -> Any:
    shape = tuple(layer["shape"])
    common = {"shape": shape, "bias_mant": np.broadcast_to(bias, shape).copy(), "bias_exp": 6}
    if layer["reset"] == "hard":
        cells = LIFReset(
            du=4095,
            dv=layer["leak"],
            vth=layer["threshold"],
            reset_interval=steps,
            reset_offset=depth + 1,
            **common,
        )
    else:
        cells = ATRLIF(
            delta_i=4095 / 4096,
            delta_v=0.5,
            delta_r=0.5,
            delta_theta=0,
            theta_step=0,
            theta_0=layer["threshold"],
            theta=layer["threshold"],
            **common,
        )
        for state in (cells.v, cells.r):
            reset = Reset(interval=steps, offset=depth - 1)
            reset.connect_var(state)
            processes.append(reset)
    processes.append(cells)
    return cells


def _relay(source: Any, processes: list[Any]) -> Any:
    """Neurons that repeat the spikes of `source` a step later."""
    shape = source.s_out.shape
    weight, groups = _channelwise(np.full(shape[2], 2, np.int32))
    conv = Conv(weight=weight, input_shape=shape, groups=groups)
    cells = LIF(shape=shape, du=4095, dv=4095, vth=1)
    source.s_out.connect(conv.s_in)
    conv.a_out.connect(cells.a_in)
    processes += [conv, cells]
    return cells


def _channelwise(gains: np.ndarray) -> tuple[np.ndarray, int]:
    """The weight and groups of a Conv that multiplies each channel by its gain."""
    groups = max(count for count in range(1, MAX_GROUPS + 1) if len(gains) % count == 0)
    diagonals = np.tile(np.eye(len(gains) // groups, dtype=np.int32), (groups, 1))
    return (diagonals * gains[:, None])[:, None, None], groups
