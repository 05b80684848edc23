"""`model.onnx`, which runs all steps, and `step.onnx`, which runs one with explicit state."""

from pathlib import Path

import numpy as np
import onnx

from staer_files import write_file

from ..graph import Graph
from .onnx_builder import Builder, Ports
from .onnx_nodes import State, Step


def write_onnx(graph: Graph, folder: Path) -> None:
    write_file(folder / "model.onnx", sequence_model(graph).SerializeToString())
    write_file(folder / "step.onnx", step_model(graph).SerializeToString())


def sequence_model(graph: Graph) -> onnx.ModelProto:
    build = Builder()
    time_axis = build.constant("time_axis", [1], np.int64)
    state: State = {}
    logits = []
    for number in range(graph.steps):
        index = build.constant(f"step_{number}", number, np.int64)
        step = Step(build, graph, number, state, is_last=number + 1 == graph.steps)
        output = step.logits(build.op("Gather", "frames", index, axis=1))
        logits.append(build.op("Unsqueeze", output, time_axis))
        state = step.next_state
    build.op("Concat", *logits, axis=1, name="logits")
    return build.model(
        "model",
        {"frames": ("batch", graph.steps, *graph.input_shape)},
        {"logits": ("batch", graph.steps, len(graph.head.weight))},
    )


def step_model(graph: Graph) -> onnx.ModelProto:
    build, shapes = Builder(), graph.state_shapes
    step = Step(build, graph, 0, {name: f"state.{name}" for name in shapes}, is_last=False)
    build.op("Identity", step.logits("frame"), name="logits")
    inputs: Ports = {"frame": ("batch", *graph.input_shape)}
    outputs: Ports = {"logits": ("batch", len(graph.head.weight))}
    for name, shape in shapes.items():
        build.op("Identity", step.next_state[name], name=f"next_state.{name}")
        inputs[f"state.{name}"] = outputs[f"next_state.{name}"] = ("batch", *shape)
    return build.model("step", inputs, outputs)
