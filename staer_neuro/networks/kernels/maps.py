"""Load the C kernels, and lay out feature maps for them: channels last, or spikes as bits."""

import ctypes
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from staer_hardware.toolchain import aligned_bytes, load_library

WORD = 16  # the number of spikes that are packed into one word


@cache
def library(name: str) -> Any:
    """Compile and load a kernel, and lend it the threads that torch has started."""
    loaded = load_library(Path(__file__).with_name(f"{name}.c"), "-fopenmp-simd")
    # A symbol is also looked up in the libraries that torch links, its OpenMP runtime among them.
    if loaded and (start := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)):
        address = ctypes.cast(start, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(loaded, "start_team").value = address
    return loaded


def are_available() -> bool:
    names = "lif", "adaptive", "bits", "col2im", "dense", "sparse", "sparse3x3", "winograd"
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # the first call compiles them
        return None not in pool.map(library, names)


def addresses(*tensors: Tensor | None) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(None if each is None else each.data_ptr()) for each in tensors]


def dense(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def new_map(size: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Allocate through numpy, since glibc fails to reuse torch's freed aligned blocks."""
    frames, channels, height, width = size
    block = aligned_bytes(math.prod(size) * dtype.itemsize).view(f"i{dtype.itemsize}")
    # This tensor is no view of another, so autograd may add a second gradient to it in place.
    laid_out = block.reshape(frames, height, width, channels).transpose(0, 3, 1, 2)
    return torch.from_numpy(laid_out).view(dtype)


def attach_bits(spikes: Tensor, bits: Tensor, count: int) -> None:
    """Let `packed` return these bits for as long as nothing writes to the spikes."""
    if not spikes.is_inference():  # such a tensor counts no writes
        vars(spikes)["packed"] = spikes._version, (bits, count / spikes.numel())


def packed(values: Tensor) -> tuple[Tensor, float] | None:
    """Return a map's bits and firing rate, or None unless it is whole words of only 0s and 1s."""
    if (attached := vars(values).get("packed")) and attached[0] == values._version:
        return attached[1]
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
