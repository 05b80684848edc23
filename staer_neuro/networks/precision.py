"""Keeping fp32 what it says it is."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def full_fp32() -> Iterator[None]:
    """Within this, fp32 keeps all its bits; bf16 tensors are not affected.

    By default cuDNN convolves fp32 as TF32, with 10 bits of mantissa, and the program around us
    may have allowed the like for matrix products, on a CPU too.
    """
    backends: Any = torch.backends
    full: str | bool
    if hasattr(backends, "fp32_precision"):
        owners = [backends.cudnn.conv, backends.cuda.matmul]
        owners += [backends.mkldnn.conv, backends.mkldnn.matmul]
        switch, full = "fp32_precision", "ieee"
    else:  # before torch 2.9. Since then, these raise if they are read beside the newer ones.
        owners, switch, full = [backends.cudnn, backends.cuda.matmul], "allow_tf32", False
    with ExitStack() as restore:
        for owner in owners:
            restore.callback(setattr, owner, switch, getattr(owner, switch))
            setattr(owner, switch, full)
        yield
