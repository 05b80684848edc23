"""A convolution's three products as calls to `sparse.c` and `winograd.c`."""

import ctypes
import math
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from staer_export.graph import Shape, Window
from staer_hardware.compiler import load_library

WORD = 16  # spikes in a packed word. The kernels take channels in multiples of it
BLOCK = 32  # as in sparse.c
_SLAB = 64  # as in convolution.h

Form = Literal["sparse", "winograd"]


@cache
def _library(form: Form) -> Any:
    source = Path(__file__).with_name(f"{form}.c")
    return load_library(source, "-fopenmp", header=source.with_name("convolution.h"))


def are_available() -> bool:
    return _library("sparse") is not None and _library("winograd") is not None


def packed(values: Tensor) -> tuple[Tensor, float] | None:
    """Channels-last spikes as bits, with their rate. None if they aren't all 0 or 1."""
    bits = torch.empty(values.numel() // WORD, dtype=torch.int16)
    pack = _library("sparse").pack
    pack.restype = ctypes.c_long
    count = pack(*_addresses(values, bits), *_extent(bits, values.dtype))
    return None if count < 0 else (bits, count / values.numel())


@dataclass(frozen=True)
class Products:
    """Maps are dense and channels last, as the weights are. The C code trusts that."""

    frames: int
    source: Shape
    result: Shape
    window: Window
    dtype: torch.dtype

    def new_map(self, shape: Shape) -> Tensor:
        size = self.frames, *shape
        return torch.empty(size, dtype=self.dtype, memory_format=torch.channels_last)

    def unpacked(self, bits: Tensor) -> Tensor:
        spikes = self.new_map(self.source)
        _library("sparse").unpack(*_addresses(bits, spikes), *_extent(bits, self.dtype))
        return spikes

    def forward(self, form: Form, source: Tensor, weight: Tensor) -> Tensor:
        return self._call(_library(form).forward, source, weight, self.new_map(self.result))

    def weight_gradient(self, form: Form, source: Tensor, d_result: Tensor) -> Tensor:
        size = self._parts, self.result[0], *self.window.size, self.source[0]
        parts = torch.empty(size, dtype=torch.float32)
        self._call(_library(form).weight_gradient, source, d_result, parts)
        return (parts.sum(dim=0) if len(parts) > 1 else parts[0]).permute(0, 3, 1, 2)

    def input_gradient(self, d_result: Tensor, weight: Tensor) -> Tensor:
        rows, columns = self.window.padding
        window = self.window._replace(padding=(2 - rows, 2 - columns))
        back = Products(self.frames, self.result, self.source, window, self.dtype)
        product = _library("winograd").input_gradient
        return back._call(product, d_result, weight, self.new_map(self.source))

    @property
    def _parts(self) -> int:
        """So many that each thread gets the same number of jobs."""
        threads = torch.get_num_threads()
        return threads // math.gcd(threads, math.ceil(self.result[0] / _SLAB))

    def _call(self, product: Any, a: Tensor, b: Tensor, result: Tensor) -> Tensor:
        fields = *self.source, *self.result, *chain(*self.window), self.frames
        fields += self.dtype == torch.bfloat16, torch.get_num_threads(), self._parts
        if product((ctypes.c_long * len(fields))(*fields), *_addresses(a, b, result)):
            raise MemoryError
        return result


def _addresses(*tensors: Tensor) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]


def _extent(bits: Tensor, dtype: torch.dtype) -> tuple[ctypes.c_long, bool, int]:
    return ctypes.c_long(len(bits)), dtype == torch.bfloat16, torch.get_num_threads()
