"""Which neurons each format can hold. Every layer's is checked: they need not be alike."""

from collections.abc import Collection, Iterable

from .errors import ExportError
from .graph import Layer, Lif, Neuron, Relu

_HARD_RESET_ONLY = {"netx", "nir"}


def check_layers(layers: Iterable[Layer], formats: Collection[str]) -> None:
    for layer in layers:
        check_neuron(layer.neuron, formats, f"Layer {layer.name}")


def check_neuron(neuron: Neuron, formats: Collection[str], owner: str = "This network") -> None:
    if not set(formats) - {"onnx"}:
        return
    if isinstance(neuron, Relu):
        raise ExportError(
            f"{owner} has no spikes, and an ANN exports to ONNX alone. "
            "Train without `ann` for integer, Lava, netx or NIR."
        )
    if neuron.reset == "hard":
        return
    if refusing := sorted(_HARD_RESET_ONLY & set(formats)):
        raise ExportError(
            f"{owner} has a soft reset, and {refusing[0]} has only a hard one. "
            "Export it to lava or onnx, or train with --reset hard."
        )
    if isinstance(neuron, Lif) and neuron.decay != 0.5:
        raise ExportError(
            f"{owner} has a soft reset with a decay of {neuron.decay}, and Lava has one only for a "
            "decay of 0.5. Train with --reset hard, or with decay = 0.5."
        )
