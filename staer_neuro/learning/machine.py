"""Settings that depend on the machine: device, kernel, precision and threads."""

import ctypes
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from staer_datasets.progress import log
from staer_export.graph import Graph

from ..networks.kernels import maps
from ..recipe import Recipe, Resolved
from ..recipe.errors import RecipeError

# Below this many neuron updates in a run, compiling the kernel takes longer than it saves.
_WORTH_COMPILING = 2e8
# Below this many in a step, more threads gain little, and lose much when the machine is busy.
_WORTH_THREADS = 1e6


def choose(recipe: Recipe, pixels: int, samples: float, own_graph: Graph | None = None) -> Recipe:
    """Settle what is `auto`. It is done once for a run, so that resuming is exact."""
    assert recipe.steps and recipe.epochs, "the data decides these first"
    # The built-in networks all count as ResNet19: another choice would change their last bits.
    neurons = 11 * recipe.width * pixels
    if own_graph is not None:
        neurons = sum(math.prod(own_graph.shapes[name]) for name in own_graph.neurons)
    updates = 2 * neurons * recipe.steps  # for a new sample and a replayed one
    neuron_updates = updates * samples * recipe.epochs
    threads = torch.get_num_threads() if updates * recipe.batch_size >= _WORTH_THREADS else 1
    device = recipe.device
    if device == "auto":
        device = "cuda" if gpu_count() else "cpu"
    elif not _is_present(device):
        raise RecipeError(f"`device` is {device}, which torch can't find here. Use --device cpu.")
    kernel = "fast" if recipe.kernel == "auto" else recipe.kernel
    precision = recipe.precision
    if precision == "auto":
        precision = "bf16" if kernel == "fast" and has_bf16(device) else "fp32"
    compiled = recipe.compiled
    if compiled is None:
        wanted = kernel == "fast" and device == "cpu" and neuron_updates >= _WORTH_COMPILING
        compiled = wanted and not recipe.ann and maps.are_available()
    return Recipe.load(
        recipe,
        device=device,
        kernel=kernel,
        precision=precision,
        compiled=compiled,
        threads=recipe.threads or threads,
    )


def device_for(recipe: Resolved) -> torch.device:
    """The run's device, or the CPU where the run has been moved to a machine without it."""
    if not _is_present(recipe.device):
        log.warning(f"This run was started on {recipe.device}; it goes on with the CPU.")
        return torch.device("cpu")
    return torch.device(recipe.device)


@contextmanager
def thread_count(threads: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def gpu_count() -> int:
    """Those that torch can use: its own count includes GPUs whose driver is too old for it."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def keep_freed_memory() -> None:
    """glibc hands each step's buffers back to the kernel, and pays for their pages again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)


def _is_present(device: str) -> bool:
    return device == "cpu" or int(device.partition(":")[2] or 0) < gpu_count()


def has_bf16(device: str) -> bool:
    """In hardware: emulated, it is slower than fp32."""
    if device != "cpu":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
