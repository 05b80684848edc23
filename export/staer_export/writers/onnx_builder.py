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
        self._nodes.append(helper.make_node(kind, list(inputs), [name], **attributes))
        return name

    def constant(self, name: str, value: Any, dtype: Any = np.float32) -> str:
        """Stored once, however many steps use it."""
        if name not in self._constants:
            self._constants[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def scalar(self, value: float) -> str:
        return self.constant(f"float_{float(value)!r}", value)

    def model(self, name: str, inputs: Ports, outputs: Ports) -> onnx.ModelProto:
        def declare(ports: Ports) -> list[onnx.ValueInfoProto]:
            return [
                helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, shape)
                for port, shape in ports.items()
            ]

        graph = helper.make_graph(
            self._nodes, name, declare(inputs), declare(outputs), list(self._constants.values())
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="staer-neuro",
        )
