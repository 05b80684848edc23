"""Compile every Triton launch of some layers for an H100, and print what came of it as JSON.

Triton's own launch path picks the types and the specialisations. It is only told which card it has,
and stops before it would load the code.
"""

import json
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from staer_neuro.networks.kernels.neuron import Neuron
from staer_neuro.networks.kernels.table import triton_kernels

compiled, launch = {}, triton.JITFunction.run


def compile_only(self, *args, grid, warmup):
    kernel = launch(self, *args, grid=grid, warmup=True)
    assert kernel.asm["cubin"] and ".target sm_90" in kernel.asm["ptx"]
    compiled[kernel.hash] = {"name": kernel.name, "ptx": kernel.asm["ptx"]}


triton.JITFunction.run = compile_only
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
    )
)
kernels = triton_kernels()


def lif(neuron, shape, steps, static=False, dtype=torch.bfloat16, has_norm=True):
    drive = torch.zeros(shape, dtype=dtype, requires_grad=True)
    norm = torch.nn.BatchNorm2d(shape[1]) if has_norm else None
    kernels.lif(neuron)(drive, norm, None if static else drive, steps, static).sum().backward()


def align(pairs, rows, columns, classes):
    x = torch.zeros(pairs, rows, classes, requires_grad=True)
    kernels.soft_dtw(x, torch.zeros(pairs, columns, classes), 1.0).sum().backward()


lif(Neuron(), (6, 48, 5, 4), 3)
lif(Neuron(), (6, 1, 5, 4), 3, dtype=torch.float32)
drive, constants = torch.zeros(6, 5, 1, 1, requires_grad=True), torch.zeros(4, 5, 1, 1)
kernels.adaptive(drive, None, None, 3, constants, Neuron()).sum().backward()
align(2, 3, 4, 20)
known = len(compiled)
lif(Neuron(0.9, 2, "soft", "triangle", current_decay=0.5), (16, 32, 8, 8), 16, static=True)
lif(Neuron(), (1, 128, 1, 1), 1, has_norm=False)
align(1, 1, 100, 16)
every = list(compiled.values())
print(json.dumps({"first": every[:known], "later": every[known:]}))
