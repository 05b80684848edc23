"""Reads a trained ReLU network from an ONNX file, as a graph that is still to be converted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ..errors import ExportError
from ..graph import (
    INPUT,
    Add,
    ClippedRelu,
    Concat,
    Conv,
    Dense,
    Flatten,
    Graph,
    Neurons,
    Node,
    Norm,
    Pad,
    Pair,
    Pool,
    Relu,
    Scale,
    Shape,
    constant,
)
from ..graph.base import require
from ..graph.builder import GraphBuilder

# Exporters compute shapes and paddings with these, from constants alone.
_ON_CONSTANTS = {
    *("Constant", "ConstantOfShape", "Identity", "Cast", "Gather", "Slice", "Concat", "Reshape"),
    *("Squeeze", "Unsqueeze", "Transpose", "Add", "Sub", "Mul", "Div"),
}
_MAX_FILLED = 1 << 16  # values that a ConstantOfShape may make
# These keep the order of the classes, so at the network's end they can be left out.
_DECODERS = ("Softmax", "LogSoftmax", "Sigmoid")
_TAKEN = "Build it of convolutions, BN, dense layers, pools, sums, concatenation, ReLU and ReLU6."


@dataclass(frozen=True)
class OnnxFile:
    name: str  # for messages
    model: onnx.ModelProto
    input: str
    axes: tuple[
        int | None, ...
    ]  # the input's shape, with None for a side that the file leaves open

    @property
    def input_shape(self) -> Shape | None:
        """None if the network takes images of any size."""
        shape: Any = (*self.axes[1:], 1, 1)[:3]
        return None if None in shape else shape

    def batch_of(self, sample: np.ndarray) -> np.ndarray:
        """Fill the file's input with copies of one sample, `[C, H, W]`."""
        shaped = sample.reshape(-1) if len(self.axes) == 2 else sample
        return np.stack([shaped] * (self.axes[0] or 1)).astype(np.float32)


def open_onnx(path: Path, name: str) -> OnnxFile:
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
    except (DecodeError, onnx.checker.ValidationError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ExportError(
            f"{name}: is not a valid ONNX model ({cause}). Export it again, and keep any file of "
            "weights beside it."
        ) from None
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    if (len(inputs), len(model.graph.output)) != (1, 1):
        raise ExportError(
            f"{name}: has {len(inputs)} inputs and {len(model.graph.output)} outputs. "
            "Export a ReLU network that takes images and returns their logits."
        )
    tensor = inputs[0].type.tensor_type
    axes = tuple(each.dim_value if each.dim_value > 0 else None for each in tensor.shape.dim)
    is_image = len(axes) == 4 and axes[1] in (1, 3)
    if tensor.elem_type != onnx.TensorProto.FLOAT or not (is_image or (len(axes) == 2 and axes[1])):
        kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
        raise ExportError(
            f"{name}: takes {kind} of shape {list(axes)}. Export it for float32 images, as "
            "[batch, 1 or 3 channels, height, width] or as [batch, pixels]."
        )
    return OnnxFile(name, model, inputs[0].name, axes)


def read_onnx(file: OnnxFile, input_shape: Shape) -> tuple[Graph, str]:
    """Return the graph, with an empty head, and the ONNX value that its last node computes."""
    reader, model = _Reader(file, input_shape), file.model.graph
    output = model.output[0].name
    for node in model.node:
        if node.op_type in _DECODERS and output in node.output:
            output = node.input[0]
            continue
        try:
            reader.read(node)
        except (ValueError, TypeError, IndexError, KeyError) as error:
            place = f"Node `{node.name or node.output[0]}` ({node.op_type})"
            raise ExportError(f"{file.name}: {place} is not supported: {error}. {_TAKEN}") from None
    last = reader.values.get(output)
    if not isinstance(last, _Value) or last.node == INPUT:
        raise ExportError(f"{file.name}: computes nothing from its input. {_TAKEN}")
    names = list(reader.builder.nodes)
    graph = reader.builder.graph(names[: names.index(last.node) + 1], 1, 1.0)
    return graph.rewritten(lambda node, _: node), output


@dataclass(frozen=True)
class _Value:
    """A value that depends on the input."""

    node: str
    axes: tuple[int, ...]  # its shape in the file, with the batch first


class _Reader:
    def __init__(self, file: OnnxFile, input_shape: Shape) -> None:
        self.builder, self._batch = GraphBuilder(input_shape), file.axes[0] or 1
        self._opsets = {each.domain: each.version for each in file.model.opset_import}
        self.values: dict[str, Any] = {"": None}  # an optional input that is left out has no name
        self.values |= {x.name: numpy_helper.to_array(x) for x in file.model.graph.initializer}
        self.values[file.input] = _Value(INPUT, (self._batch, *input_shape)[: len(file.axes)])
        self._name = ""  # of the node that is being read

    def read(self, node: onnx.NodeProto) -> None:
        require(set(node.input) <= set(self.values), "it reads another node's second output")
        inputs, kind = [self.values[name] for name in node.input], node.op_type
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        require(node.domain in ("", "ai.onnx"), f"it is an operator of {node.domain}")
        result: Any
        if kind == "Shape":
            axes = inputs[0].axes if isinstance(inputs[0], _Value) else inputs[0].shape
            result = np.array(axes[given.get("start") : given.get("end")], np.int64)
        elif kind in _ON_CONSTANTS and not any(isinstance(each, _Value) for each in inputs):
            is_small = kind != "ConstantOfShape" or math.prod(inputs[0].tolist()) <= _MAX_FILLED
            require(is_small, "it makes a very large constant")
            evaluator = ReferenceEvaluator(node, opsets=self._opsets)
            (result,) = evaluator.run(None, dict(zip(node.input, inputs, strict=True)))
        else:
            require(kind in _OPERATORS, "spiking neurons can't stand for this operator")
            first, *rest = (isinstance(each, _Value) for each in inputs)
            is_plain = kind in _COMBINING or (first and not any(rest))
            require(is_plain, "it takes its weights or its settings from the input")
            numbers = (each for each in inputs if isinstance(each, np.ndarray) and each.ndim)
            require(all(np.isfinite(each).all() for each in numbers), "it holds NaN or infinity")
            self._name = node.name or node.output[0]
            result = _OPERATORS[kind](self, given, *inputs)
        self.values[node.output[0]] = result

    def added(self, make: Callable[..., Node], *fields: Any, rank: int) -> _Value:
        """Add the node `make(name, *fields)`, whose output has `rank` axes in the file."""
        name = self.builder.add(make(self.builder.unused_name(self._name), *fields))
        return _Value(name, (self._batch, *self.builder.shape_of(name))[:rank])

    def reshaped(self, x: _Value, axes: Sequence[int]) -> _Value:
        if tuple(axes) == x.axes:
            return x
        shape = self.builder.shape_of(x.node)
        is_vector = list(axes[:2]) == [self._batch, math.prod(shape)] and len(axes) <= 4
        require(is_vector, f"it rearranges {list(x.axes)} as {list(axes)}, and not as a vector")
        flat = x if shape[1:] == (1, 1) else self.added(Flatten, x.node, rank=2)
        return _Value(flat.node, tuple(axes))

    def scaled(self, x: _Value, gain: Any, shift: Any) -> _Value:
        shape, one = self.builder.shape_of(x.node), (1, *x.axes[1:])
        both = (
            constant(np.broadcast_to(each, one).reshape(shape), shape) for each in (gain, shift)
        )
        return self.added(Scale, x.node, *both, rank=len(x.axes))


Given = dict[str, Any]  # a node's attributes


def _pair(given: Given, key: str) -> Pair:
    sides = given.get(key, (1, 1))
    require(len(sides) == 2, "it is not over the rows and columns of a map")
    return int(sides[0]), int(sides[1])


def _padding(given: Given, x: _Value, size: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the zeros before and after the map, each as (rows, columns)."""
    require(len(x.axes) == 4, "it is not over the rows and columns of a map")
    mode, stride = given.get("auto_pad", b"NOTSET"), np.array(_pair(given, "strides"))
    if not mode.startswith(b"SAME"):
        before, after = np.reshape(given.get("pads", (0, 0, 0, 0)), (2, 2))
        return before, after
    sides = np.array(x.axes[2:])
    total = np.maximum((-(-sides // stride) - 1) * stride + size - sides, 0)
    before = (total + (mode == b"SAME_LOWER")) // 2
    return before, total - before


def _conv(reader: _Reader, given: Given, x: _Value, weight: Any, bias: Any = None) -> _Value:
    require(weight.ndim == 4, "it is not over the rows and columns of a map")
    spacing = _pair(given, "dilations")
    reach = (np.array(weight.shape[2:]) - 1) * spacing + 1
    before, after = _padding(given, x, reach)
    require(bool((reach <= x.axes[2:] + before + after).all()), "its kernel exceeds the map")
    require(bool((np.maximum(before, after) <= reach).all()), "its padding exceeds its kernel")
    # Uneven padding equals even padding, with zeros at the kernel's other end.
    padding = np.maximum(before, after)
    kernel = np.zeros((*weight.shape[:2], *(reach + 2 * padding - before - after)), np.float32)
    top, left = padding - before
    taps = kernel[..., top : top + reach[0] : spacing[0], left : left + reach[1] : spacing[1]]
    taps[:] = weight
    settings = _pair(given, "strides"), tuple(padding.tolist()), given.get("group", 1)
    return reader.added(Conv, x.node, kernel, bias, *settings, rank=4)


def _gemm(reader: _Reader, given: Given, x: _Value, weight: Any, bias: Any = None) -> _Value:
    is_dense = len(x.axes) == weight.ndim == 2 and not given.get("transA")
    require(is_dense, "it doesn't multiply a vector by a matrix")
    weight = np.float32(given.get("alpha", 1)) * (weight if given.get("transB") else weight.T)
    if bias is not None:
        bias = np.float32(given.get("beta", 1)) * np.broadcast_to(bias, (1, len(weight)))[0]
    return reader.added(Dense, x.node, np.ascontiguousarray(weight), bias, rank=2)


def _batch_norm(reader: _Reader, given: Given, x: _Value, *arrays: Any) -> _Value:
    require(not given.get("training_mode"), "it was exported in training mode, and not eval mode")
    return reader.added(Norm, x.node, *arrays, given.get("epsilon", 1e-5), rank=len(x.axes))


def _pool(kind: Literal["average", "max"], reader: _Reader, given: Given, x: _Value) -> _Value:
    size, stride = _pair(given, "kernel_shape"), _pair(given, "strides")
    before, after = _padding(given, x, size)
    require(_pair(given, "dilations") == (1, 1), "it pools with a dilation")
    require(bool((before == after).all()), "it pads one side more than the other")
    sticks_out = ((x.axes[2:] + 2 * before - size) % stride).any()
    require(not (given.get("ceil_mode") and sticks_out), "its windows stick out of the map")
    counts_zeros = kind == "max" or given.get("count_include_pad") or not before.any()
    require(bool(counts_zeros), "it leaves the padding out of its average")
    return reader.added(Pool, x.node, kind, size, stride, tuple(before.tolist()), rank=4)


def _global_pool(
    kind: Literal["average", "max"], reader: _Reader, given: Given, x: _Value, axes: Any = None
) -> _Value:
    axes = np.ravel(given.get("axes", (2, 3)) if axes is None else axes) % len(x.axes)
    require(len(x.axes) == 4 and set(axes) == {2, 3}, "it is not over all positions of a map")
    rank = 4 if given.get("keepdims", 1) else 2
    return reader.added(Pool, x.node, kind, x.axes[2:], x.axes[2:], rank=rank)


def _clip(reader: _Reader, given: Given, x: _Value, low: Any = None, high: Any = None) -> _Value:
    low, high = given.get("min", low), given.get("max", high)
    require(low is not None and low == 0, "it doesn't start at 0, as ReLU6 does")
    relu = Relu() if high is None else ClippedRelu(float(np.asarray(high).item()))
    return reader.added(Neurons, x.node, relu, rank=len(x.axes))


def _add(sign: int, reader: _Reader, _: Given, first: Any, second: Any) -> _Value:
    if not isinstance(second, _Value):
        return reader.scaled(first, 1.0, sign * second)
    if not isinstance(first, _Value):
        return reader.scaled(second, float(sign), first)
    require(first.axes == second.axes, "it adds branches of different shapes")
    second = second if sign > 0 else reader.scaled(second, -1.0, 0.0)
    return reader.added(Add, (first.node, second.node), rank=len(first.axes))


def _multiply(reader: _Reader, _: Given, first: Any, second: Any) -> _Value:
    x, factor = (first, second) if isinstance(first, _Value) else (second, first)
    require(not isinstance(factor, _Value), "it multiplies two branches")
    return reader.scaled(x, factor, 0.0)


def _divide(reader: _Reader, _: Given, x: _Value, divisor: Any) -> _Value:
    require(bool(np.all(divisor)), "it divides by zero")
    return reader.scaled(x, 1 / divisor, 0.0)


def _concat(reader: _Reader, given: Given, *parts: Any) -> _Value:
    require(all(isinstance(each, _Value) for each in parts), "it concatenates a constant")
    rank = len(parts[0].axes)
    require(given["axis"] % rank == 1, "it concatenates along another axis than the channels")
    return reader.added(Concat, tuple(each.node for each in parts), rank=rank)


def _pad(reader: _Reader, given: Given, x: _Value, pads: Any = None, *rest: Any) -> _Value:
    before, after = np.reshape(given.get("pads", pads), (2, -1))
    are_zeros = given.get("mode", b"constant") == b"constant" and not given.get("value")
    are_zeros &= not any(map(np.any, rest))
    is_even = len(before) == 4 and (before == after).all() and not before[:2].any()
    require(are_zeros and is_even, "it doesn't pad a map's opposite sides alike, with zeros")
    return reader.added(Pad, x.node, tuple(before[2:].tolist()), rank=4)


def _reshape(reader: _Reader, _: Given, x: _Value, shape: Any) -> _Value:
    axes = [side or x.axes[place] for place, side in enumerate(shape.tolist())]
    return reader.reshaped(x, np.broadcast_to(0, x.axes).reshape(axes).shape)


def _flatten(reader: _Reader, given: Given, x: _Value) -> _Value:
    axis = given.get("axis", 1)
    return reader.reshaped(x, (math.prod(x.axes[:axis]), math.prod(x.axes[axis:])))


def _squeeze(reader: _Reader, _: Given, x: _Value, *__: Any) -> _Value:
    return reader.reshaped(x, x.axes[:2]) if math.prod(x.axes[2:]) == 1 else x


def _cast(_: _Reader, given: Given, x: _Value) -> _Value:
    require(given["to"] == onnx.TensorProto.FLOAT, "it casts to another type than float32")
    return x


_COMBINING = ("Add", "Sub", "Mul", "Concat")
_OPERATORS: dict[str, Callable[..., _Value]] = {
    "Conv": _conv,
    "Gemm": _gemm,
    "MatMul": _gemm,
    "BatchNormalization": _batch_norm,
    "Relu": lambda reader, _, x: _clip(reader, {}, x, 0),
    "Clip": _clip,
    "MaxPool": partial(_pool, "max"),
    "AveragePool": partial(_pool, "average"),
    **dict.fromkeys(("GlobalMaxPool", "ReduceMax"), partial(_global_pool, "max")),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), partial(_global_pool, "average")),
    "Add": partial(_add, 1),
    "Sub": partial(_add, -1),
    "Mul": _multiply,
    "Div": _divide,
    "Concat": _concat,
    "Pad": _pad,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Cast": _cast,
    **dict.fromkeys(("Identity", "Dropout"), lambda _, __, x, *rest: x),
}
