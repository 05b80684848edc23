"""A convolution's three products as calls to `sparse.c` and `winograd.c`."""

import ctypes
import math
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import torch
from torch import Tensor

from staer_export.graph import Shape, Window

from .maps import addresses, library, new_map

BLOCK = 32  # as in sparse.c
_SLAB = 64  # as in convolution.h

Form = Literal["sparse", "winograd"]


@dataclass(frozen=True)
class Products:
    """Maps are dense and channels last, as the weights are. The C code trusts that."""

    frames: int
    source: Shape
    result: Shape
    window: Window
    dtype: torch.dtype

    def new_map(self, shape: Shape) -> Tensor:
        return new_map((self.frames, *shape), self.dtype)

    def forward(self, form: Form, source: Tensor, weight: Tensor) -> Tensor:
        return self._call(library(form).forward, source, weight, self.new_map(self.result))

    def weight_gradient(self, form: Form, source: Tensor, d_result: Tensor) -> Tensor:
        size = self._parts, self.result[0], *self.window.size, self.source[0]
        parts = torch.empty(size, dtype=torch.float32)
        self._call(library(form).weight_gradient, source, d_result, parts)
        return (parts.sum(dim=0) if len(parts) > 1 else parts[0]).permute(0, 3, 1, 2)

    def input_gradient(self, d_result: Tensor, weight: Tensor) -> Tensor:
        rows, columns = self.window.padding
        window = self.window._replace(padding=(2 - rows, 2 - columns))
        back = Products(self.frames, self.result, self.source, window, self.dtype)
        product = library("winograd").input_gradient
        return back._call(product, d_result, weight, self.new_map(self.source))

    @property
    def _parts(self) -> int:
        """So many that each thread gets the same number of jobs."""
        threads = torch.get_num_threads()
        return threads // math.gcd(threads, math.ceil(self.result[0] / _SLAB))

    def _call(self, product: Any, a: Tensor, b: Tensor, result: Tensor) -> Tensor:
        fields = *self.source, *self.result, *chain(*self.window), self.frames
        fields += self.dtype == torch.bfloat16, torch.get_num_threads(), self._parts
        if product((ctypes.c_long * len(fields))(*fields), *addresses(a, b, result)):
            raise MemoryError
        return result
