"""A small way to put an ONNX graph together."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 8

Ports = dict[str, tuple[int | str, ...]]


class Builder:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}

    def op(self, kind: str, *inputs: str, name: str | None = None, **attributes: Any) -> str:
        name = name or f"{kind}_{len(self._nodes)}"
        self.ops(kind, list(inputs), [name], **attributes)
        return name

    def ops(self, kind: str, inputs: list[str], outputs: list[str], **attributes: Any) -> None:
        """An operator with any number of outputs."""
        self._nodes.append(helper.make_node(kind, inputs, outputs, **attributes))

    def constant(self, name: str, value: Any, dtype: Any = np.float32) -> str:
        """Stored once, however many steps use it."""
        if name not in self._constants:
            self._constants[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def scalar(self, value: float) -> str:
        return self.constant(f"float_{float(value)!r}", value)

    def of_node(self, node: str, role: str, value: Any, dtype: Any = np.float32) -> str:
        """A node's constant. No name of ours starts like this, and no role has a dot."""
        if np.ndim(value) == 0:
            return self.scalar(value)
        return self.constant(f"node.{node}.{role}", value, dtype)

    def graph(self, name: str, inputs: Ports, outputs: Ports) -> onnx.GraphProto:
        def declare(ports: Ports) -> list[onnx.ValueInfoProto]:
            return [
                helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, shape)
                for port, shape in ports.items()
            ]

        return helper.make_graph(
            self._nodes, name, declare(inputs), declare(outputs), list(self._constants.values())
        )


def model_of(graph: onnx.GraphProto) -> onnx.ModelProto:
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="staer-neuro",
    )
