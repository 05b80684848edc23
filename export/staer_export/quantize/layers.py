"""Quantizes the weights, bias and neurons of one layer, or of all the layers on a residual path."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import ExportError
from ..graph import (
    INPUT,
    AdaptiveLif,
    Conv,
    IntegerAdaptiveLif,
    IntegerLif,
    IntegerReadout,
    Layer,
    Lif,
    Readout,
    Residual,
    Skip,
    Topology,
)
from ..graph.neurons import FACTOR_BITS, IntegerNeuron, Neuron
from ..integer import (
    FRACTION_BITS,
    MAX_ADAPTIVE_STATE,
    MAX_BIAS,
    MAX_COUPLING,
    MAX_LEVEL,
    MAX_WEIGHT,
    max_bias_of,
)
from .compensation import effect_of, round_weights
from .headroom import TINY, Headroom, by_channel, leaks_of, rows_of
from .options import Moments
from .scales import Scales, Scaling, top_level

# With few bits, clipping the largest weights leaves a finer grid for the many small ones. These are
# the clipping points that are tried, as shares of the largest weight.
_CLIP_SHARES = np.array([1, 0.85, 0.7, 0.55, 0.4])
_SETTLING_STEPS = 8  # a leaky potential with a steady input has nearly settled after so many


@dataclass(frozen=True)
class QuantizedLayer:
    layer: Layer
    scale: np.ndarray  # from floats to integers: one value, or one for each channel
    errors: list[np.ndarray]  # for each of the layer's synapses, the weights' errors, [channels, n]
    weight_error: float  # the norm of the errors, relative to that of the weights
    weights_clipped: float  # the share of the weights that were clipped


def quantize_layer(layer: Layer, bits: int, headroom: Headroom, moments: Moments) -> QuantizedLayer:
    """Quantize a layer whose weights are already scaled to the integer units of its inputs."""
    neuron, channels = integrator_of(layer.neuron), len(layer.bias)
    weights = [rows_of(each, channels) for each in layer.synapses]
    if not all(np.isfinite(each).all() for each in (layer.bias, *weights)):
        raise ExportError(
            f"Layer {layer.name} can't be quantized: its weights are NaN or "
            "infinite. Train it again with a lower learning rate."
        )
    if moments and all(moments) and isinstance(neuron, Readout):
        typical = np.sqrt(_effect(weights, moments).clip(min=0)) + np.abs(layer.bias)
        headroom = replace(headroom, typical_input=typical.max())
    scaling = Scaling(layer, neuron, bits, headroom)

    def within_limits(scales: Scales | None, moments: Moments) -> QuantizedLayer | None:
        while scales and (scales.units > 0).all():
            quantized = _quantized_at(layer, scales, bits, moments, headroom)
            if np.min(getattr(quantized.layer.neuron, "threshold", 1)) < 1:
                break
            # Weights that were rounded up can push a sum over its limit.
            max_scales = headroom.max_scales_for_sums(quantized.layer, neuron)
            if headroom.typical_input if isinstance(neuron, Readout) else headroom.format.saturates:
                del max_scales["state"]
            if not (over := np.min(list(max_scales.values()), axis=0) < 1).any():
                return quantized
            scales = scales.lowered(over if len(scales.units) > 1 else over.any(keepdims=True))
        return None

    def effect(share: np.ndarray) -> np.ndarray:
        if not (quantized := within_limits(scaling.fitting(share), moments)):
            return np.full(channels, np.inf)
        return _effect(quantized.errors, moments)

    if quantized := within_limits(scaling.exact(), []):
        return quantized
    share = _CLIP_SHARES[:1]
    if any(moments) and bits < 8:
        effects = np.array([effect(each) for each in _CLIP_SHARES[:, None]])
        effects = effects if scaling.is_by_channel else effects.sum(axis=1, keepdims=True)
        share = _CLIP_SHARES[effects.argmin(axis=0)]
    if quantized := within_limits(scaling.fitting(share), moments):
        return quantized
    remedy = ' Or leave out `round_by = "layer"`.' if headroom.format.by == "layer" else ""
    raise ExportError(
        f"Layer {layer.name} can't be quantized: at a scale that fits its "
        f"{scaling.tightest()}, its threshold is below 1. Deploy it on onnx, or train it again "
        f"with a lower learning rate or a higher threshold.{remedy}"
    )


def integrator_of(neuron: Neuron) -> Lif | Readout:
    """The neuron that sets a layer's scale. Adaptation then follows whatever scale is chosen."""
    if isinstance(neuron, AdaptiveLif):
        return neuron.without_adaptation
    assert isinstance(neuron, Lif | Readout)
    return neuron


def scaled(synapses: Conv | Skip, factor: float) -> Conv | Skip:
    if isinstance(synapses, Skip):
        return replace(synapses, gain=synapses.gain * factor)
    return replace(synapses, weight=synapses.weight.astype(np.float64) * factor)


def _effect(weights: list[np.ndarray], moments: Moments) -> np.ndarray:
    pairs = zip(weights, moments, strict=True)
    return np.sum([effect_of(rows, blocks) for rows, blocks in pairs if blocks], axis=0)


def _quantized_at(
    layer: Layer, scales: Scales, bits: int, moments: Moments, headroom: Headroom
) -> QuantizedLayer:
    scale, channels = scales.of_neurons, len(layer.bias)
    synapses, errors, clipped, power = [], [], 0, 0.0
    for index, each in enumerate(layer.synapses):
        rows = rows_of(each, channels)
        if isinstance(each, Conv):
            own, step, top = scales.of_convs[:, None], scales.step[:, None], top_level(bits)
        else:  # a shortcut's single gain always has 8 bits
            own, step, top = scale[:, None], np.array(2), MAX_WEIGHT // 2
        wanted = rows * own / step
        weight = step * round_weights(wanted, top, moments[index] if moments else [])
        synapses.append(_with_weight(each, weight.astype(np.int16)))
        errors.append(weight / scale[:, None] - rows)
        clipped += int((np.abs(wanted) > top + 0.5).sum())
        power += np.square(rows).sum()
    neuron = integer_neuron(layer, scale)
    bias = quantize_bias(layer, tuple(synapses), scale, headroom)
    return QuantizedLayer(
        Layer(layer.name, tuple(synapses), bias, neuron),
        scale,
        errors,
        float(np.sqrt(sum(np.square(each).sum() for each in errors) / (power + TINY))),
        clipped / sum(each.size for each in errors),
    )


def _with_weight(synapses: Conv | Skip, rows: np.ndarray) -> Conv | Skip:
    if isinstance(synapses, Conv):
        return replace(synapses, weight=rows.reshape(synapses.weight.shape))
    if (rows == rows[0]).all():
        return replace(synapses, gain=int(rows[0, 0]))
    return Conv(synapses.source, synapses.source, rows[..., None, None], groups=len(rows))


def integer_neuron(layer: Layer, scale: np.ndarray) -> IntegerNeuron:
    factor = scale[:, None, None] if len(scale) > 1 else scale.item()
    if isinstance(layer.neuron, AdaptiveLif):
        return _integer_adaptive(layer.name, layer.neuron, factor)
    neuron = integrator_of(layer.neuron)
    leak, current_leak = map(_whole, leaks_of(neuron))
    if isinstance(neuron, Readout):
        return IntegerReadout(leak, current_leak)

    def level(value: Any) -> Any:
        return _whole(np.clip(factor * value, -MAX_LEVEL, MAX_LEVEL)) if np.any(value) else 0

    threshold, floor = level(neuron.threshold), neuron.floor
    floor = None if floor is None else level(floor)
    settings = current_leak, neuron.max_spikes, floor, level(neuron.reset_to)
    return IntegerLif(leak, threshold, neuron.reset, *settings)


def _integer_adaptive(name: str, neuron: AdaptiveLif, scale: Any) -> IntegerAdaptiveLif:
    """The input and `w` are multiplied by `scale`, and the potential by `scale / (1 − decay)`."""
    decay, slow = (np.asarray(x, np.float64) for x in (neuron.decay, neuron.adaptation_decay))
    one = 2**FACTOR_BITS
    coupling = one * (1 - decay) * (1 - slow) * neuron.coupling
    if np.abs(coupling).max() > MAX_COUPLING:
        raise ExportError(
            f"Layer {name} can't be quantized: a neuron's coupling is so strong for its decays "
            "that it is unstable. Deploy it on onnx, or train it again with a lower learning rate."
        )
    jump = 2**FRACTION_BITS * scale * (1 - slow) * neuron.jump
    jump = np.clip(jump, -MAX_ADAPTIVE_STATE, MAX_ADAPTIVE_STATE)  # where `w` saturates anyway
    threshold = scale * neuron.without_adaptation.threshold
    return IntegerAdaptiveLif(*map(_whole, (one * decay, one * slow, coupling, jump, threshold)))


def _whole(value: Any) -> Any:
    return np.rint(value).astype(np.int32) if np.ndim(value) else int(np.rint(value))


def sees_background(layer: Layer, synapses: Conv | Skip) -> bool:
    """Whether the synapses read the input, and a bias can offset their error on the background."""
    is_plain = isinstance(synapses, Conv) and synapses.groups == 1
    return is_plain and synapses.source == INPUT and bool(layer.bias.any())


def quantize_bias(
    layer: Layer, synapses: tuple[Conv | Skip, ...], scale: np.ndarray, headroom: Headroom
) -> np.ndarray:
    """The bias at which the input's background gives the same current as in floats.

    The errors of the quantized `synapses` are multiplied by the background's brightness, and on a
    faint image they would outweigh the picture. The correction may exceed the bias's range.
    """
    exact = quantized = np.zeros(len(layer.bias))
    for floats, integers in zip(layer.synapses, synapses, strict=True):
        if headroom.background and sees_background(layer, floats):
            assert isinstance(floats, Conv) and isinstance(integers, Conv)
            exact = exact + floats.weight.sum(axis=(2, 3)) @ headroom.background[0]
            quantized = quantized + integers.weight.sum(axis=(2, 3)) @ headroom.background[1]
    wanted = (layer.bias + exact) * scale
    bias = _keeping_first_spike(layer, wanted, scale, headroom.steps) - quantized
    limit = max_bias_of(layer.neuron)
    most = 2 * limit if exact.any() else limit
    return bias.clip(-most, most).astype(np.int16 if limit == MAX_BIAS else np.int32)


def _keeping_first_spike(
    layer: Layer, wanted: np.ndarray, scale: np.ndarray, steps: int
) -> np.ndarray:
    """Round a current to the nearer integer, unless only the other keeps its first spike's step.

    Most of an image or a recording may be background, and there a whole channel fires or doesn't.
    """
    nearest, neuron = np.rint(wanted), layer.neuron
    if INPUT not in layer.inputs or not isinstance(neuron, Lif) or neuron.keeps_current:
        return nearest
    decay, threshold = (by_channel(x, len(wanted))[:, :1] for x in (neuron.decay, neuron.threshold))
    gains = np.cumsum(decay ** np.arange(min(steps, _SETTLING_STEPS)), axis=1)
    threshold = threshold * scale[:, None]

    def fires_alike(whole: np.ndarray) -> np.ndarray:
        # Reaching the threshold exactly is a third case, since only some neurons fire on it.
        sides = np.sign(whole[:, None] * gains - np.rint(threshold))
        return (sides == np.sign(wanted[:, None] * gains - threshold)).all(axis=1)

    other = nearest + np.sign(np.round(wanted - nearest, 3))  # an exact integer is left alone
    return np.where(fires_alike(other) & ~fires_alike(nearest), other, nearest)


def tied_layers(graph: Topology) -> dict[str, list[Layer]]:
    """For each layer on a residual path, all the layers on that path. They must share a scale."""
    tied = {name: {name} for name in graph.residuals}
    for layer in graph.layers:
        for source in graph.residuals.intersection(layer.inputs):
            joined = tied[source] | tied.get(layer.name, {layer.name})
            tied |= dict.fromkeys(joined, joined)
    return {name: [each for each in graph.layers if each.name in tied[name]] for name in tied}


def quantize_residual_path(
    layers: list[Layer], bits: int, headroom: Headroom, moments: dict[str, Moments]
) -> dict[str, QuantizedLayer]:
    """Quantize tied layers as one, which has all their synapses and their highest threshold."""
    residuals = {layer.name for layer in layers if isinstance(layer.neuron, Residual)}
    branches = [
        (synapses, moments[layer.name][index] if moments[layer.name] else [])
        for layer in layers
        for index, synapses in enumerate(layer.synapses)
        if synapses.source not in residuals
    ]
    integrators = (integrator_of(each.neuron) for each in layers if each.name not in residuals)
    neurons = (each for each in integrators if isinstance(each, Lif))
    merged = Layer(
        layers[0].name,
        tuple(synapses for synapses, _ in branches),
        np.abs([layer.bias for layer in layers]).max(axis=0),
        max(neurons, key=lambda lif: np.max(lif.threshold)),
    )
    whole = quantize_layer(merged, bits, headroom, [seen for _, seen in branches])
    quantized, exact = zip(whole.layer.synapses, whole.errors, strict=True), np.zeros((1, 1))

    def part(layer: Layer) -> QuantizedLayer:
        own = [(Skip(s, 1), exact) if s in residuals else next(quantized) for s in layer.inputs]
        synapses, errors = zip(*own, strict=True)
        neuron = layer.neuron if layer.name in residuals else integer_neuron(layer, whole.scale)
        integer = Layer(
            layer.name, synapses, quantize_bias(layer, synapses, whole.scale, headroom), neuron
        )
        if residuals.issuperset(layer.inputs):  # it has no weights
            return QuantizedLayer(integer, whole.scale, list(errors), 0.0, 0.0)
        return replace(whole, layer=integer, errors=list(errors))

    return {layer.name: part(layer) for layer in layers}
