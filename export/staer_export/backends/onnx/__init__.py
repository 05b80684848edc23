"""`model.onnx`, which runs all steps, and `step.onnx`, which runs one with explicit state.

A signal's bundle also has `front_end.onnx`, which makes their input from raw samples.
"""

from pathlib import Path

import numpy as np
import onnx

from staer_files import write_file
from staer_frontend import FrontEnd

from ...graph import Graph
from ...integer import CHUNK_STEPS
from .front_end import front_end_model
from .operators import OnnxBuilder, Ports, Step, model_of


def write_onnx(graph: Graph, folder: Path, front_end: FrontEnd | None = None) -> None:
    write_file(folder / "model.onnx", sequence_model(graph).SerializeToString())
    write_file(folder / "step.onnx", step_model(graph).SerializeToString())
    if front_end:
        model = front_end_model(front_end, graph.steps)
        write_file(folder / "front_end.onnx", model.SerializeToString())


def sequence_model(graph: Graph) -> onnx.ModelProto:
    """Few steps are unrolled, which more runtimes accept. Many become a Scan of any length."""
    build, is_long = OnnxBuilder(), graph.steps > CHUNK_STEPS
    (_scan if is_long else _unroll)(build, graph)
    steps = "steps" if is_long else graph.steps
    inputs: Ports = {"frames": ("batch", steps, *graph.input_shape)}
    outputs: Ports = {"logits": ("batch", steps, len(graph.head.weight))}
    return model_of(build.graph("model", inputs, outputs))


def step_model(graph: Graph) -> onnx.ModelProto:
    return model_of(_step_graph(graph, "logits", state_first=False))


def _unroll(build: OnnxBuilder, graph: Graph) -> None:
    time_axis = build.constant("time_axis", [1], np.int64)
    state = {delay.name: _at_rest(build, graph, delay.name) for delay in graph.delays}
    logits = []
    for number in range(graph.steps):
        index = build.constant(f"step_{number}", number, np.int64)
        step = Step(build, graph, number, state, is_last=number + 1 == graph.steps)
        output = step.logits(build.op("Gather", "frames", index, axis=1))
        logits.append(build.op("Unsqueeze", output, time_axis))
        state = step.next_state
    build.op("Concat", *logits, axis=1, name="logits")


def _scan(build: OnnxBuilder, graph: Graph) -> None:
    build.ops(
        "Scan",
        [*(_at_rest(build, graph, name) for name in graph.state_shapes), "frames"],
        [*(f"last_state.{name}" for name in graph.state_shapes), "logits_by_step"],
        body=_step_graph(graph, "step_logits", state_first=True),
        num_scan_inputs=1,
        scan_input_axes=[1],
    )
    build.op("Transpose", "logits_by_step", perm=[1, 0, 2], name="logits")


def _at_rest(build: OnnxBuilder, graph: Graph, name: str) -> str:
    """A batch of zero states. The ONNX runtime replaces the constant to resume from a state."""
    shape = graph.state_shapes[name]
    zero = build.constant(f"first_state.{name}", np.zeros((1,) * (1 + len(shape))))
    batch = build.op("Shape", "frames", end=1, name=f"batch.{name}")
    sides = build.constant(f"sides.{name}", shape, np.int64)
    full = build.op("Concat", batch, sides, axis=0, name=f"shape.{name}")
    return build.op("Expand", zero, full, name=f"rest.{name}")


def _step_graph(graph: Graph, logits: str, state_first: bool) -> onnx.GraphProto:
    build, shapes = OnnxBuilder(), graph.state_shapes
    step = Step(build, graph, 0, {name: f"state.{name}" for name in shapes}, is_last=False)
    build.op("Identity", step.logits("frame"), name=logits)
    for name in shapes:
        build.op("Identity", step.next_state[name], name=f"next_state.{name}")

    def ports(port: str, shape: tuple[int, ...], state: str) -> Ports:
        own: Ports = {port: ("batch", *shape)}
        states: Ports = {f"{state}.{name}": ("batch", *each) for name, each in shapes.items()}
        return states | own if state_first else own | states

    inputs = ports("frame", graph.input_shape, "state")
    return build.graph("step", inputs, ports(logits, (len(graph.head.weight),), "next_state"))
