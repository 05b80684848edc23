"""Small integer graphs, made by hand or at random."""

from dataclasses import replace

import numpy as np

from staer_export.graph import (
    INPUT,
    AlignedHead,
    Conv,
    Delay,
    Flatten,
    IntegerAdaptiveLif,
    IntegerLif,
    IntegerReadout,
    Layer,
    Pool,
    Product,
    Residual,
    Skip,
)
from staer_export.integer import (
    MAX_COUNTING_BIAS,
    MAX_NARROW_SUM,
    IntegerGraph,
    IntegerHead,
    largest_sum,
)


def conv(source, weight, stride=1):
    """Padded by half its kernel."""
    return Conv("conv", source, weight, None, stride, weight.shape[-1] // 2)


def layer(name, source, weight, threshold, *, reset="hard", stride=1, shortcut=None, bias=0):
    weight = np.asarray(weight, np.int16)
    bias = np.broadcast_to(bias, len(weight)).astype(np.int16)
    neuron = IntegerLif(2048, threshold, reset)
    return Layer(name, tuple(filter(None, [conv(source, weight, stride), shortcut])), bias, neuron)


def graph_of(input_shape, steps, *layers):
    channels = len(layers[-1].bias)
    head = IntegerHead(np.array([[2] * channels, [-4] * channels], np.int16), 1.0)
    return IntegerGraph(input_shape, steps, layers, head)


def random_graph(seed, reset=None, wide=False):
    """Odd shapes, strides, any leak, and sums that reach the ends of their ranges."""
    rng = np.random.default_rng(seed)
    reset = reset or str(rng.choice(["hard", "soft"]))
    leak = 2048 if reset == "soft" else int(rng.choice([2048, 1, rng.integers(4096)]))
    widest = 140 if wide else 5

    def weights(outputs, inputs, size, room):
        weight = rng.integers(-254, 255, (outputs, inputs, size, size))
        if rng.random() < 0.3:
            weight[0] = -np.abs(weight[0])  # drives a potential to its floor
        shrink = min(1.0, room / max(1.0, largest_sum(weight.reshape(outputs, -1))))
        return 2 * np.trunc(weight * shrink / 2).astype(np.int16)

    def made(name, main, shortcut, highest):
        bias = rng.integers(-highest, highest // 2, len(main.weight)).astype(np.int16)
        return Layer(
            name,
            tuple(filter(None, [main, shortcut])),
            bias,
            IntegerLif(leak, int(rng.integers(1, highest)), reset),
        )

    shape = (int(rng.integers(1, 4)), *map(int, rng.integers(1, 9, 2)))
    channels = int(rng.integers(1, widest))
    size, stride = int(rng.choice([1, 3, 5])), int(rng.integers(1, 4))
    stem = conv(INPUT, weights(channels, shape[0], size, MAX_NARROW_SUM / 255), stride)
    layers = [made("stem", stem, None, 2047)]
    for block in range(rng.integers(0, 3)):
        source, stride = layers[-1].name, int(rng.integers(1, 3))
        outputs = channels if rng.random() < 0.5 else int(rng.integers(1, widest))
        shortcut = Skip(source, 2 * int(rng.integers(1, 128)))
        if stride > 1 or outputs != channels:
            shortcut = conv(source, weights(outputs, channels, 1, MAX_NARROW_SUM / 2), stride)
        first = conv(source, weights(outputs, channels, 3, MAX_NARROW_SUM), stride)
        second = conv(f"{block}a", weights(outputs, outputs, 3, MAX_NARROW_SUM / 2))
        layers += [made(f"{block}a", first, None, 252), made(f"{block}b", second, shortcut, 252)]
        channels = outputs
    head = 2 * rng.integers(-127, 128, (int(rng.integers(2, 5)), channels)).astype(np.int16)
    return IntegerGraph(shape, int(rng.integers(1, 10)), tuple(layers), IntegerHead(head, 0.01))


def random_neurons(rng, shape, size):
    """Any kind, with constants for the layer, by channel or by neuron. `size` is a threshold's."""
    forms = [(), (shape[0], 1, 1), shape][: rng.choice([1, 3])]

    def constant(low, high, *usual):
        if usual and rng.random() < 0.6:
            return usual[rng.integers(len(usual))]
        values = rng.integers(low, high + 1, forms[rng.integers(len(forms))])
        return values if values.ndim else int(values)

    neuron = IntegerLif(
        leak=constant(0, 4095, 0, 2048),
        threshold=constant(1, size),
        reset=str(rng.choice(["hard", "soft", "subtract"])),
        current_leak=constant(1, 4096, 4096),
        max_spikes=int(rng.choice([1, 1, 1, 3, 255])),
        floor=constant(-size, size // 4, None),
        reset_to=constant(-size, size, 0),
    )
    is_lavas = rng.random() < 0.15  # its soft reset, which so many draws would seldom meet
    return (
        replace(neuron, leak=2048, reset="soft", max_spikes=1, floor=None) if is_lavas else neuron
    )


def random_adaptive(rng, shape, size):
    """Constants in any form. Some neurons are unstable, and run to the ends of their ranges."""

    def constant(low, high):
        values = rng.integers(low, high + 1, [(), (shape[0], 1, 1), shape][rng.integers(3)])
        return values if values.ndim else int(values)

    coupling, jump = [(2**27, 64 * size), (2**31 - 1, 2**28 - 1)][int(rng.random() < 0.4)]
    decays = (constant(rng.choice([0, 2**29 - 2**25]), 2**29) for _ in range(2))
    adaptation = constant(-coupling, coupling), constant(-jump, jump)
    return IntegerAdaptiveLif(*decays, *adaptation, constant(1, size))


def recurrent_graph(seed, steps, widest=3):
    """Cycles that may overlap, delays, bursts that fill a pool, and sums that take 32 bits.

    With every fourth seed, most layers have adaptive neurons.
    """
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(1, widest + 1)), *rng.integers(1, 4, 2).tolist())
    count, nodes, last = int(rng.integers(1, 4)), [], INPUT

    def synapses(source):
        if rng.random() < 0.3:
            return Skip(source, 2 * int(rng.integers(-60, 128)))
        groups, largest = int(rng.choice([1, 1, shape[0]])), rng.choice([8, 127])
        weight = rng.integers(-largest, largest + 1, (shape[0], shape[0] // groups, 3, 3))
        return Conv("conv", source, 2 * weight.astype(np.int16), None, 1, 1, groups)

    for number in range(count):
        sources = [last]
        if rng.random() < 0.7:
            source = str(rng.choice([INPUT, *(f"layer{n}" for n in range(count))]))
            nodes.append(Delay(f"delay{number}", source, shape, int(rng.choice([1, 1, 2, 5, 33]))))
            sources.append(nodes[-1].name)
        if rng.random() < 0.4:
            kind = "max" if last == INPUT or rng.random() < 0.3 else "sum"
            nodes.append(Pool(f"pool{number}", last, kind, 3, 1, 1))
            sources[0] = nodes[-1].name
        neuron = random_neurons(rng, shape, int(rng.choice([40, 2047])))
        if seed % 4 == 3 and rng.random() < 0.7:
            neuron = random_adaptive(rng, shape, int(rng.choice([40, 2047])))
        bias = rng.integers(-20, 40, shape[0])
        if seed % 2 and getattr(neuron, "max_spikes", 1) > 1:  # these may have a wider bias
            bias[0] = MAX_COUNTING_BIAS * np.sign(bias[0])
        nodes.append(Layer(last := f"layer{number}", tuple(map(synapses, sources)), bias, neuron))
    if rng.random() < 0.4:
        neuron = random_neurons(rng, shape, 4)
        readout = IntegerReadout(neuron.leak, neuron.current_leak)
        nodes.append(Layer("readout", (synapses(last),), rng.integers(-9, 9, shape[0]), readout))
    head = IntegerHead(2 * rng.integers(-127, 128, (2, shape[0])), 0.25)
    return IntegerGraph(shape, steps, tuple(nodes), head, input_shift=int(rng.choice([0, 4])))


def drawn(input_shape, *nodes, steps=4, seed=0):
    """Of nodes, and of `(name, synapses...)` for a layer. Weights are given by their shape.

    A layer whose name ends in "stream" is one.
    """
    rng, made = np.random.default_rng(seed), []

    def weighted(synapses):
        if isinstance(synapses, Skip):
            return synapses
        source, shape, *geometry = synapses
        weight = 2 * rng.normal(0, 12 / np.prod(shape[1:]) ** 0.5, shape).round().astype(np.int16)
        return Conv("conv", source, weight, None, *geometry)

    shapes = {INPUT: input_shape}
    for node in nodes:
        if isinstance(node, tuple):
            synapses = tuple(map(weighted, node[1:]))
            channels = synapses[0].output_shape(shapes[synapses[0].source])[0]
            bias = rng.integers(1, 14, channels).astype(np.int16)
            neuron = Residual() if node[0].endswith("stream") else IntegerLif(1024, 21, "hard")
            node = Layer(node[0], synapses, bias, neuron)
        shapes[node.name] = node.output_shape(*map(shapes.get, node.inputs))
        made.append(node)
    head = 2 * rng.integers(-127, 128, (3, shapes[node.name][0])).astype(np.int16)
    return IntegerGraph(input_shape, steps, tuple(made), IntegerHead(head, 0.25), input_limit=15)


def small_counts(graph, count=3):
    """Recordings at which the layers of `drawn` neither fall silent nor always fire."""
    shape = (count, 2 * graph.steps, *graph.input_shape)
    return np.random.default_rng(0).poisson(0.5, shape).astype(np.uint8)


def with_neurons(graph, **changes):
    def changed(node, _):
        is_layer = isinstance(node, Layer) and node.name not in graph.residuals
        return replace(node, neuron=replace(node.neuron, **changes)) if is_layer else node

    return graph.rewritten(changed)


def with_aligned_head(graph):
    rng, channels = np.random.default_rng(0), graph.shapes[graph.output][0]
    shapes = [(3, channels), (4, channels), (4, 4), 4, 4, 4, channels]
    weight, *arrays, energy, gate = (rng.normal(size=shape).astype("f4") for shape in shapes)
    head = AlignedHead(weight, tuple(arrays[:2]), tuple(arrays[2:]), energy, gate, 0.0, 2, 0.1, 0.2)
    return replace(graph, head=head)


STEM = ("stem", (INPUT, (4, 2, 3, 3), 1, 1))
# What `networks.random_network` never draws.
UNUSUAL = {
    "branches of three lengths": drawn(
        (2, 5, 4),
        STEM,
        ("side", (INPUT, (4, 2, 1, 1))),
        ("a", ("stem", (4, 2, 3, 1), 1, (1, 0), 2)),
        ("b", ("a", (4, 4, 1, 1)), (INPUT, (4, 2, 3, 3), 1, 1), Skip("side", 6), Skip("stem", 4)),
    ),
    "dense from the input": drawn(
        (2, 3, 4),
        ("a", (INPUT, (9, 2, 3, 4))),
        ("b", ("a", (9, 9, 1, 1))),
        ("c", ("b", (9, 9, 1, 1)), Skip("a", 8)),
    ),
    "a block after a pool": drawn(
        (2, 8, 7),
        STEM,
        Pool("pool", "stem", "sum", 2, 2),
        ("a", ("pool", (4, 4, 3, 3), 1, 1)),
        ("b", ("a", (4, 4, 3, 3), 1, 1), Skip("pool", 4)),
        Flatten("flatten", "b"),
    ),
    "a pooled input": drawn(
        (2, 8, 6),
        Pool("pool", INPUT, "sum", 2, 2),
        ("stem", ("pool", (4, 2, 2, 1), 1, 1)),
        Pool("head", "stem", "sum", 2, 2),
    ),
    "a vector read as a map": drawn(
        (2, 2, 3),
        STEM,
        Flatten("flat", "stem"),
        ("a", ("flat", (4, 24, 2, 2), 1, 1)),
        ("b", ("a", (6, 4, 2, 2))),
        ("c", ("b", (5, 6, 2, 2), 1, 1)),
    ),
}


# What Lava has no form for.
ATTENTIVE = {
    "attention on a stream": drawn(
        (2, 3, 5),
        ("stream", (INPUT, (11, 2, 3, 3), 1, 1)),
        ("q", Skip("stream", 1)),
        ("k", ("q", (11, 11, 1, 1)), Skip("stream", 1)),
        Product("both", "q", "k"),
        Pool("count", "both", "sum", (3, 5), 1),
        ("gate", Skip("count", 2)),
        Product("masked", "q", "gate"),
        ("next stream", ("masked", (11, 11, 1, 1)), Skip("stream", 1)),
        ("last", Skip("next stream", 1)),
    ),
    "a mask of one column, from the step before": drawn(
        (2, 6, 3),
        Delay("before", "last", (9, 6, 1)),
        ("a", (INPUT, (9, 2, 1, 3))),
        Product("again", "a", "before"),
        ("stream", ("again", (9, 9, 3, 1), 1, (1, 0)), Skip("a", 8)),
        ("last", Skip("stream", 1)),
    ),
}


def random_samples(graph, seed, count=3):
    """Images or recordings; the first sample saturates."""
    rng = np.random.default_rng(seed)
    shape = (count, rng.choice([1, 2 * graph.steps]), *graph.input_shape)
    samples = (rng.integers(0, 256, shape) * (rng.random(shape) < 0.5)).astype(np.uint8)
    samples[0] = 255
    return samples


def assert_same(output, expected):
    assert list(output.spikes) == list(expected.spikes)
    for name, spikes in expected.spikes.items():
        np.testing.assert_array_equal(output.spikes[name], spikes, err_msg=name)
    np.testing.assert_array_equal(output.logits, expected.logits)
