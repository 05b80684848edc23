"""The graph of typed nodes that defines a network, before training and after every pass."""

from .base import INPUT, Constant, Node, Pair, Shape, Window, constant
from .graph import Graph, Topology
from .heads import AlignedHead, Head, LinearHead
from .layer import Layer, Skip
from .neurons import IntegerLif, IntegerReadout, Lif, Neuron, Neurons, Readout, Relu, Stream
from .routing import Add, Delay, Flatten, Pad, Pool, Product
from .scaling import Dropout, LevelNorm, Norm, Scale, Standardise
from .weighted import Conv, Dense

__all__ = [
    "INPUT",
    "Add",
    "AlignedHead",
    "Constant",
    "Conv",
    "Delay",
    "Dense",
    "Dropout",
    "Flatten",
    "Graph",
    "Head",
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
    "Scale",
    "Shape",
    "Skip",
    "Standardise",
    "Stream",
    "Topology",
    "Window",
    "constant",
]
