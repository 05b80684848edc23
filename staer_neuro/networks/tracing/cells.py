"""Norse's cells as nodes. A cell is known by its step function, which all its forms call.

With `a = dt·tau_mem_inv`, each adds its input to the current, moves the potential by
`a·(v_leak − v + current)`, fires, and lets the current decay. Measured from `v_leak`, that is our
neuron with a decay of `1 − a`, on `a` times the input.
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
from .tape import Lacking, Signal, Tape, array
from .tensors import scaled

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # Norse's use of torch.jit
    from norse.torch import LILinearCell, SequentialState
    from norse.torch.functional import iaf, leaky_integrator, leaky_integrator_box, lif, lif_box
    from norse.torch.functional.reset import reset_subtract, reset_value

__all__ = ["STEP_FUNCTIONS", "SequentialState", "Step", "is_state", "record"]

# `(input, state, *weights, parameters, dt)` to `(output, state)`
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
    """One step's nodes. It returns the neurons, and what the cell gives."""
    *weights, p, dt = rest
    x = vector(tape, input) if weights else tape.read(input)
    if x.step is None or (not weights and out.shape != input.shape):
        raise Lacking(
            f"is given values of shape {tuple(input.shape)}, not its neurons' at one step",
            "Give it one step at a time, and constants that fit its input.",
        )
    if weights:
        x = tape.record(Dense("input", x.name, array(weights[0])), x.step, weights[0])
    shape = tape.shape_of(x.name)
    gain, neuron, at_rest = _neuron(p, dt, partial(tape.constant, like=out, shape=shape))
    if is_recurrent := len(weights) == 2:
        # It reads the cell's input until the neurons that it really reads have a name.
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
    """The input's gain, the neuron, and the potential at rest."""
    leaks = hasattr(p, "tau_mem_inv")
    rate = dt * torch.as_tensor(p.tau_mem_inv) if leaks else torch.zeros(())
    current_rate = dt * torch.as_tensor(p.tau_syn_inv) if hasattr(p, "tau_syn_inv") else 1.0
    gain, rest = (constant(rate), p.v_leak) if leaks else (1.0, p.v_reset)
    decay, current_decay = (_decay(constant(each)) for each in (rate, current_rate))
    is_too_fast = min(np.min(decay), np.min(current_decay)) < 0
    if is_too_fast or np.min(gain) <= 0 or np.max(current_decay) >= 1:
        raise Lacking(
            "has a time constant that is shorter than its step, or not positive",
            "Keep `dt * tau_mem_inv` and `dt * tau_syn_inv` above 0 and at most 1.",
        )
    if not hasattr(p, "v_th"):
        return gain, Readout(decay, current_decay), constant(rest)

    reset = _RESETS.get(getattr(p, "reset_method", reset_value))
    if reset is None or (reset == "subtract" and np.any(constant(rest))):
        raise Lacking(
            "has a reset of its own, or subtracts its threshold with a `v_leak` other than 0",
            "Use Norse's `reset_value`, or `reset_subtract` with `v_leak` at 0.",
        )
    if np.min(threshold := constant(p.v_th - rest)) <= 0:
        raise Lacking("fires at rest", "Put `v_th` above the resting potential.")
    neuron = Lif(decay, threshold, reset, current_decay)
    if reset == "hard":
        neuron = replace(neuron, reset_to=constant(p.v_reset - rest))
    return gain, neuron, constant(rest)


def _decay(rate: Constant) -> Constant:
    """Without float32's error in the rate, by which `0.001 * 1000` would be more than 1."""
    decay: Any = np.round(1 - rate, 7) if isinstance(rate, np.ndarray) else round(1 - rate, 7)
    return decay * (abs(decay) > 2e-7) + 0.0
