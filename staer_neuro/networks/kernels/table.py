"""The table of kernels by operation and device, and the choice of its row for a run."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch

from staer_datasets.progress import log

from ...recipe import Recipe
from . import maps
from .adaptive import AdaptiveKernel, adaptive_in_c, adaptive_in_torch, adaptive_on_norse
from .fused import FusedKernel, NativeKernel
from .neuron import Kernel, Neuron
from .self_check import first_difference
from .softdtw import SoftDtw, soft_dtw


class Kernels(NamedTuple):
    lif: Callable[[Neuron], Kernel]
    adaptive: AdaptiveKernel
    soft_dtw: SoftDtw
    aligns_on_host: bool = True  # whether `soft_dtw` computes on the CPU, whatever the device
    products_in_c: bool = False  # whether convolutions and dense layers may use the C kernels


def _lif_on_norse(neuron: Neuron) -> Kernel:
    from .plain import PlainKernel  # importing Norse takes seconds

    return PlainKernel(neuron)


PLAIN = Kernels(_lif_on_norse, adaptive_on_norse, soft_dtw)  # the definition, on any device
TORCH = Kernels(FusedKernel, adaptive_in_torch, soft_dtw)  # on any device
C = Kernels(NativeKernel, adaptive_in_c, soft_dtw, products_in_c=True)  # on a CPU


def triton_kernels() -> Kernels:
    """Return the row for a GPU. It is made on demand, since Triton may be absent."""
    from .gpu.neurons import TritonKernel, adaptive_in_triton
    from .gpu.softdtw import soft_dtw_in_triton

    return Kernels(TritonKernel, adaptive_in_triton, soft_dtw_in_triton, aligns_on_host=False)


def kernels_for(recipe: Recipe, device: torch.device) -> Kernels:
    if recipe.kernel == "plain":
        return PLAIN
    if not recipe.compiled:
        return TORCH
    if device.type == "cpu":
        return C if maps.are_available() else TORCH
    return _checked_triton(device, dtype_of(recipe))


def dtype_of(recipe: Recipe) -> torch.dtype:
    return torch.bfloat16 if recipe.precision == "bf16" else torch.float32


@cache
def _checked_triton(device: torch.device, dtype: torch.dtype) -> Kernels:
    try:
        kernels = triton_kernels()
        if not (differing := first_difference(kernels, PLAIN, device, dtype)):
            return kernels
        cause = f"{differing} differs from the plain kernel's"
    except torch.OutOfMemoryError:
        raise  # this says nothing about the kernels
    except Exception as error:  # Triton's compiler, its launcher and the driver have no common one
        last_line = str(error).strip().rpartition("\n")[2]
        cause = f"{type(error).__name__}: {last_line}"
    log.warning(
        f"The Triton kernels failed their self-check on {device} ({cause}). Training uses torch's "
        "operators, which are slower. `compiled = false` skips the check."
    )
    return TORCH
