"""timm's pretrained networks, and the input that their weights were trained on."""

from typing import NamedTuple

import numpy as np
from torch import nn

from staer_datasets.frames import MAX_COUNT
from staer_datasets.progress import log
from staer_export.graph import Shape

from ..recipe import RecipeError, network_names


class TrainedInput(NamedTuple):
    shape: Shape
    mean: list[float]  # in pixel values from 0 to 255, like `std`
    std: list[float]


def from_timm(network: str) -> nn.Module:
    """Load `timm:NAME` from timm's hub or its cache, or `timm:FOLDER` from that folder."""
    import timm

    name, folder = network.removeprefix(network_names.TIMM), network_names.file_of(network)
    if folder.is_dir():
        name = f"local-dir:{folder}"
        remedy = "The folder must hold timm's config.json and model.safetensors."
    elif name in timm.list_pretrained() or name in timm.list_models(pretrained=False):
        log.info(f"Loading the weights of {name}, from the Hugging Face hub or its cache.")
        remedy = (
            "The first use downloads them, and needs a network connection. Without one, copy the "
            "model's config.json and model.safetensors into a folder, and give timm:FOLDER."
        )
    else:
        raise RecipeError(
            f"`network` can't be {network!r}: that is no folder, and timm has no such model. "
            "Give a name from `timm.list_pretrained()`, as in timm:resnet18.a1_in1k."
        )
    try:
        return timm.create_model(name, pretrained=True)
    except Exception as error:  # the hub's client, its HTTP library and timm each have their own
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise RecipeError(f"{network}: its weights can't be loaded ({cause}). {remedy}") from error


def trained_input(module: nn.Module) -> TrainedInput | None:
    """Return what an ANN of timm's says about its input, and None for any other module."""
    stated, layers = getattr(module, "pretrained_cfg", None), list(module.modules())
    if not isinstance(stated, dict) or not {"input_size", "mean", "std"} <= set(stated):
        return None
    if any(type(each).__module__.startswith("norse.") for each in layers):
        return None
    channels, height, width = stated["input_size"]
    mean, std = (MAX_COUNT * np.array(stated[key]) for key in ("mean", "std"))
    first = next((each.in_channels for each in layers if isinstance(each, nn.Conv2d)), channels)
    if first != channels:  # timm has adapted the weights, as for grey images
        mean, std = mean.mean(keepdims=True), std.mean(keepdims=True)
    return TrainedInput((first, height, width), mean.round(4).tolist(), std.round(4).tolist())
