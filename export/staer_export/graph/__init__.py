"""The graph of typed nodes that defines a network, before training and after every pass."""

from .base import INPUT, Node, Pair, Shape, Window
from .graph import Graph, Topology
from .heads import AlignedHead, Head, LinearHead
from .layer import Layer, Skip
from .neurons import IntegerLif, IntegerReadout, Lif, Neuron, Neurons, Readout, Relu
from .routing import Add, Flatten, Pad, Pool
from .scaling import Norm, Standardise
from .weighted import Conv, Dense

__all__ = [
    "INPUT",
    "Add",
    "AlignedHead",
    "Conv",
    "Dense",
    "Flatten",
    "Graph",
    "Head",
    "IntegerLif",
    "IntegerReadout",
    "Layer",
    "Lif",
    "LinearHead",
    "Neuron",
    "Neurons",
    "Node",
    "Norm",
    "Pad",
    "Pair",
    "Pool",
    "Readout",
    "Relu",
    "Shape",
    "Skip",
    "Standardise",
    "Topology",
    "Window",
]
