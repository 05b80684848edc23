"""`model.onnx`, which runs all steps, and `step.onnx`, which runs one with explicit state."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import onnx

from ..files import write_file
from ..graph import INPUT, AlignedHead, Conv, Graph, Head, Layer, Lif, Skip
from .onnx_builder import Builder, Ports

State = dict[str, str]


def write_onnx(graph: Graph, folder: Path) -> None:
    write_file(folder / "model.onnx", sequence_model(graph).SerializeToString())
    write_file(folder / "step.onnx", step_model(graph).SerializeToString())


def sequence_model(graph: Graph) -> onnx.ModelProto:
    build = Builder()
    time_axis = build.constant("time_axis", [1], np.int64)
    state: State = {}
    logits = []
    for step in range(graph.steps):
        index = build.constant(f"step_{step}", step, np.int64)
        frame = build.op("Gather", "frames", index, axis=1)
        remembered = graph.shapes if step + 1 < graph.steps else ()
        output, state = _step(build, graph, frame, state, step, remembered)
        logits.append(build.op("Unsqueeze", output, time_axis))
    build.op("Concat", *logits, axis=1, name="logits")
    return build.model(
        "model",
        {"frames": ("batch", graph.steps, *graph.input_shape)},
        {"logits": ("batch", graph.steps, len(graph.head.weight))},
    )


def step_model(graph: Graph) -> onnx.ModelProto:
    build = Builder()
    names = [layer.name for layer in graph.layers if isinstance(layer.neuron, Lif)]
    output, state = _step(
        build, graph, "frame", {name: f"state.{name}" for name in names}, 0, names
    )
    build.op("Identity", output, name="logits")
    inputs: Ports = {"frame": ("batch", *graph.input_shape)}
    outputs: Ports = {"logits": ("batch", len(graph.head.weight))}
    for name in names:
        build.op("Identity", state[name], name=f"next_state.{name}")
        inputs[f"state.{name}"] = outputs[f"next_state.{name}"] = ("batch", *graph.shapes[name])
    return build.model("step", inputs, outputs)


def _step(
    build: Builder, graph: Graph, frame: str, state: State, step: int, remembered: Collection[str]
) -> tuple[str, State]:
    """One step's logits, and the membranes of the `remembered` layers. No state means zero."""
    outputs, next_state = {INPUT: frame}, {}
    for layer in graph.layers:
        potential = _current(build, layer, outputs)
        neuron = layer.neuron
        if not isinstance(neuron, Lif):
            outputs[layer.name] = build.op("Relu", potential)
            continue
        if layer.name in state:
            decayed = build.op("Mul", state[layer.name], build.scalar(neuron.decay))
            potential = build.op("Add", potential, decayed)
        fired = build.op("Greater", potential, build.scalar(neuron.threshold))
        spikes = build.op(
            "Cast", fired, to=onnx.TensorProto.FLOAT, name=f"spikes.{layer.name}.{step}"
        )
        outputs[layer.name] = spikes
        if layer.name in remembered:
            hard = neuron.reset == "hard"
            drop = potential if hard else build.scalar(neuron.threshold / neuron.decay)
            next_state[layer.name] = build.op("Sub", potential, build.op("Mul", spikes, drop))
    features = build.op("Flatten", build.op("GlobalAveragePool", outputs[graph.layers[-1].name]))
    return _head(build, graph.head, features), next_state


def _current(build: Builder, layer: Layer, outputs: dict[str, str]) -> str:
    def convolve(conv: Conv, role: str, *bias: str) -> str:
        weight = build.constant(f"{layer.name}.{role}", conv.weight)
        geometry = {"strides": [conv.stride] * 2, "pads": [conv.padding] * 4}
        return build.op("Conv", outputs[conv.source], weight, *bias, **geometry)  # type: ignore[arg-type]

    current = convolve(layer.conv, "weight", build.constant(f"{layer.name}.bias", layer.bias))
    match layer.shortcut:
        case Conv() as projection:
            return build.op("Add", current, convolve(projection, "shortcut"))
        case Skip(source, 1):
            return build.op("Add", current, outputs[source])
        case Skip(source, gain):
            return build.op("Add", current, build.op("Mul", outputs[source], build.scalar(gain)))
    return current


def _head(build: Builder, head: Head, latents: str) -> str:
    if isinstance(head, AlignedHead):
        gate = build.op("MatMul", latents, build.constant("head.gate", head.gate[:, None]))
        old = build.op("Sigmoid", build.op("Add", gate, build.scalar(head.gate_bias)))
        move = build.op("Sub", _align(build, head, latents), latents)
        latents = build.op("Add", latents, build.op("Mul", old, move))
    return build.op("MatMul", latents, build.constant("head.weight", head.weight.T))


def _align(build: Builder, head: AlignedHead, latents: str) -> str:
    """Gradient descent on the energy, with the gradient written out."""
    first, second = (build.constant(f"head.hidden.{i}", w) for i, w in enumerate(head.hidden))
    biases = [build.constant(f"head.bias.{i}", b) for i, b in enumerate(head.hidden_bias)]
    energy = build.constant("head.energy", head.energy * head.step_size)

    def slopes(x: str) -> str:
        positive = build.op("Greater", x, build.scalar(0))
        return build.op("Where", positive, build.scalar(1), build.scalar(head.leak))

    for _ in range(head.descent_steps):
        inner = build.op("Gemm", latents, first, biases[0], transB=1)
        inner_slopes = slopes(inner)
        outer = build.op("Gemm", build.op("Mul", inner, inner_slopes), second, biases[1], transB=1)
        back = build.op("MatMul", build.op("Mul", slopes(outer), energy), second)
        move = build.op("MatMul", build.op("Mul", back, inner_slopes), first)
        latents = build.op("Sub", latents, move)
    return latents
