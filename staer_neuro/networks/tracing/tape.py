"""The tape that tracing records nodes on, and the messages for what a graph can't express."""

import re
import sys
import sysconfig
import traceback
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count, takewhile
from pathlib import Path
from types import FrameType

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from staer_export.graph import Constant, Flatten, Node, Shape, constant
from staer_export.graph.builder import GraphBuilder

# The time steps and batch size of a traced run. They are primes, so that their axes can be
# recognised in a shape.
STEPS, BATCH = 7, 3

CELLS = "LIFCell, LIFBoxCell, IAFCell, LIFRecurrentCell, LICell or LIBoxCell"
ONE_STEP = (
    "Write one step: `def forward(self, x, state=None)`, which gives each cell the state that it "
    "returned a step before, and ends in `return out, state`."
)
_HEAD = "Leave it out: return the last neurons' output at every step, and our head decodes that."
_ANY = f"Build it of Conv2d, Linear, BatchNorm, pooling, sums, and ReLU or Norse's {CELLS}."

# Remedies, keyed by a pattern for a class's full name. Such a module is refused as a whole,
# whichever of its calls failed.
_MODULES = {
    r"norse\..*(Encoder|Encode)": (
        "Leave it out: an image is given as a current at every step, and a LIFBoxCell turns "
        "that into spikes."
    ),
    r"norse\..*Decode": _HEAD,
    r"norse\..*RecurrentSequential|torch\.nn\.modules\.rnn\.": "Use Norse's LIFRecurrentCell.",
    r"norse\..*\.(lsnn|lif_\w*(ex|refrac|mc|correlation)|coba_lif|izhikevich)\.": (
        "Use LIFCell or LIFRecurrentCell, which have a current and a potential and no other state."
    ),
}

# Remedies, keyed by a pattern for a function's name.
_FUNCTIONS = {
    r"softmax|argmax|^max$": _HEAD,
    r"elu|sigmoid|tanh|silu|mish|softplus|hardswish|clamp|clip|threshold": (
        "Put spiking neurons in its place, such as Norse's LIFCell. An ANN without any spiking "
        "neurons may have ReLU and ReLU6."
    ),
    r"^(gt|ge|lt|le|heaviside|where|sign)$": f"Make spikes with Norse's {CELLS}.",
    "stack": "Join the branches with `torch.cat` along the channels, or add them.",
    r"_norm$|normalize": "Use BatchNorm2d or BatchNorm1d.",
    r"matmul|mm$|einsum": "Use nn.Linear.",
    r"conv|interpolate|upsample": "Use Conv2d or Conv1d.",
    r"pool": "Use MaxPool2d or AvgPool2d.",
    r"dropout": "Use Dropout or Dropout2d.",
    r"permute|transpose|^m?t$|getitem|split|chunk|narrow": (
        "Keep each value as `[batch, channels, ...]`, whole and in that order."
    ),
}
_OTHER_LIBRARIES = {
    "snntorch": "snnTorch",
    "sinabs": "Sinabs",
    "spikingjelly": "SpikingJelly",
    "rockpool": "Rockpool",
    "spyx": "Spyx",
    "lava": "Lava",
}
_LIBRARIES = (
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2]),
    "<frozen",
)


class Unsupported(Exception):
    """Raised by a rule. `cause` continues a sentence that starts with the module's name."""

    def __init__(self, cause: str, remedy: str) -> None:
        self.cause, self.remedy = cause, remedy


@dataclass(frozen=True)
class Signal:
    """A node's value at one step, `[B, ...]`, or at all of them, `[T, B, ...]` or `[T·B, ...]`."""

    name: str
    step: int | None


@dataclass(frozen=True)
class Refused:
    """Marks the result of an unsupported call. It is an error only if it reaches the output."""

    message: str
    logits: Signal | None = None  # for a softmax, its input: an ANN may end in one


class Tape(GraphBuilder):
    """The nodes recorded so far, and the node that each live tensor belongs to."""

    def __init__(self, module: nn.Module, input_shape: Shape) -> None:
        super().__init__(input_shape)
        # A Signal or a Refused for each tensor that depends on the input.
        self.tags = WeakIdKeyDictionary()
        self.notes: dict[str, str] = {}  # warnings, by node
        self.only_in_anns: dict[str, str] = {}  # by node, its refusal in a spiking network
        self.stack: list[nn.Module] = []  # the modules that are being called
        self.followed = 0  # the number of calls that were traced successfully
        self.paths = {each: path for path, each in module.named_modules()}
        self._caller = sys._getframe(1)  # stack frames outside this one are not part of the network
        self._calls: Counter[tuple] = Counter()
        self._names: dict[tuple, str] = {}
        self._owners: dict[int, tuple[str, Tensor]] = {}

    def record(self, node: Node, step: int | None, *weights: Tensor | None) -> Signal:
        """Add a node, or reuse the node that the same call made at an earlier step.

        `node.name` is only its role in the module being called, where "" means the module itself.
        """
        call = self.module, node.name, node.inputs
        self._calls[call, step] += 1
        if weights and self._calls[call, step] > 1:
            raise Unsupported("runs again on the same input, as in a loop over time", ONE_STEP)
        key = call, self._calls[call, step]
        if key not in self._names:
            node = replace(node, name=self._unused(node.name))
            self._own(node.name, weights)
            self.add(node)
            self._names[key] = node.name
        return Signal(self._names[key], step)

    @property
    def module(self) -> nn.Module:
        return self.stack[-1] if self.stack else next(iter(self.paths))

    def role(self, function: str) -> str:
        """Return "" inside one of torch's own layers, and otherwise the function's name."""
        return "" if type(self.module).__module__.startswith("torch.nn.modules") else function

    def signal(self, x: Tensor) -> Signal:
        if not isinstance(tag := self.tags.get(x), Signal):
            raise Unsupported("takes its weights from the input", "Give it weights of its own.")
        return tag

    def features(self, x: Tensor) -> tuple[int, ...]:
        """Return the shape of one sample of `x` at one step."""
        return features_of(x, self.signal(x).step)

    def read(self, x: Tensor) -> Signal:
        """Return the node for `x`, and record a Flatten if `x` is a flattened view of that node."""
        signal, (channels, *sides) = self.signal(x), self.features(x) or (1,)
        shape = self.shape_of(signal.name)
        if channels == shape[0] and _long(sides) == _long(shape[1:]):
            return signal
        if not _long(sides):
            return self.record(Flatten(self.role("flatten"), signal.name), signal.step)
        raise Unsupported(
            f"reads values of shape {shape} rearranged as {(channels, *sides)}",
            "Keep channels and positions as they are, or flatten them to a vector.",
        )

    def constant(self, values: Tensor | float, like: Tensor, shape: Shape) -> Constant:
        """Broadcast `values` over `like` as torch does, as a constant for a node of `shape`."""
        rows = torch.as_tensor(values).detach().expand(like.shape).reshape(-1, *shape).double()
        if not rows.isfinite().all() or (rows != rows[0]).any():
            raise Unsupported(
                "has a constant that is not finite, or differs by sample or by step",
                "Give it one value, or one for each channel or neuron.",
            )
        return constant(rows[0].numpy(), shape)

    def refused(self, unsupported: Unsupported) -> Refused:
        frames = traceback.walk_stack(sys._getframe())
        inside = takewhile(lambda each: each[0] is not self._caller, frames)
        return Refused(
            refusal(unsupported, self.module, self.paths[self.module], users_line(inside))
        )

    def _unused(self, role: str) -> str:
        path = self.paths[self.module]
        name = ".".join(filter(None, (path, role))) or type(self.module).__name__.lower()
        taken = {*self.types, *self.paths.values()} - ({path} - set(self.types))
        return next(n for i in count(1) if (n := f"{name}_{i}" if i > 1 else name) not in taken)

    def _own(self, name: str, weights: tuple[Tensor | None, ...]) -> None:
        for weight in (each for each in weights if each is not None):
            # The tensor is kept alive, so that no other tensor gets its address.
            owner, _ = self._owners.setdefault(weight.data_ptr(), (name, weight))
            if owner != name:
                raise Unsupported(
                    f"uses the weights that `{owner}` has used, and training would untie them",
                    "Give each use a layer of its own.",
                )


def features_of(x: Tensor, step: int | None) -> tuple[int, ...]:
    for lead in [(STEPS, BATCH), (STEPS * BATCH,)] if step is None else [(BATCH,)]:
        if x.shape[: len(lead)] == lead:
            return tuple(x.shape[len(lead) :])
    raise Unsupported(
        "mixes the samples of a batch, or their steps",
        "Keep the batch as the first axis, as `x.flatten(1)` does.",
    )


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().contiguous().numpy()


def unknown(function: str) -> Unsupported:
    remedy = _first(_FUNCTIONS, function.lower()) or _ANY
    return Unsupported(f"calls `{function}`, for which there is no node", remedy)


def refusal(unsupported: Unsupported, module: nn.Module, path: str, line: str | None) -> str:
    cause, remedy = unsupported.cause, unsupported.remedy
    names = " ".join(f"{kind.__module__}.{kind.__name__}" for kind in type(module).__mro__)
    if whole := _first(_MODULES, names):
        cause, remedy = "is a module for which there is no node", whole
    return f"{f'{line}: ' if line else ''}{titled(module, path)} {cause}. {remedy}"


def foreign_refusal(network: object) -> str | None:
    """Refuse a network with another library's modules, unless those subclass torch's layers."""
    for path, module in (
        network.named_modules() if isinstance(network, nn.Module) else [("", network)]
    ):
        homes = [kind.__module__ for kind in type(module).__mro__]
        library = next(filter(None, (_OTHER_LIBRARIES.get(h.split(".")[0]) for h in homes)), None)
        is_torchs = any(re.match(r"torch\.nn\.modules\.(?!module|container)", h) for h in homes)
        if library and not is_torchs:
            return (
                f"{titled(module, path)} is {library}'s, and only Norse's cells are traced. Use "
                "Norse's LIFBoxCell, LIFCell or IAFCell, or export the network to NIR and give "
                "that file as `--network MODEL.nir`."
            )
    return None


def titled(module: object, path: str) -> str:
    kind = type(module).__name__
    return f"Layer `{path}` ({kind})" if path else f"The network ({kind})"


def _first(table: dict[str, str], name: str) -> str | None:
    return next((text for pattern, text in table.items() if re.search(pattern, name)), None)


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """Return `FILE:LINE` of the first frame that is outside all libraries."""
    places = (f"{frame.f_code.co_filename}:{line}" for frame, line in frames)
    return next((place for place in places if not place.startswith(_LIBRARIES)), None)


def failure(error: BaseException) -> tuple[str | None, str]:
    """Return where in the user's code an error was raised, and its message as one line."""
    kind = type(error).__name__
    if isinstance(error, SyntaxError) and error.lineno:
        return f"{error.filename}:{error.lineno}", f"{kind}: {error.msg}"
    place = users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
    text = str(error).strip().partition("\n")[0].rstrip(".")
    return place, f"{kind}: {text}" if text else kind


def _long(sides: list[int] | tuple[int, ...]) -> list[int]:
    return [side for side in sides if side > 1]
