"""A convolution's three products in each form: `sparse.c`, `winograd.c`, or torch's own."""

import ctypes
import math
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from staer_export.graph import Shape, Window

from .maps import addresses, library, new_map

BLOCK = 32  # as in sparse.c
_SLAB = 64  # as in convolution.h

Form = Literal["sparse", "winograd"] | None  # `sparse` takes its source as bits


@dataclass(frozen=True)
class Products:
    """Maps are dense and channels last, as the weights are. The C code trusts that."""

    frames: int
    source: Shape
    result: Shape
    window: Window
    dtype: torch.dtype

    @property
    def has_tiles(self) -> bool:
        """Whether Winograd's form takes it."""
        size, stride, padding = self.window
        return size == (3, 3) and stride == (1, 1) and max(padding) <= 2

    def forward(self, form: Form, source: Tensor, weight: Tensor) -> Tensor:
        if form is None:
            return functional.conv2d(source, weight.to(self.dtype), None, *self.window[1:])
        return self._call(library(form).forward, source, weight, self._new_map(self.result))

    def weight_gradient(self, form: Form, source: Tensor, d_result: Tensor) -> Tensor:
        outputs, inputs, size = self.result[0], self.source[0], self.window.size
        if form is None:
            return self._by_torch(
                1, d_result, source, new_map((outputs, inputs, *size), self.dtype)
            )
        parts = torch.empty((self._parts, outputs, *size, inputs), dtype=torch.float32)
        self._call(library(form).weight_gradient, source, d_result, parts)
        return (parts.sum(dim=0) if len(parts) > 1 else parts[0]).permute(0, 3, 1, 2)

    def input_gradient(self, form: Form, d_result: Tensor, weight: Tensor) -> Tensor:
        blank = self._new_map(self.source)
        if form is None:
            return self._by_torch(0, d_result, blank, weight.to(self.dtype))
        rows, columns = self.window.padding
        window = self.window._replace(padding=(2 - rows, 2 - columns))
        back = Products(self.frames, self.result, self.source, window, self.dtype)
        return back._call(library(form).input_gradient, d_result, weight, blank)

    def _by_torch(self, operand: int, d_result: Tensor, source: Tensor, weight: Tensor) -> Tensor:
        """One operand's gradient. Of that operand itself, only the shape is read."""
        rest = *self.window[1:], (1, 1), False, (0, 0), 1, (operand == 0, operand == 1, False)
        return torch.ops.aten.convolution_backward(d_result, source, weight, None, *rest)[operand]

    def _new_map(self, shape: Shape) -> Tensor:
        return new_map((self.frames, *shape), self.dtype)

    @property
    def _parts(self) -> int:
        """The fewest with which each thread gets the same work."""
        threads, (slabs, rest) = torch.get_num_threads(), divmod(self.result[0], _SLAB)
        return threads if rest else threads // math.gcd(threads, slabs)

    def _call(self, product: Any, a: Tensor, b: Tensor, result: Tensor) -> Tensor:
        fields = *self.source, *self.result, *chain(*self.window), self.frames
        fields += self.dtype == torch.bfloat16, torch.get_num_threads(), self._parts
        if product((ctypes.c_long * len(fields))(*fields), *addresses(a, b, result)):
            raise MemoryError
        return result
