"""The graph of typed nodes that defines a network, before training and after every pass."""

from .base import Constant, Node, Pair, Window, constant
from .builder import GraphBuilder
from .graph import AlignedHead, Graph, Head, LinearHead, Topology, infer_types
from .neurons import (
    AdaptiveLif,
    ClippedRelu,
    IntegerAdaptiveLif,
    IntegerLif,
    IntegerReadout,
    Lif,
    Neuron,
    Neurons,
    Readout,
    Relu,
    Residual,
)
from .routing import Add, Concat, Delay, Flatten, Pad, Pool, Product
from .scaling import Dropout, LevelNorm, Norm, Scale, Standardise
from .synapses import Conv, Dense, Layer, Skip
from .types import INPUT, Shape, ValueKind, ValueType

__all__ = [
    "INPUT",
    "AdaptiveLif",
    "Add",
    "AlignedHead",
    "ClippedRelu",
    "Concat",
    "Constant",
    "Conv",
    "Delay",
    "Dense",
    "Dropout",
    "Flatten",
    "Graph",
    "GraphBuilder",
    "Head",
    "IntegerAdaptiveLif",
    "IntegerLif",
    "IntegerReadout",
    "Layer",
    "LevelNorm",
    "Lif",
    "LinearHead",
    "Neuron",
    "Neurons",
    "Node",
    "Norm",
    "Pad",
    "Pair",
    "Pool",
    "Product",
    "Readout",
    "Relu",
    "Residual",
    "Scale",
    "Shape",
    "Skip",
    "Standardise",
    "Topology",
    "ValueKind",
    "ValueType",
    "Window",
    "constant",
    "infer_types",
]
