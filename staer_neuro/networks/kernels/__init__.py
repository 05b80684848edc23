"""Kernels that compute a layer's batch norm, shortcut and neurons, and fast CPU convolutions.

`plain` is the reference: the faster kernels must give the same spikes. `table` chooses among them.
"""
