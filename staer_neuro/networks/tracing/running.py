"""Running a copy of a module for some steps, in whichever form it was written."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from staer_export.graph import INPUT, Shape

from ...recipe.errors import RecipeError
from .cells import STEP_FUNCTIONS, SequentialState, is_state
from .diverting import diverted
from .loading import failure, seeded
from .recorder import Probe, Recorder
from .refusals import ONE_STEP, titled
from .tape import BATCH, STEPS, Refused, Signal, Tape


class Form(NamedTuple):
    """How a module takes its input."""

    axes: tuple[int, ...]  # of a sample at one step
    shape: Shape  # the same, as a graph has it
    all_steps: bool  # at once, `[T, B, ...]`

    def __str__(self) -> str:
        return f"[{'steps, ' * self.all_steps}batch, {', '.join(map(str, self.axes))}]"


class Run(NamedTuple):
    tape: Tape
    output: str
    values: Tensor  # the output's, `[T or 1, B, C, H, W]`, up to the last step


class Untraceable(RecipeError):
    """In this form. The form in which it got furthest is most likely the one that was meant."""

    def __init__(self, message: str, followed: int) -> None:
        super().__init__(message)
        self.followed = followed


def run(original: nn.Module, form: Form, frames: Tensor, probe: Probe | None = None) -> Run:
    """`frames` are `[STEPS, BATCH, C, H, W]`."""
    module = _copied(original)
    tape = Tape(module, form.shape)
    frames = frames.reshape(STEPS, BATCH, *form.axes).clone()
    inputs = [frames] if form.all_steps else [frame.clone() for frame in frames]
    for step, each in enumerate(inputs):
        tape.tags[each] = Signal(INPUT, None if form.all_steps else step)
    try:
        with (
            seeded(0),
            torch.no_grad(),
            redirect_stdout(sys.stderr),
            Recorder(module, tape, probe) as recorder,
            diverted(STEP_FUNCTIONS, recorder.cell),
        ):
            outputs = list(_outputs(module, inputs))
        return _finished(tape, outputs)
    except RecipeError as error:
        raise Untraceable(str(error), tape.followed) from None
    except Exception as error:
        line, cause = failure(error)
        who = titled(tape.module, tape.paths[tape.module])
        message = (
            f"{f'{line}: ' if line else ''}{who} fails when the network is given {form}: {cause}. "
            "Make it fit that input, at any size of batch and count of steps."
        )
        raise Untraceable(message, tape.followed) from error


def _outputs(module: nn.Module, inputs: list[Tensor]) -> Iterator[Any]:
    """What follows the output in a returned tuple is the state, and goes back in."""
    _, *others = inspect.signature(module.forward).parameters.values()
    others = [p for p in others if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    state = {p.name: None for p in others if p.default is p.empty}
    for x in inputs:
        out = module(x, **state)
        if isinstance(out, tuple):
            state |= zip((p.name for p in others), out[1:], strict=False)
        while isinstance(out, tuple | list) and out:  # a list is of layers, or of steps
            out = out[0] if isinstance(out, tuple) else out[-1]
        yield out


def _finished(tape: Tape, outputs: list[Any]) -> Run:
    who = titled(tape.module, "")
    tags = [tape.tags.get(out) if isinstance(out, Tensor) else None for out in outputs]
    if refused := next((tag for tag in tags if isinstance(tag, Refused)), None):
        raise RecipeError(refused.message)
    signals = [tag for tag in tags if isinstance(tag, Signal)]
    if len(signals) < len(tags) or (name := signals[0].name) == INPUT:
        raise RecipeError(f"{who} returns no tensor that its layers made of the input. {ONE_STEP}")
    forms: list[list[int | None]] = [[*range(STEPS)], [None], [STEPS - 1]]
    if signals not in [[Signal(name, step) for step in steps] for steps in forms]:
        raise RecipeError(f"{who} doesn't return the same layer's output at every step. {ONE_STEP}")
    return Run(tape, name, torch.stack(outputs).reshape(-1, BATCH, *tape.shape_of(name)))


class _Detaching(TorchFunctionMode):
    """deepcopy refuses a tensor with a history, and `Module.to` misses a cell's constants."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is not Tensor.__deepcopy__:
            return func(*args, **kwargs or {})
        dtype = torch.float32 if args[0].is_floating_point() else None
        return args[0].detach().to("cpu", dtype, copy=True)


def _copied(original: nn.Module) -> nn.Module:
    """On the CPU, in float32, in eval mode and at rest."""
    try:
        with _Detaching():
            module = deepcopy(original).to("cpu", torch.float32).eval()
    except Exception as error:
        raise RecipeError(
            f"{titled(original, '')} can't be copied: {failure(error)[1]}. "
            "Keep only layers, tensors and plain values on it."
        ) from error
    first: dict[int, Tensor] = {}  # parameters that share their memory still do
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
    """An nn.Sequential can't hand on its cells' states, so it is run as a SequentialState."""
    if type(module) in (nn.Sequential, SequentialState):
        layers = {name: _with_state(layer) for name, layer in module._modules.items()}
        stateful = SequentialState(*layers.values()).stateful_layers
        if any(stateful):
            module.__class__, module._modules = SequentialState, layers
            module.stateful_layers, module.return_hidden = stateful, False
    return module
