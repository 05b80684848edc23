"""Copies between the host and a GPU, during which the host goes on queueing work."""

from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 16  # bytes; kernels read vectors of this size


def upload(device: torch.device, *arrays: np.ndarray) -> list[Tensor]:
    """Send the arrays in one copy. On a CPU, the tensors share the arrays' memory."""
    tensors = [torch.from_numpy(array) for array in arrays]
    if device.type == "cpu":
        return tensors
    *starts, size = accumulate((-(-a.nbytes // _ALIGNMENT) * _ALIGNMENT for a in arrays), initial=0)

    def parts(block: Tensor) -> list[Tensor]:
        return [
            block[start : start + each.nbytes].view(each.dtype).view(each.shape)
            for start, each in zip(starts, tensors, strict=True)
        ]

    # The block is new at each call, and torch reuses pinned memory only once its copies are done.
    block = torch.empty(size, dtype=torch.uint8, pin_memory=device.type == "cuda")
    for part, tensor in zip(parts(block), tensors, strict=True):
        part.copy_(tensor)
    return parts(block.to(device, non_blocking=True))


class LateNumber:
    """A number on its way to the host. `float` waits for it, but for no work queued after it."""

    def __init__(self, value: Tensor) -> None:
        self._value = value.detach().to("cpu", non_blocking=True)
        stream = torch.cuda.current_stream(value.device) if value.is_cuda else None
        self._arrival = None if stream is None else stream.record_event()

    def __float__(self) -> float:
        if self._arrival is not None:
            self._arrival.synchronize()
        return float(self._value)
