"""The tangent kernel of an infinitely wide ResNet18, which InfluenceCL's authors select with.

That network has ReLU before each convolution, no BN, and a dense layer on the whole last map. As
nothing is pooled, a pair of samples needs one covariance for each position, and none between two.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# The covariance of two samples' activations, and their tangent kernel: `[H, W, pairs]` each.
Maps = tuple[Tensor, Tensor]

_STAGE_STRIDES = (1, 2, 2, 2)
_BIAS_VARIANCE = 0.05**2  # of the dense layer
_SCALE = 0.1


def resnet_kernel(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Between scaled samples `[N, C, H, W]`. An entry's bits depend on its own pair alone."""
    left, right = (torch.from_numpy(x).permute(1, 2, 3, 0).contiguous() for x in (some, others))
    own, theirs = _spreads(left), _spreads(right)
    rows = []
    for i in range(len(some)):
        scales = [mine[..., i, None] * other for mine, other in zip(own, theirs, strict=True)]
        rows.append(_through(left[..., i, None], right, partial(_relu, scales)))
    return _SCALE * torch.stack(rows).numpy()


def _spreads(samples: Tensor) -> list[Tensor]:
    """Of each sample's activations, before each ReLU."""
    spreads = []

    def relu(maps: Maps) -> Maps:
        spreads.append(maps[0].sqrt().clamp(min=1e-10))
        return maps[0] / 2, maps[1] / 2

    _through(samples, samples, relu)
    return spreads


def _through(left: Tensor, right: Tensor, relu: Callable[[Maps], Maps]) -> Tensor:
    products = sum(map(torch.mul, left[1:], right[1:]), left[0] * right[0]) / len(left)
    x = (_window_mean(products, 1),) * 2
    for stage_stride in _STAGE_STRIDES:
        for stride, is_first in ((stage_stride, True), (1, False)):
            branch = _conv(relu(_conv(relu(x), stride)), 1)
            shortcut = _conv(x, stride) if is_first else x
            x = branch[0] + shortcut[0], branch[1] + shortcut[1]
    return (x[0] + x[1]).double().mean(dim=(0, 1)) + _BIAS_VARIANCE


def _relu(scales: list[Tensor], maps: Maps) -> Maps:
    (covariance, tangent), scale = maps, scales.pop(0)
    cosine = (covariance / scale).clamp_(-1, 1)
    both_on = cosine.acos().mul_(-0.5 / math.pi).add_(0.5)
    sine = cosine.square_().neg_().add_(1).sqrt_()
    return sine.mul_(scale).mul_(0.5 / math.pi).add_(both_on * covariance), both_on * tangent


def _conv(maps: Maps, stride: int) -> Maps:
    covariance = _window_mean(maps[0], stride)
    return covariance, covariance + _window_mean(maps[1], stride)


def _window_mean(x: Tensor, stride: int) -> Tensor:
    """Over 3×3, with as little padding as covers the map, and the larger half of it last."""
    top, left = (int(stride == 1 or side % 2) for side in x.shape[:2])
    x = functional.pad(x, (0, 0, left, 1, top, 1))
    x = (x[:-2:stride] + x[1:-1:stride]).add_(x[2::stride])
    return (x[:, :-2:stride] + x[:, 1:-1:stride]).add_(x[:, 2::stride]).mul_(1 / 9)
