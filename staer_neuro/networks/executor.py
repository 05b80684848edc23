"""The ResNets, spiking or not, as a chain of layers that mirrors the exported graph."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from staer_datasets.frames import to_steps

from ..recipe import NetworkSettings
from .kernels.neuron import Kernel, normalise

STAGE_BLOCKS = {"resnet19": (3, 3, 2), "resnet18": (2, 2, 2, 2)}
VECTOR_CHANNELS = 16  # with AVX-512, the widest


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int, padding: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs, size, size))
        self.norm = nn.BatchNorm2d(outputs)
        self.stride, self.padding = stride, padding

    def convolve(self, x: Tensor) -> Tensor:
        stride = self.stride
        if self.weight.shape[-1] == 1 and x.shape[1] < VECTOR_CHANNELS:
            # oneDNN's weight gradient overruns its workspace for a strided 1×1 convolution of fewer
            # channels than a vector holds. Skipping the pixels first is the same sum.
            x, stride = x[:, :, ::stride, ::stride], 1
        return functional.conv2d(x, self.weight.to(x.dtype), None, stride, self.padding)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.a = ConvNorm(inputs, outputs, 3, stride, 1)
        self.b = ConvNorm(outputs, outputs, 3, 1, 1)
        self.projection = ConvNorm(inputs, outputs, 1, stride, 0) if stride > 1 else None

    def shortcut(self, x: Tensor) -> Tensor:
        if self.projection is None:
            return x
        return normalise(self.projection.convolve(x), self.projection.norm)


class Network(nn.Module):
    """Raw samples in, logits `[B, T, classes]` out. It keeps no state between calls."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        settings: NetworkSettings,
        channels: int,
        kernel: Kernel,
        dtype: torch.dtype = torch.float32,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.settings, self.kernel, self.dtype = settings, kernel, dtype
        self.steps = settings.steps or 1
        for name, values in (("mean", settings.mean or [0.0]), ("std", settings.std or [255.0])):
            per_channel = torch.tensor(values).expand(channels).reshape(-1, 1, 1).clone()
            self.register_buffer(name, per_channel, persistent=False)

        width = settings.width
        self.stem = ConvNorm(channels, width, 3, settings.stem_stride, padding=0)
        self.blocks = nn.ModuleList()
        for stage, count in enumerate(STAGE_BLOCKS[settings.network]):
            for index in range(count):
                stride = 2 if stage > 0 and index == 0 else 1
                self.blocks.append(Block(width, width * stride, stride))
                width *= stride
        self.head = nn.Parameter(torch.empty(0, width))

        rng = np.random.default_rng(seed)
        for module in self.modules():
            if isinstance(module, ConvNorm):
                weight = initial_weights(module.weight.shape, rng)
                module.weight.data = weight.to(memory_format=torch.channels_last)
        if settings.init == "identity" and not settings.ann:
            # With a quiet branch and this bias, a shortcut's spike just passes the threshold. From
            # a plain start little of the input reaches the head, and short tasks are never learnt.
            for _, block in self.named_blocks():
                nn.init.constant_(block.b.norm.weight, 0.3)
                nn.init.constant_(block.b.norm.bias, settings.threshold - 0.7)

    @property
    def classes(self) -> int:
        return len(self.head)

    def grow_head(self, classes: int, rng: np.random.Generator) -> None:
        """Add rows for new classes. The old rows stay, so old logits keep their meaning."""
        rows = initial_weights((classes - self.classes, self.head.shape[1]), rng)
        self.head = nn.Parameter(torch.cat([self.head.detach(), rows.to(self.head.device)]))

    def forward(self, samples: np.ndarray, steps: int | None = None) -> Tensor:
        return self.features(samples, steps) @ self.head.T

    def features(self, samples: np.ndarray, steps: int | None = None) -> Tensor:
        _, last = deque(self.activations(samples, steps), maxlen=1).pop()
        return self.pool(last, len(samples))

    @staticmethod
    def pool(spikes: Tensor, batch: int) -> Tensor:
        """A layer's mean over positions, `[B, T, channels]`."""
        pooled = spikes.permute(0, 2, 3, 1).flatten(1, 2).mean(dim=1, dtype=torch.float32)
        return pooled.unflatten(0, (-1, batch)).transpose(0, 1)

    def activations(
        self, samples: np.ndarray, steps: int | None = None
    ) -> Iterator[tuple[str, Tensor]]:
        """Each layer's name and spikes, `[T·B, C, H, W]`, step after step."""
        steps = steps or self.steps
        inputs = torch.from_numpy(to_steps(samples, steps)).to(self.head.device)
        static = inputs.shape[1] == 1  # an image's stem is computed once
        # Padded before it is normalised, so that normalising folds into the stem exactly.
        x = functional.pad(inputs.transpose(0, 1).flatten(0, 1), (1, 1, 1, 1))
        x = ((x - self.mean) / self.std).to(self.dtype, memory_format=torch.channels_last)
        x = self.kernel(self.stem.convolve(x), self.stem.norm, None, steps, static)
        yield "stem", x
        for name, block in self.named_blocks():
            hidden = self.kernel(block.a.convolve(x), block.a.norm, None, steps, False)
            yield f"{name}a", hidden
            x = self.kernel(block.b.convolve(hidden), block.b.norm, block.shortcut(x), steps, False)
            yield f"{name}b", x

    def named_blocks(self) -> Iterator[tuple[str, Block]]:
        for number, block in enumerate(self.blocks, 1):
            assert isinstance(block, Block)
            yield f"block{number}", block


def initial_weights(shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
    """torch's default distribution, drawn without touching its global generator."""
    bound = 1 / math.sqrt(math.prod(shape[1:]))
    return torch.from_numpy(rng.uniform(-bound, bound, shape).astype(np.float32))
