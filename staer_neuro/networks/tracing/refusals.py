"""What a graph can't hold, and the nearest thing that it can."""

import re

from torch import nn

CELLS = "LIFCell, LIFBoxCell, IAFCell, LIFRecurrentCell, LICell or LIBoxCell"
ONE_STEP = (
    "Write one step: `def forward(self, x, state=None)`, which gives each cell the state that it "
    "returned a step before, and ends in `return out, state`."
)
_HEAD = "Leave it out: return the last neurons' output at every step, and our head decodes that."

# By a pattern for the class's full name. These are refused whole, whichever call gave them away.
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
# By a pattern for the function's name.
_FUNCTIONS = {
    r"softmax|argmax|^max$": _HEAD,
    r"elu|sigmoid|tanh|silu|mish|softplus|hardswish|clamp|clip|threshold": (
        "Put spiking neurons in its place, such as Norse's LIFCell."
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
_ANY = f"Build it of Conv2d, Linear, BatchNorm, pooling, sums and Norse's {CELLS}."


class Lacking(Exception):
    """The rest of a sentence that starts with a module's name, and a sentence of advice."""

    def __init__(self, cause: str, remedy: str) -> None:
        self.cause, self.remedy = cause, remedy


def unknown(function: str) -> Lacking:
    remedy = _first(_FUNCTIONS, function.lower()) or _ANY
    return Lacking(f"calls `{function}`, for which there is no node", remedy)


def refusal(lacking: Lacking, module: nn.Module, path: str, line: str | None) -> str:
    cause, remedy = lacking.cause, lacking.remedy
    names = " ".join(f"{kind.__module__}.{kind.__name__}" for kind in type(module).__mro__)
    if whole := _first(_MODULES, names):
        cause, remedy = "is a module for which there is no node", whole
    return f"{f'{line}: ' if line else ''}{titled(module, path)} {cause}. {remedy}"


def foreign_refusal(network: object) -> str | None:
    """For a network with another library's own modules. Its subclasses of torch's don't count."""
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
