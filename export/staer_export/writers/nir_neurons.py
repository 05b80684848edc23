"""Integer neurons as NIR's. An Euler step multiplies the input by the leak too, which the
thresholds, `r` and `w_in` undo.
"""

from typing import Any

import numpy as np

from ..graph import IntegerLif, IntegerReadout, Shape
from ..integer import FRACTION_BITS, FULL_LEAK

# Half of a potential's last bit, so that the rounding of `r` in floats doesn't decide a tie.
_MARGIN = 0.5 / 2**FRACTION_BITS
# For neurons with no leak in a layer where others have one. In float32, 1 minus this is 1.
_NO_LEAK = 2.0**-30


def neuron_parts(
    name: str, neuron: IntegerLif | IntegerReadout, shape: Shape, flat: bool, dt: float
) -> dict[str, Any]:
    """NIR nodes that follow each other, by the names that they would like."""
    import nir

    def each(values: Any) -> np.ndarray:
        return np.broadcast_to(values, shape).astype(np.float32).reshape(-1 if flat else shape)

    leak = np.maximum(neuron.leak / FULL_LEAK, _NO_LEAK)
    current_leak = neuron.current_leak / FULL_LEAK
    tau, tau_syn, w_in, zeros = map(each, (dt / leak, dt / current_leak, 1 / current_leak, 0))
    leaks = np.any(neuron.leak)
    current = {f"{name}_current": nir.LI(tau_syn, w_in, zeros)} if neuron.keeps_current else {}

    if isinstance(neuron, IntegerReadout):
        gain = 2**FRACTION_BITS  # it gives its potential as `integer` does
        if not leaks:
            return current | {name: nir.I(each(gain / dt))}
        if neuron.keeps_current:
            return {name: nir.CubaLI(tau_syn, tau, each(gain / leak), zeros, w_in)}
        return {name: nir.LI(tau, each(gain / leak), zeros)}
    levels = each(neuron.threshold + _MARGIN), each(neuron.reset_to)
    if not leaks:
        return current | {name: nir.IF(each(1 / dt), *levels)}
    if neuron.keeps_current:
        return {name: nir.CubaLIF(tau_syn, tau, each(1 / leak), zeros, *levels, w_in)}
    threshold = neuron.threshold + _MARGIN * np.equal(neuron.leak, 0)
    levels = each(threshold * leak), each(neuron.reset_to * leak)
    return {name: nir.LIF(tau, each(1), zeros, *levels)}
