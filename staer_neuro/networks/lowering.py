"""A trained network to the framework-free graph, with BN and input scaling folded in."""

import numpy as np
from torch import Tensor

from staer_export.graph import INPUT, Conv, Graph, Layer, Lif, LinearHead, Relu, Shape, Skip

from ..recipe import NetworkSettings
from .executor import ConvNorm, Network


def exported_neuron(settings: NetworkSettings) -> Lif | Relu:
    return Relu() if settings.ann else Lif(settings.decay, settings.threshold, settings.reset)


def lower(network: Network, input_shape: Shape) -> Graph:
    settings = network.settings
    neuron = exported_neuron(settings)

    def conv(source: str, weight: np.ndarray, module: ConvNorm) -> Conv:
        return Conv(source, np.ascontiguousarray(weight, np.float32), module.stride)

    mean, std = _array(network.mean), _array(network.std)
    weight, bias = _fold(network.stem)
    weight = weight / std
    bias = bias - (weight * mean).sum(axis=(1, 2, 3))
    layers = [Layer("stem", conv(INPUT, weight, network.stem), None, _single(bias), neuron)]

    for name, block in network.named_blocks():
        source = layers[-1].name
        weight, bias = _fold(block.a)
        layers.append(Layer(f"{name}a", conv(source, weight, block.a), None, _single(bias), neuron))
        weight, bias = _fold(block.b)
        shortcut: Conv | Skip = Skip(source)
        if block.projection is not None:
            shortcut_weight, shortcut_bias = _fold(block.projection)
            shortcut, bias = conv(source, shortcut_weight, block.projection), bias + shortcut_bias
        second = conv(f"{name}a", weight, block.b)
        layers.append(Layer(f"{name}b", second, shortcut, _single(bias), neuron))

    head = LinearHead(_single(_array(network.head)))
    input_rms = float(np.sqrt(np.mean(mean**2 + std**2)))
    return Graph(input_shape, network.steps, tuple(layers), head, input_rms)


def _fold(module: ConvNorm) -> tuple[np.ndarray, np.ndarray]:
    norm = module.norm
    scale = _array(norm.weight) / np.sqrt(_array(norm.running_var) + norm.eps)
    weight = _array(module.weight) * scale[:, None, None, None]
    return weight, _array(norm.bias) - _array(norm.running_mean) * scale


def _array(tensor: Tensor | None) -> np.ndarray:
    assert tensor is not None
    return tensor.detach().cpu().numpy().astype(np.float64)


def _single(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32)
