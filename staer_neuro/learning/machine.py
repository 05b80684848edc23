"""Choose the settings that depend on the machine: device, kernel, precision and threads."""

import ctypes
import math
import os
import platform
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import takewhile

import torch

from staer_datasets.progress import log
from staer_export.graph import Graph
from staer_hardware.toolchain import GET_COMPILER

from ..networks.kernels import maps
from ..recipe import Recipe, RecipeError, Resolved

# Below this many neuron updates in a run, compiling the kernel takes longer than it saves.
_WORTH_COMPILING = 5e7
# Below this many neuron updates in a step, threads gain little, and cost much on a busy machine.
_WORTH_THREADS = 5e5
_LEFT_OPEN = {"precision": "auto", "compiled": None, "threads": None}


def choose(recipe: Recipe, graph: Graph, samples: float) -> Recipe:
    """Resolve the `auto` settings. A run stores the result, so that resuming is exact."""
    assert recipe.steps and recipe.epochs, "the data decides these first"
    neurons = sum(math.prod(graph.shapes[name]) for name in graph.neurons)
    updates = 2 * neurons * recipe.steps  # for a new sample and a replayed one
    neuron_updates = updates * samples * recipe.epochs
    threads = torch.get_num_threads() if updates * recipe.batch_size >= _WORTH_THREADS else 1
    device = _best_device() if recipe.device == "auto" else recipe.device
    if obstacle := _obstacle(device):
        raise RecipeError(f"`device` is {device}, {obstacle}. Use --device cpu.")
    kernel = "fast" if recipe.kernel == "auto" else recipe.kernel
    precision = recipe.precision
    if precision == "auto":
        precision = "bf16" if kernel == "fast" and has_bf16(device) else "fp32"
    compiled = recipe.compiled
    if compiled is None:
        is_worth_it = device != "cpu" or neuron_updates >= _WORTH_COMPILING
        compiled = kernel == "fast" and not recipe.ann and is_worth_it
        if compiled and device == "cpu" and not maps.are_available():
            compiled = False
            log.info(f"Training would be about twice as fast with the C kernels. {GET_COMPILER}")
    return Recipe.load(
        recipe,
        device=device,
        kernel=kernel,
        precision=precision,
        compiled=compiled,
        threads=recipe.threads or threads,
    )


def adapted(recipe: Recipe, started_on: str, stated: Collection[str], graph: Graph) -> Recipe:
    """Adapt a stored recipe to this machine, which may differ from the one that started the run.

    Settings that were chosen for other hardware are chosen again, unless the user `stated` them.
    """
    device = recipe.device
    if started_on != "cpu" and _obstacle(device):
        device = "cpu"
    is_stale = dict.fromkeys(_LEFT_OPEN, (device == "cpu") != (started_on == "cpu"))
    if not _obstacle(device):
        is_stale["precision"] |= recipe.precision == "bf16" and not has_bf16(device)
    is_stale["threads"] |= (recipe.threads or 1) > (os.cpu_count() or 1)
    reopened = {key: _LEFT_OPEN[key] for key in _LEFT_OPEN if is_stale[key] and key not in stated}
    if not reopened and device == recipe.device and not _obstacle(device):
        return recipe
    # A run that moves to another machine gets the C kernels, however few samples are left.
    moved = recipe.model_copy(update={"device": device, **reopened})
    return choose(moved, graph, math.inf)


def announce_device(recipe: Resolved, started_on: str) -> None:
    if obstacle := _obstacle(started_on):
        log.warning(f"This run was started on {started_on}, {obstacle}.")
    if recipe.device == "cpu":
        kernels = " and the C kernels" if recipe.compiled and maps.are_available() else ""
        place = f"the CPU with {recipe.threads} thread{'s' * (recipe.threads > 1)}{kernels}"
    else:
        place = f"{recipe.device} ({torch.cuda.get_device_name(recipe.device)})"
    log.info(f"Training on {place}, in {recipe.precision}.")


@contextmanager
def thread_count(threads: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def gpu_count() -> int:
    """Count the GPUs that torch can train on, up to the first one that it can't."""
    return len(list(takewhile(lambda device: not _obstacle(device), _gpus())))


def has_kernels(capability: tuple[int, int], built_for: list[str]) -> bool:
    """Whether a torch that was built for targets such as "sm_86" runs on a GPU.

    Machine code runs on later GPUs of the same generation, and PTX ("compute_90") on all later
    ones. Code marked "a" is for one GPU alone. ROCm's targets have other names, and are trusted.
    """
    runs = []
    for target in built_for:
        if found := re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", target):
            built = int(found[2]), int(found[3])
            is_portable = found[1] == "compute" and not found[4]
            is_later = capability > built and (is_portable or capability[0] == built[0])
            runs.append(capability == built or (is_later and found[4] != "a"))
    return any(runs) or not runs


def keep_freed_memory() -> None:
    """Stop glibc from returning freed buffers to the OS, which costs page faults at each step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)


def _gpus() -> list[str]:
    """List the GPUs. torch's `device_count` alone includes those whose driver is too old."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [f"cuda:{index}" for index in range(count)]


def _best_device() -> str:
    for device in _gpus():
        if not (obstacle := _obstacle(device)):
            return device.removesuffix(":0")
        log.warning(f"Passing over {device}, {obstacle}. Install a build of torch for that GPU.")
    return "cpu"


def _obstacle(device: str) -> str | None:
    """Say why torch can't train on a device, as a clause that follows the device's name."""
    if device == "cpu":
        return None
    if (index := int(device.partition(":")[2] or 0)) >= len(_gpus()):
        return "which torch can't find here"
    # Running a kernel would tell too, but a sweep's parent would then hold memory on every GPU.
    major, minor = torch.cuda.get_device_capability(index)
    if not has_kernels((major, minor), torch.cuda.get_arch_list()):
        return f"for whose compute capability, {major}.{minor}, this torch has no kernels"
    return None


def has_bf16(device: str) -> bool:
    """Whether the device has bf16 in hardware. Emulated bf16 is slower than fp32."""
    if device != "cpu":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
