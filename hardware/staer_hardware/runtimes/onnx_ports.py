"""Reading more out of `model.onnx`, with no change to what it computes."""

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from staer_export.graph import Graph


def with_more_ports(serialised: bytes, graph: Graph, spikes: bool) -> bytes:
    """After the logits it gives a loop's last state, and then each layer's spikes, step after step.

    A loop also takes its first state, so that a long sample can go through it in parts.
    """
    try:
        model = onnx.load_from_string(serialised)
    except DecodeError:
        return serialised  # ONNX Runtime says what is wrong with it
    main = model.graph
    scan = next((node for node in main.node if node.op_type == "Scan"), None)
    for name, shape in graph.state_shapes.items() if scan else ():
        sides = [None] * (1 + len(shape))
        main.input.append(
            helper.make_tensor_value_info(f"first_state.{name}", onnx.TensorProto.FLOAT, sides)
        )
        main.output.add().name = f"last_state.{name}"
    for layer in graph.firing if spikes else ():
        port = main.output.add().name = f"train.{layer}"
        if scan:
            helper.get_node_attr_value(scan, "body").output.add().name = f"spikes.{layer}.0"
            scan.output.append(port)
        else:
            by_step = [f"spikes.{layer}.{step}" for step in range(graph.steps)]
            main.node.append(helper.make_node("Concat", by_step, [port], axis=0))
    return model.SerializeToString()
