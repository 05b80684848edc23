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
from lava.proc.graded.process import GradedVec
from lava.proc.io.reset import Reset
from lava.proc.lif.process import LIF, LIFReset

BESIDE_THIS_FILE = Path(__file__).with_name("model.lava.npz")
FORMAT = 2
FULL_LEAK = 4096
MAX_GROUPS = 127  # Lava's Conv counts them in an int8, and past that it silently sends zeros


@dataclass
class Network:
    inp: Any  # takes (W, H, C) integers, or for a dense layer a vector, channel after channel
    out: Any  # each class's sum at each step, or the last spikes if the head is on the host
    neurons: dict[str, Any]  # by layer, including the layers that replace pools
    processes: list[Any]
    steps: int
    depth: int  # the number of steps by which `out` lags `inp`
    logit_scale: float | None
    input_limit: int
    input_shift: int
    depths: dict[str, int]  # by layer, the number of steps by which it lags `inp`

    def prepare(self, frames: np.ndarray) -> np.ndarray:
        """Values 0-255, `[samples, steps, C, H, W]`, as a source's data: time comes last."""
        limited = np.minimum(frames, self.input_limit).astype(np.int32)
        rounded = (limited + (1 << self.input_shift >> 1)) >> self.input_shift
        return rounded.reshape(-1, *self.inp.shape[::-1]).T


def load(path: str | Path = BESIDE_THIS_FILE) -> Network:
    with np.load(path, allow_pickle=False) as stored:
        arrays = dict(stored)
    model = json.loads(arrays["structure"].item())
    if model["format"] > FORMAT:
        raise ValueError(
            f"{path}: has format {model['format']}, and this loader reads up to {FORMAT}. "
            "Use the load_lava.py that came with it, or upgrade staer-neuro."
        )
    steps, input_shape = model["reset_interval"], tuple(model["input_shape"])
    processes: list[Any] = []
    neurons: dict[str, Any] = {}
    depths = {"input": 0}

    if sum(s["source"] == "input" for layer in model["layers"] for s in layer["synapses"]) > 1:
        neurons["input"] = GradedVec(shape=input_shape, vth=0)  # relays the input to its readers
        inp = neurons["input"].a_in
        processes.append(neurons["input"])

    for number, layer in enumerate(model["layers"], 1):
        depth = depths[layer["name"]] = layer.get("depth", number)
        cells = _neurons(layer, arrays[f"{layer['name']}.bias"], steps, depth, processes)
        for synapses in layer["synapses"]:
            source = neurons.get(synapses["source"])  # None if this alone reads the input
            bits = model["input_message_bits"] if synapses["source"] == "input" else 0
            # Relays delay a shortcut until it is level with the main branch.
            for _ in range(depth - 1 - depths[synapses["source"]]):
                source = _relay(source, bits, processes)
            shape = source.s_out.shape if source else input_shape
            process = _synapses(synapses, arrays[synapses["weight"]], shape, bits)
            if source is None:
                inp = process.s_in
            elif isinstance(process, Dense):
                source.s_out.transpose([2, 1, 0]).flatten().connect(process.s_in)
            else:
                source.s_out.connect(process.s_in)
            _feed(process, cells)
            processes.append(process)
        neurons[layer["name"]] = cells

    out = cells.s_out
    if "head" in arrays:
        head = arrays["head"].astype(np.int32)  # by channel, or by (W, H, C)
        weights = np.stack([np.broadcast_to(row, out.shape).ravel() for row in head])
        dense = Dense(weights=weights)
        out.flatten().connect(dense.s_in)
        processes.append(dense)
        out = dense.a_out
    neurons.pop("input", None)
    del depths["input"]
    settings = {key: model[key] for key in ("depth", "logit_scale", "input_limit", "input_shift")}
    return Network(inp, out, neurons, processes, steps, depths=depths, **settings)


def _synapses(synapses: dict[str, Any], weight: np.ndarray, source: Any, bits: int) -> Any:
    weight, groups = weight.astype(np.int32), synapses["groups"]
    padding = synapses.get("padding", weight.shape[1] // 2)
    if weight.shape[1:] == source and not np.any(padding):
        rows = weight[:, ::-1, ::-1].transpose(0, 3, 2, 1).reshape(len(weight), -1)
        return Dense(weights=rows, num_message_bits=bits)
    if groups > MAX_GROUPS:  # this can only be a shortcut with one gain a channel
        weight, groups = _channelwise(weight.ravel())
    return Conv(
        weight=weight,
        input_shape=source,
        padding=padding,
        stride=synapses["stride"],
        groups=groups,
        num_message_bits=bits,
    )


def _feed(synapses: Any, cells: Any) -> None:
    out = synapses.a_out
    (out.reshape(cells.a_in.shape) if isinstance(synapses, Dense) else out).connect(cells.a_in)


def _neurons(
    layer: dict[str, Any], bias: np.ndarray, steps: int, depth: int, processes: list[Any]
) -> Any:
    shape, current_leak = tuple(layer["shape"]), layer.get("current_leak", FULL_LEAK)
    bias, keeps_current = np.broadcast_to(bias, shape).copy(), current_leak < FULL_LEAK
    common = {"shape": shape, "bias_mant": bias * (not keeps_current), "bias_exp": 6}
    if layer["reset"] == "hard":
        cells = LIFReset(
            du=current_leak - 1,
            dv=layer["leak"],
            vth=layer["threshold"],
            reset_interval=steps,
            reset_offset=depth + 1,
            **common,
        )
    else:
        cells = ATRLIF(
            delta_i=(current_leak - 1) / FULL_LEAK,
            delta_v=0.5,
            delta_r=0.5,
            delta_theta=0,
            theta_step=0,
            theta_0=layer["threshold"],
            theta=layer["threshold"],
            **common,
        )
        for state in (cells.v, cells.r, *[cells.i] * keeps_current):
            reset = Reset(interval=steps, offset=depth - 1)
            reset.connect_var(state)
            processes.append(reset)
    if keeps_current and bias.any():
        _add_to_current(bias.ravel().astype(np.int32), cells, processes)
    processes.append(cells)
    return cells


def _add_to_current(bias: np.ndarray, cells: Any, processes: list[Any]) -> None:
    """Lava adds its bias to the potential, so a bias for the current is made of spikes."""
    starts = np.arange(0, np.abs(bias).max(), 255)
    firing = LIF(shape=starts.shape, du=4095, dv=4095, vth=1, bias_mant=2, bias_exp=6)
    processes.append(firing)
    for sign in (1, -1):  # separately, since weights of mixed signs must be even
        dense = Dense(weights=sign * np.clip(sign * bias[:, None] - starts, 0, 255))
        firing.s_out.connect(dense.s_in)
        _feed(dense, cells)
        processes.append(dense)


def _relay(source: Any, bits: int, processes: list[Any]) -> Any:
    """Neurons that repeat the spikes of `source`, or its `bits`-wide values, a step later."""
    shape = source.s_out.shape
    weight, groups = _channelwise(np.full(shape[2], 1 if bits else 2, np.int32))
    conv = Conv(weight=weight, input_shape=shape, groups=groups, num_message_bits=bits)
    cells = GradedVec(shape=shape, vth=0) if bits else LIF(shape=shape, du=4095, dv=4095, vth=1)
    source.s_out.connect(conv.s_in)
    conv.a_out.connect(cells.a_in)
    processes += [conv, cells]
    return cells


def _channelwise(gains: np.ndarray) -> tuple[np.ndarray, int]:
    """The weight and groups of a Conv that multiplies each channel by its gain."""
    groups = max(count for count in range(1, MAX_GROUPS + 1) if len(gains) % count == 0)
    diagonals = np.tile(np.eye(len(gains) // groups, dtype=np.int32), (groups, 1))
    return (diagonals * gains[:, None])[:, None, None], groups
