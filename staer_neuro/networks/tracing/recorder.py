"""Run a copy of a module for a few steps, and record its torch calls and cells on a tape."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from copy import deepcopy
from dataclasses import replace
from functools import partial
from threading import RLock, get_ident
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from staer_export.graph import INPUT, Shape

from ...recipe import RecipeError
from . import cells, layers, tensors
from .cells import STEP_FUNCTIONS, SequentialState, is_state
from .tape import (
    BATCH,
    ONE_STEP,
    STEPS,
    Refused,
    Signal,
    Tape,
    Unsupported,
    failure,
    titled,
    unknown,
)

# A probe is called in place of a cell's step function, with `(neurons, step, input, state, ...)`.
Probe = Callable[..., tuple[Tensor, Any]]
# Functions that take a tensor's values out of torch, where tracing can't follow them.
_INTO_PYTHON = {"bool", "item", "tolist", "numpy", "array", "int", "float", "index", "equal"}
_ONE_AT_A_TIME = RLock()  # `intercepted` changes functions for the whole process


class InputLayout(NamedTuple):
    """The shape in which a module expects its input."""

    axes: tuple[int, ...]  # the shape of one sample at one step
    shape: Shape  # the same shape as a graph has it, (C, H, W)
    all_steps: bool  # whether all steps are passed at once, as `[T, B, ...]`

    def __str__(self) -> str:
        return f"[{'steps, ' * self.all_steps}batch, {', '.join(map(str, self.axes))}]"


class Run(NamedTuple):
    tape: Tape
    output: str
    values: Tensor  # the output's values, `[T or 1, B, C, H, W]`, ending at the last step


class Untraceable(RecipeError):
    """Tracing failed in one input layout, after following `followed` calls.

    The layout in which tracing got furthest is most likely the one that the user meant.
    """

    def __init__(self, message: str, followed: int) -> None:
        super().__init__(message)
        self.followed = followed


def run(
    original: nn.Module, layout: InputLayout, frames: Tensor, probe: Probe | None = None
) -> Run:
    """Trace a copy of the module on `frames`, `[STEPS, BATCH, C, H, W]`."""
    module = _copied(original)
    tape = Tape(module, layout.shape)
    frames = frames.reshape(STEPS, BATCH, *layout.axes).clone()
    inputs = [frames] if layout.all_steps else [frame.clone() for frame in frames]
    for step, each in enumerate(inputs):
        tape.tags[each] = Signal(INPUT, None if layout.all_steps else step)
    try:
        with (
            seeded(0),
            torch.no_grad(),
            redirect_stdout(sys.stderr),
            Recorder(module, tape, probe) as recorder,
            intercepted(STEP_FUNCTIONS, recorder.cell),
        ):
            outputs = list(_outputs(module, inputs))
        return _finished(tape, outputs)
    except RecipeError as error:
        raise Untraceable(str(error), tape.followed) from None
    except Exception as error:
        line, cause = failure(error)
        who = titled(tape.module, tape.paths[tape.module])
        message = (
            f"{f'{line}: ' if line else ''}{who} fails when the network is given {layout}: "
            f"{cause}. Make it fit that input, at any size of batch and count of steps."
        )
        raise Untraceable(message, tape.followed) from error


def _outputs(module: nn.Module, inputs: list[Tensor]) -> Iterator[Any]:
    """Yield each call's output. The rest of a returned tuple is state, passed to the next call."""
    _, *others = inspect.signature(module.forward).parameters.values()
    others = [p for p in others if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    state = {p.name: None for p in others if p.default is p.empty}
    for x in inputs:
        out = module(x, **state)
        if isinstance(out, tuple):
            state |= zip((p.name for p in others), out[1:], strict=False)
        while isinstance(out, tuple | list) and out:  # a list holds layers or steps
            out = out[0] if isinstance(out, tuple) else out[-1]
        yield out


def _finished(tape: Tape, outputs: list[Any]) -> Run:
    who = titled(tape.module, "")
    tags = [tape.tags.get(out) if isinstance(out, Tensor) else None for out in outputs]
    for index, tag in enumerate(tags):
        if isinstance(tag, Refused):
            if tag.logits is None:
                raise RecipeError(tag.message)
            tags[index], tape.only_in_anns[tag.logits.name] = tag.logits, tag.message
    signals = [tag for tag in tags if isinstance(tag, Signal)]
    if len(signals) < len(tags) or (name := signals[0].name) == INPUT:
        raise RecipeError(f"{who} returns no tensor that its layers made of the input. {ONE_STEP}")
    forms: list[list[int | None]] = [[*range(STEPS)], [None], [STEPS - 1]]
    if signals not in [[Signal(name, step) for step in steps] for steps in forms]:
        raise RecipeError(f"{who} doesn't return the same layer's output at every step. {ONE_STEP}")
    return Run(tape, name, torch.stack(outputs).reshape(-1, BATCH, *tape.shape_of(name)))


class _Detaching(TorchFunctionMode):
    """Lets deepcopy copy tensors with a history, and converts those that `Module.to` misses."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is not Tensor.__deepcopy__:
            return func(*args, **kwargs or {})
        dtype = torch.float32 if args[0].is_floating_point() else None
        return args[0].detach().to("cpu", dtype, copy=True)


def _copied(original: nn.Module) -> nn.Module:
    """Copy the module to the CPU, in float32 and eval mode, with its cells at rest."""
    try:
        with _Detaching():
            module = deepcopy(original).to("cpu", torch.float32).eval()
    except Exception as error:
        raise RecipeError(
            f"{titled(original, '')} can't be copied: {failure(error)[1]}. "
            "Keep only layers, tensors and plain values on it."
        ) from error
    first: dict[int, Tensor] = {}  # keeps shared parameters shared in the copy
    for old, new in zip(original.parameters(), module.parameters(), strict=True):
        if not nn.parameter.is_lazy(old) and old.is_contiguous():
            new.data = first.setdefault(old.data_ptr(), new.data).view(new.shape)
    for path, each in module.named_modules():
        if isinstance(each, torch.jit.ScriptModule):
            raise RecipeError(f"{titled(each, path)} is TorchScript. Give the plain module.")
        for name, value in vars(each).items():
            if any(map(is_state, tree_leaves(value, is_state))):
                vars(each)[name] = tree_map_only(is_state, lambda _: None, value, is_state)
    return _with_state(module)


def _with_state(module: Any) -> nn.Module:
    """An nn.Sequential can't pass on its cells' states, so turn it into a SequentialState."""
    if type(module) in (nn.Sequential, SequentialState):
        layers = {name: _with_state(layer) for name, layer in module._modules.items()}
        stateful = SequentialState(*layers.values()).stateful_layers
        if any(stateful):
            module.__class__, module._modules = SequentialState, layers
            module.stateful_layers, module.return_hidden = stateful, False
    return module


class Recorder(TorchFunctionMode):
    """Records torch calls on a tape. It leaves hooks on the module, so give it a copy."""

    def __init__(self, module: nn.Module, tape: Tape, probe: Probe | None = None) -> None:
        super().__init__()
        self.tape, self._probe = tape, probe
        self._in_cell = False
        self._states: dict[str, Any] = {}
        for each in module.modules():
            each.register_forward_pre_hook(lambda m, _: tape.stack.append(m), prepend=True)
            each.register_forward_hook(self._leave)

    def _leave(self, *_: object) -> None:
        self.tape.stack.pop()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        tape, kwargs = self.tape, kwargs or {}
        if self._in_cell or not (traced := self._traced(args, kwargs)):
            return func(*args, **kwargs)
        # A property's getter is named for the property, and `add_` and `__add__` for `add`.
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        # Dropout is skipped, as in eval mode, even where the user's code left it switched on.
        drops = "dropout" in name and name in layers.RULES
        if name in ("softmax", "log_softmax") and isinstance(tape.tags[traced[0]], Signal):
            result = traced[0].clone()
            tape.tags[result] = replace(tape.refused(unknown(name)), logits=tape.tags[traced[0]])
            return result
        result = traced[0] if drops else func(*args, **kwargs)
        outputs = [args[0]] if name == "setitem" else _tensors(result)
        if not outputs:
            if name in _INTO_PYTHON:
                cause = "takes a tensor's values into Python, as an `if` on them does"
                remedy = "Leave that out: a graph computes the same for every input."
                raise RecipeError(tape.refused(Unsupported(cause, remedy)).message)
            return result
        if drops and not kwargs.get("inplace"):
            outputs = [result := result.clone()]

        rule: Callable[[], Any]
        if name in layers.RULES:
            rule = partial(layers.RULES[name], tape, *args, **kwargs)
        elif name in tensors.RULES:
            rule = partial(tensors.RULES[name], tape, result, *args, **kwargs)
        else:
            rule = partial(_raise, unknown(name))
        tags = self._follow(rule, traced)
        for index, output in enumerate(outputs if tags else ()):
            tape.tags[output] = tags[index] if isinstance(tags, list) else tags
        return result

    def cell(self, step: cells.Step, x: Tensor, state: Any, *rest: Any) -> tuple[Tensor, Any]:
        """Run and record a call to one of Norse's step functions."""
        tape, self._in_cell = self.tape, True
        out, after = step(x, state, *rest)

        def rule() -> Signal:
            nonlocal out, after
            neurons, signal = cells.record(tape, out, x, *rest)
            if neurons.step and not _same(state, self._states.get(neurons.name, ())):
                raise Unsupported("is not given the state that it returned a step before", ONE_STEP)
            if self._probe:
                out, after = self._probe(neurons, step, x, state, *rest)
            self._states[neurons.name] = after
            return signal

        if x in tape.tags:
            tag = self._follow(rule, [x])
            inner = Unsupported(
                "has its state read, and only its output is a node",
                "Use its output, or an LICell for a potential.",
            )
            for part in after:
                tape.tags[part] = tape.refused(inner)
            tape.tags[out] = tag
        self._in_cell = False
        return out, after

    def _traced(self, *arguments: object) -> list[Tensor]:
        return [each for each in _tensors(arguments) if each in self.tape.tags]

    def _follow(self, rule: Callable[[], Any], inputs: list[Tensor]) -> Any:
        for each in inputs:
            if isinstance(tag := self.tape.tags[each], Refused):
                return replace(tag, logits=None)
        try:
            tags = rule()
        except Unsupported as unsupported:
            return self.tape.refused(unsupported)
        # An invalid node, or an argument that no rule takes.
        except (ValueError, TypeError) as error:
            return self.tape.refused(Unsupported(f"makes no node: {error}", "Change its settings."))
        self.tape.followed += 1
        return tags


def _tensors(tree: object) -> list[Tensor]:
    return [each for each in tree_leaves(tree) if isinstance(each, Tensor)]


def _same(state: Any, other: Any) -> bool:
    # Norse's first potential is a scalar, which torch 2.11 fails to broadcast with `equal_nan`.
    return len(state) == len(other) and all(
        given.shape == returned.shape and torch.allclose(given, returned, equal_nan=True)
        for given, returned in zip(state, other, strict=True)
    )


def _raise(unsupported: Unsupported) -> Signal:
    raise unsupported


@contextmanager
def intercepted(functions: Iterable[Any], handler: Callable[..., Any]) -> Iterator[None]:
    """Make `f(...)` call `handler(f, ...)` on this thread, with all arguments positional.

    Each function's code is swapped, since patching its module would miss `from module import f`.
    """
    thread = get_ident()

    def take(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if get_ident() != thread:
            return original(*args, **kwargs)
        call = inspect.signature(original).bind(*args, **kwargs)
        call.apply_defaults()
        return handler(original, *call.args)

    with _ONE_AT_A_TIME, ExitStack() as restore:
        for function in functions:
            original = FunctionType(
                function.__code__, function.__globals__, argdefs=function.__defaults__
            )
            swapped = {
                "__kwdefaults__": {"_take": partial(take, original)},
                "__code__": _stand_in.__code__,
            }
            for name, value in swapped.items():
                restore.callback(setattr, function, name, getattr(function, name))
                setattr(function, name, value)
        yield


def _stand_in(*args: Any, _take: Callable[..., Any], **kwargs: Any) -> Any:
    return _take(*args, **kwargs)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator, and restore its state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
