"""Compare a device's kernels with the definition on the CPU, on a few small seeded inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .neuron import Neuron

Results = dict[str, Tensor]
Draw = Callable[..., Tensor]  # takes a shape, and returns normal values that require a gradient

# Several tiles each way, and the last ones partly filled. With these sizes and the seed, no
# potential is within 5·10⁻⁵ of its threshold, so rounding can't change a spike.
_STEPS, _BATCH, _MAP = 3, 2, (48, 5, 4)


@torch.enable_grad()
def first_difference(
    kernels: Any, reference: Any, device: torch.device, dtype: torch.dtype
) -> str | None:
    """Name the first result in which two rows of the table differ, if any."""
    leaky = Neuron(0.75, 0.8, "subtract", "sigmoid", 4.0, current_decay=0.5)
    cases: dict[str, Callable[..., Results]] = {
        "LIF neurons with a shortcut": partial(_lif, Neuron(), False),
        "LIF neurons with a static input": partial(_lif, leaky, True),
        "adaptive neurons": _adaptive,
        "Soft-DTW": _soft_dtw,
    }
    tolerance = 1e-4 if dtype == torch.float32 else 2e-2  # of a result's largest value
    for case, run in cases.items():
        found = run(kernels, _drawing(device, dtype), dtype)
        expected = run(reference, _drawing(torch.device("cpu"), dtype), torch.float32)
        for name, wanted in expected.items():
            if not (found[name].cpu() - wanted).abs().max() <= tolerance * wanted.abs().max():
                return f"the {name} of {case}"
    return None


def _lif(neuron: Neuron, static: bool, kernels: Any, draw: Draw, dtype: torch.dtype) -> Results:
    drive, norm = draw(_BATCH if static else _STEPS * _BATCH, *_MAP), _norm(draw).train(not static)
    inputs = {"input": drive, "weight": norm.weight, "bias": norm.bias}
    shortcut = None if static else inputs.setdefault("shortcut", draw(*drive.shape)).to(dtype)
    spikes = kernels.lif(neuron)(drive.to(dtype), norm, shortcut, _STEPS, static)
    return _with_gradients(spikes, inputs, draw) | dict(norm.named_buffers())


def _adaptive(kernels: Any, draw: Draw, dtype: torch.dtype) -> Results:
    drive, norm, logits = draw(_STEPS * _BATCH, *_MAP), _norm(draw), draw(4, _MAP[0], 1, 1)
    neuron = Neuron(threshold=0.4)
    spikes = kernels.adaptive(drive.to(dtype), norm, None, _STEPS, logits.sigmoid(), neuron)
    return _with_gradients(spikes, {"input": drive, "constant": logits}, draw)


def _soft_dtw(kernels: Any, draw: Draw, dtype: torch.dtype) -> Results:
    x, y = draw(2, 3, 20), draw(2, 4, 20)
    return _with_gradients(kernels.soft_dtw(x, y, 5.0), {"trace": x, "stored trace": y}, draw)


def _drawing(device: torch.device, dtype: torch.dtype) -> Draw:
    """Values are rounded to `dtype`, so that the reference in fp32 gets the same ones."""
    rng = torch.Generator().manual_seed(0)
    return lambda *n: torch.randn(n, generator=rng).to(dtype).float().to(device).requires_grad_()


def _norm(draw: Draw) -> nn.BatchNorm2d:
    weight, bias = nn.Parameter(draw(_MAP[0])), nn.Parameter(draw(_MAP[0]))
    norm = nn.BatchNorm2d(_MAP[0]).to(weight.device)
    norm.weight, norm.bias = weight, bias
    return norm


def _with_gradients(output: Tensor, inputs: Results, draw: Draw) -> Results:
    gradients = torch.autograd.grad((output * draw(*output.shape)).sum(), list(inputs.values()))
    names = (f"{name} gradient" for name in inputs)
    return {"output": output.detach(), **dict(zip(names, gradients, strict=True))}
