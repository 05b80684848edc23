"""Load the C kernels, and lay out feature maps for them: channels last, or spikes as bits."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from staer_hardware.toolchain import aligned_bytes, load_library

WORD = 16  # the number of spikes that are packed into one word


@cache
def library(name: str) -> Any:
    """Compile and load a kernel. With OpenMP, it reuses the threads that torch has started."""
    return load_library(Path(__file__).with_name(f"{name}.c"), "-fopenmp")


def are_available() -> bool:
    names = "lif", "adaptive", "bits", "dense", "sparse", "winograd"
    return all(library(name) is not None for name in names)


def addresses(*tensors: Tensor | None) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(None if each is None else each.data_ptr()) for each in tensors]


def dense(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def new_map(size: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Allocate through numpy, since glibc fails to reuse torch's freed aligned blocks."""
    _, channels, height, width = size
    block = torch.from_numpy(aligned_bytes(math.prod(size) * dtype.itemsize))
    strides = height * width * channels, 1, width * channels, channels
    return torch.empty(0, dtype=dtype).set_(block.untyped_storage(), 0, size, strides)


def packed(values: Tensor) -> tuple[Tensor, float] | None:
    """Return a map's bits and firing rate, or None unless it is whole words of only 0s and 1s."""
    if values.numel() % WORD or not values.numel():
        return None
    bits, pack = torch.empty(values.numel() // WORD, dtype=torch.int16), library("bits").pack
    pack.restype = ctypes.c_long
    count = pack(*addresses(values, bits), *_extent(bits, values.dtype))
    return None if count < 0 else (bits, count / values.numel())


def unpacked(bits: Tensor, size: Sequence[int], dtype: torch.dtype) -> Tensor:
    spikes = new_map(size, dtype)
    library("bits").unpack(*addresses(bits, spikes), *_extent(bits, dtype))
    return spikes


def _extent(bits: Tensor, dtype: torch.dtype) -> tuple[ctypes.c_long, bool, int]:
    return ctypes.c_long(len(bits)), dtype == torch.bfloat16, torch.get_num_threads()
