"""Triton for the tests, a simulated GPU, and a count of the copies between host and device."""

import os
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
SIMULATED = torch.device("meta")  # the one other device that every build of torch can name
# On a GPU, these wait for a size or a value without any copy that torch's dispatcher would show.
_WAITING = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def triton_device():
    """Where Triton's kernels run here: on a GPU, or else on the CPU, in Triton's interpreter."""
    if not (find_spec("triton") and (IS_INTERPRETED or torch.cuda.is_available())):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Triton can't run here")
    return torch.device("cpu" if IS_INTERPRETED else "cuda")


class Remote(torch.Tensor):
    """A tensor on the simulated device. Only torch's operators can reach its values."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = False  # or `load_state_dict` would take it for a tensor without values

    @staticmethod
    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=SIMULATED)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _simulate(func, args, kwargs or {})


def _held(values):
    return tree_map_only(Remote, lambda tensor: tensor.held, values)


def _simulate(func, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    assert not any(each.is_meta for each in tensors), f"{func} got values that were not simulated"
    is_remote = any(isinstance(each, Remote) for each in tensors)
    if is_remote and func not in (aten.copy_.default, aten.index.Tensor, aten.index_put_.default):
        assert not any(each.is_cpu and each.ndim for each in tensors), f"{func} mixes devices"
    place = kwargs.get("device") or (SIMULATED if is_remote else None)
    if not is_remote and place != SIMULATED:
        return func(*args, **kwargs)
    on_host = _held(kwargs) | ({"device": torch.device("cpu")} if "device" in kwargs else {})
    result = func(*_held(args), **on_host)
    if place != SIMULATED or result is None:
        return result
    return return_and_correct_aliasing(
        func, args, kwargs, tree_map_only(torch.Tensor, Remote, result)
    )


class _Simulation(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _simulate(func, args, kwargs or {})


@contextmanager
def simulated_gpu():
    """Give the device real values. torch's CPU operators and Triton's interpreter compute them."""
    from triton.runtime.interpreter import GridExecutor

    launch, make = GridExecutor.__call__, torch.tensor

    def launch_on_held(self, *args, **kwargs):
        assert all(isinstance(each, Remote) for each in args if isinstance(each, torch.Tensor))
        with torch.utils._python_dispatch._disable_current_modes():
            return launch(self, *_held(args), **kwargs)

    def make_and_copy(*args, device=None, **kwargs):  # torch would drop the values
        return make(*args, **kwargs).to(device)

    with ExitStack() as stack:
        stack.enter_context(patch.object(GridExecutor, "__call__", launch_on_held))
        stack.enter_context(patch("torch.tensor", make_and_copy))
        for name in ("adam", "sgd"):  # their lists of devices lack this one
            stack.enter_context(patch(f"torch.optim.{name}._device_dtype_check_for_fused"))
        stack.enter_context(_Simulation())
        yield SIMULATED


class Traffic(TorchDispatchMode):
    """Lists the operators that copy between host and device, and those of them that wait."""

    def __init__(self):
        super().__init__()
        self.copies, self.waits = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs := kwargs or {}))
        given, made = (
            [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]
            for values in ((args, kwargs), result)
        )
        if all(each.is_cpu for each in given + made):
            return result
        if func in (aten._to_copy.default, aten.copy_.default):
            crosses = any(each.is_cpu for each in given + made)
            waits = crosses and not (kwargs.get("non_blocking") or args[2:] == (True,))
        else:  # a 0-dimensional tensor on the host is passed like a number
            waits = bool(_WAITING.intersection(func.tags))
            crosses = waits = waits or any(each.is_cpu and each.ndim for each in given)
        self.copies += [str(func)] * crosses
        self.waits += [str(func)] * waits
        return result
