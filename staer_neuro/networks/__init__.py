"""The ResNet, and its lowering to the graph."""
