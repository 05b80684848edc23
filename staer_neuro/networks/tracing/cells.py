"""Tracing rules for Norse's cells. A cell is recognised by the step function that it calls.

With `a = dt·tau_mem_inv`, a cell adds its input to the current, moves the potential by `a·(v_leak −
v + current)`, fires, and lets the current decay. With potentials measured from `v_leak`, that
equals the graph's neuron with a decay of `1 − a` and `a` times the input.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from staer_export.graph import Add, Constant, Delay, Dense, Lif, Neurons, Readout

from .layers import vector
from .tape import Signal, Tape, Unsupported, array
from .tensors import scaled

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # Norse's use of torch.jit
    from norse.torch import LILinearCell, SequentialState
    from norse.torch.functional import iaf, leaky_integrator, leaky_integrator_box, lif, lif_box
    from norse.torch.functional.reset import reset_subtract, reset_value

__all__ = ["STEP_FUNCTIONS", "SequentialState", "Step", "is_state", "record"]

# A step function maps `(input, state, *weights, parameters, dt)` to `(output, state)`.
Step = Callable[..., tuple[Tensor, Any]]
STEP_FUNCTIONS = (
    lif.lif_feed_forward_step,
    lif.lif_step,
    lif_box.lif_box_feed_forward_step,
    iaf.iaf_feed_forward_step,
    leaky_integrator.li_feed_forward_step,
    leaky_integrator.li_step,
    leaky_integrator_box.li_box_step,
    leaky_integrator_box.li_box_feed_forward_step,
)
_RESETS: dict[Any, Any] = {reset_value: "hard", reset_subtract: "subtract"}


def is_state(value: object) -> bool:
    return isinstance(value, tuple) and "v" in getattr(value, "_fields", ())


def record(tape: Tape, out: Tensor, input: Tensor, *rest: Any) -> tuple[Signal, Signal]:
    """Record the nodes of one step of a cell. Return its neurons, and the cell's output."""
    *weights, p, dt = rest
    x = vector(tape, input) if weights else tape.read(input)
    if x.step is None or (not weights and out.shape != input.shape):
        raise Unsupported(
            f"is given values of shape {tuple(input.shape)}, not its neurons' at one step",
            "Give it one step at a time, and constants that fit its input.",
        )
    if weights:
        x = tape.record(Dense("input", x.name, array(weights[0])), x.step, weights[0])
    shape = tape.shape_of(x.name)
    gain, neuron, at_rest = _neuron(p, dt, partial(tape.constant, like=out, shape=shape))
    if is_recurrent := len(weights) == 2:
        # The delay must read the neurons, which have no name yet. It is rewired below.
        before = tape.record(Delay("delay", x.name, shape), x.step)
        back = tape.record(Dense("recurrent", before.name, array(weights[1])), x.step, weights[1])
        x = tape.record(Add("add", (x.name, back.name)), x.step)
    x = scaled(tape, "gain", x, gain)
    is_cell = hasattr(tape.module, "activation") or isinstance(tape.module, LILinearCell)
    neurons = tape.record(Neurons("" if is_cell else "neurons", x.name, neuron), x.step, None)
    if is_recurrent:
        tape.nodes[before.name] = tape.nodes[before.name].reading(neurons.name)
    return neurons, scaled(
        tape, "rest", neurons, 1.0, at_rest if isinstance(neuron, Readout) else 0
    )


def _neuron(
    p: Any, dt: float, constant: Callable[[Any], Constant]
) -> tuple[Constant, Lif | Readout, Constant]:
    """Return the input's gain, the neuron, and the resting potential."""
    leaks = hasattr(p, "tau_mem_inv")
    rate = dt * torch.as_tensor(p.tau_mem_inv) if leaks else torch.zeros(())
    current_rate = dt * torch.as_tensor(p.tau_syn_inv) if hasattr(p, "tau_syn_inv") else 1.0
    gain, rest = (constant(rate), p.v_leak) if leaks else (1.0, p.v_reset)
    decay, current_decay = (_decay(constant(each)) for each in (rate, current_rate))
    is_too_fast = min(np.min(decay), np.min(current_decay)) < 0
    if is_too_fast or np.min(gain) <= 0 or np.max(current_decay) >= 1:
        raise Unsupported(
            "has a time constant that is shorter than its step, or not positive",
            "Keep `dt * tau_mem_inv` and `dt * tau_syn_inv` above 0 and at most 1.",
        )
    if not hasattr(p, "v_th"):
        return gain, Readout(decay, current_decay), constant(rest)

    reset = _RESETS.get(getattr(p, "reset_method", reset_value))
    if reset is None or (reset == "subtract" and np.any(constant(rest))):
        raise Unsupported(
            "has a reset of its own, or subtracts its threshold with a `v_leak` other than 0",
            "Use Norse's `reset_value`, or `reset_subtract` with `v_leak` at 0.",
        )
    if np.min(threshold := constant(p.v_th - rest)) <= 0:
        raise Unsupported("fires at rest", "Put `v_th` above the resting potential.")
    neuron = Lif(decay, threshold, reset, current_decay)
    if reset == "hard":
        neuron = replace(neuron, reset_to=constant(p.v_reset - rest))
    return gain, neuron, constant(rest)


def _decay(rate: Constant) -> Constant:
    """Return `1 − rate` without float32's error, which would make `0.001 * 1000` exceed 1."""
    decay: Any = np.round(1 - rate, 7) if isinstance(rate, np.ndarray) else round(1 - rate, 7)
    return decay * (abs(decay) > 2e-7) + 0.0
