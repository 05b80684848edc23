"""An integer graph read back as floats, in the units of the graph that it was rounded from."""

from dataclasses import replace

import numpy as np

from staer_export.backends import number_formats
from staer_export.graph import (
    INPUT,
    Add,
    Conv,
    Layer,
    Lif,
    LinearHead,
    Neurons,
    Pool,
    Readout,
    Residual,
    Skip,
)
from staer_export.quantize import quantize


def unrounded(integer, lowered):
    """A graph for torch that needs no rounding. Each number is held to half a step of its own."""
    nodes, units = [], {INPUT: 2.0**integer.input_shift}  # what each node's 1 stands for
    for node, exact in zip(integer.nodes, lowered.nodes, strict=True):
        if not isinstance(node, Layer):
            is_average = isinstance(exact, Pool) and exact.kind == "average"
            units[node.name] = units[node.source] / (exact.window.area if is_average else 1)
            nodes.append(exact)
            continue
        if node.name in lowered.residuals:  # the last layer reads it, and so has its scale
            scale = integer.nodes[-1].neuron.threshold / lowered.nodes[-1].neuron.threshold
        elif isinstance(exact.neuron, Readout):
            scale, units[node.name] = 1 / (64 * integer.output_unit), integer.output_unit
        else:
            scale, units[node.name] = node.neuron.threshold / exact.neuron.threshold, 1.0
        for part, before in zip(node.synapses, exact.synapses, strict=True):
            # A shortcut's gain is exact, and one for each channel is a Conv.
            if isinstance(before, Skip) and before.source not in lowered.residuals:
                gain = part.gain if isinstance(part, Skip) else part.weight[..., 0]
                scale = gain / units[part.source]
        scale = np.broadcast_to(scale, (len(node.bias), 1, 1))
        terms, bias = [], _near(node.bias, exact.bias, scale.ravel(), step=1)
        for number, (part, before) in enumerate(zip(node.synapses, exact.synapses, strict=True)):
            if isinstance(before, Conv):
                its = scale[..., None] * units[part.source]
                weight = _near(part.weight, before.weight, its, step=2)
                nodes.append(
                    replace(before, name=f"{node.name}_{number}", weight=weight, bias=bias)
                )
                bias = None
            terms.append(nodes[-1].name if isinstance(before, Conv) else before.source)
        if len(terms) > 1:
            nodes.append(Add(f"{node.name}_sum", tuple(terms)))
        source = nodes[-1].name if len(terms) > 1 else terms[0]
        nodes.append(Neurons(node.name, source, _neuron(node.neuron, exact.neuron, scale)))
    _, height, width = lowered.shapes[lowered.output]
    scale = units[lowered.output] / (integer.head.scale * height * width)
    head = LinearHead(_near(integer.head.weight, lowered.head.weight, scale, step=2))
    return replace(lowered, nodes=tuple(nodes), head=head)


def _neuron(neuron, exact, scale):
    if isinstance(exact, Residual):
        return exact
    decay = float(_near(4096 - neuron.leak, exact.decay, 4096, step=1))
    current_decay = float(_near(4096 - neuron.current_leak, exact.current_decay, 4096, step=1))
    if isinstance(exact, Readout):
        return Readout(decay, current_decay)
    # Whole numbers often land on the threshold, where only Lava's ATRLIF fires.
    tie = -0.004 if exact.reset == "soft" and exact.decay < 1 else 0.004
    whole = np.broadcast_to(neuron.threshold, scale.shape)
    threshold = _near(whole, exact.threshold, scale, step=1) + tie / scale
    return Lif(decay, threshold, exact.reset, current_decay)


def _near(whole, exact, scale, step):
    np.testing.assert_allclose(whole, np.multiply(exact, scale), rtol=0, atol=0.501 * step)
    return np.divide(whole, scale).astype(np.float32)


def quantization_of(graph, options):
    return quantize(graph, number_formats(graph, options), options)
