"""From a user's trained ANN to a spiking network: its data, its scaling, and its neurons."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from staer_datasets import Dataset, Split, load_dataset
from staer_datasets.frames import MAX_COUNT
from staer_datasets.load import Source, load_for_network
from staer_datasets.network_input import NetworkInput
from staer_datasets.preprocessing import ImageInput
from staer_datasets.progress import log
from staer_datasets.sources.listing import printable
from staer_export import CheckFailed, ExportError
from staer_export.bundle.manifest import Conversion
from staer_export.graph import Graph, Lif, LinearHead
from staer_export.passes.adapters import with_preprocessing
from staer_export.passes.ann import multiply_adds, simplified, split_classifier
from staer_export.readers.onnx import OnnxFile, open_onnx, read_onnx
from staer_hardware.calibration import spaced_indices
from staer_hardware.calibration.accuracy import AccuracyLoss
from staer_hardware.evaluate import mean_logits, percent

from .errors import warn_of_assumptions
from .networks.build import latents_of, on_norse
from .networks.conversion import calibration_count, convert
from .networks.origin import Origin
from .networks.pretrained import TrainedInput
from .networks.runtime import full_fp32, trained_runtime
from .nir_conventions import is_near_chance
from .recipe import NetworkSettings, Recipe, RecipeError
from .recipe.defaults import channel_statistics, check_scaling

# By default, a neuron can send this many spikes in a step. A 2×2 pool of them fits a byte.
_SPIKES = 63
_MAX_STEPS = 32  # by default
_IMAGENET_CLASSES = 1000
_CLEAR_GAIN = 0.8  # another scaling must cut the usual one's loss to this share
_TO_SCORE = 1000, 1 << 29  # the most samples, and the most neuron updates in all
_LARGE_ERROR = 0.5  # of the last layer


class Scaling(NamedTuple):
    """The ANN's input is `(x − mean) / std`, for pixel values from 0 to 255."""

    mean: list[float]
    std: list[float]


_PLAIN = Scaling([0.0], [255.0])
_IMAGENET = Scaling([123.675, 116.28, 103.53], [58.395, 57.12, 57.375])


@dataclass(frozen=True)
class Ann:
    name: str  # for messages
    graph: Graph  # as the user's model has it, without any scaling of the input
    dataset: Dataset
    own_scaling: Scaling | None = None  # if the weights say how they were trained

    def __post_init__(self) -> None:
        if not isinstance(self.dataset.preprocessing, ImageInput):
            raise RecipeError(
                f"{self.name}: is a ReLU network, which is converted only for images, and "
                f"{self.dataset.name} holds none. Give images, or a spiking network."
            )
        if self.graph.spiking:
            raise RecipeError(f"{self.name}: has no ReLU to convert. Give a trained ReLU network.")

    @property
    def outputs(self) -> int:
        """The number of classes. A single output is the logit of the second of two."""
        return max(2, self.graph.shapes[self.graph.output][0])

    def scaled(self, scaling: Scaling) -> tuple[Graph, np.ndarray]:
        """Return the ANN for raw samples, with its classifier as the head, and the head's bias."""
        shape = self.dataset.preprocessing.sample_shape[1:]
        graph, bias = split_classifier(simplified(with_preprocessing(self.graph, shape, *scaling)))
        if len(bias) > 1:
            return graph, bias
        halves = np.array([-0.5, 0.5], np.float32)  # their softmax is the output's sigmoid
        return replace(graph, head=LinearHead(halves[:, None] * graph.head.weight)), halves * bias

    def logits(self, scaling: Scaling, samples: np.ndarray) -> np.ndarray:
        graph, bias = self.scaled(scaling)
        with full_fp32():
            return graph.head.logits(latents_of(on_norse(graph), samples)[:, 0]) + bias


def data_for_weights(data: Source, asked: Recipe, trained: TrainedInput) -> Dataset:
    """Load images at the size that the weights were trained on, unless they are far smaller."""
    dataset = load_for_network(data, asked, NetworkInput(trained.shape, 1e-3, any_size=True))
    if not asked.image_size and dataset.preprocessing.sample_shape[1:] != trained.shape:
        size = f"{trained.shape[2]}x{trained.shape[1]}"
        log.info(
            f"The images are too small to enlarge to the weights' own size. "
            f"--set image_size={size} does so, and takes longer."
        )
    return dataset


def ann_in_file(path: Path, data: Source, asked: Recipe, loaded: Dataset | None = None) -> Ann:
    file = open_onnx(path, printable(path))
    if shape := file.input_shape:
        graph, output = read_onnx(file, shape)  # a refusal shouldn't wait for the data
        dataset = loaded or load_for_network(data, asked, NetworkInput(shape, 1e-3))
    else:
        dataset = loaded or load_dataset(data, Recipe.load(asked, channels=file.axes[1]))
        how = dataset.preprocessing
        graph, output = read_onnx(file, how.sample_shape[1:])
        if not asked.image_size:
            warn_of_assumptions(
                f"{file.name} was trained on images of {how.width}×{how.height}, since it states "
                "no size. Give the true one as --set image_size=WxH."
            )
    _check_reading(file, graph, output)
    return Ann(file.name, graph, dataset)


def _check_reading(file: OnnxFile, graph: Graph, output: str) -> None:
    """Compare the graph with ONNX Runtime's own run of the file, on a random input."""
    import onnxruntime

    file.model.graph.output[0].name = output  # a softmax at the end was left out
    sample = np.random.default_rng(0).standard_normal(graph.input_shape, np.float32)
    quiet = onnxruntime.SessionOptions()
    quiet.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(file.model.SerializeToString(), quiet)
        theirs = session.run(None, {file.input: file.batch_of(sample)})[0]
    except Exception as error:  # its errors share no other base class
        raise ExportError(f"{file.name}: ONNX Runtime can't run it: {error}") from None
    with torch.no_grad(), full_fp32():
        *_, (_, last) = on_norse(graph).responses(torch.from_numpy(sample)[None, None], 1)
    ours = last.numpy().ravel()
    theirs = theirs.ravel()[: len(ours)]
    if ours.shape != theirs.shape or not abs(ours - theirs).max() <= 1e-3 * abs(theirs).max():
        raise ExportError(
            f"{file.name}: gives other values in ONNX Runtime than the graph that was read from "
            "it. Export it in eval mode, with the batch as every value's first axis."
        )


def choose_scaling(
    ann: Ann, asked: Recipe, split: Split, classes: list[str] | None
) -> tuple[Scaling, list[str]]:
    """Return the input's scaling, and a sentence if it was assumed.

    If the ANN's outputs stand for `classes`, the usual scalings are scored on samples of `split`.
    """
    channels = ann.dataset.preprocessing.channels
    check_scaling(asked, channels, ann.dataset.name)
    is_imagenet = (ann.outputs, channels) == (_IMAGENET_CLASSES, 3)
    usual = ann.own_scaling or (_IMAGENET if is_imagenet else _PLAIN)
    if asked.mean or asked.std or ann.own_scaling:
        return Scaling(asked.mean or usual.mean, asked.std or usual.std), []
    chosen, reason = usual, "as for ImageNet" if is_imagenet else "which gives pixels from 0 to 1"
    if classes and len(split := split.of_classes(classes)):
        some = split.spread(calibration_count(ann.graph, 1))
        others = [
            Scaling(*channel_statistics(split.spread(2000), 1)),
            Scaling([MAX_COUNT / 2], [MAX_COUNT / 2]),
            Scaling([0.0], [1.0]),
            *(each for each in (_PLAIN, _IMAGENET) if channels == 3 and each != usual),
        ]
        samples, targets = some.read(), some.targets(classes)
        at_first, *losses = (_loss(ann.logits(each, samples), targets) for each in (usual, *others))
        if min(losses) < min(_CLEAR_GAIN * at_first, math.log(len(classes)) / 2):
            chosen, reason = others[np.argmin(losses)], "which scores best of the usual ones"
    flags = " ".join(f"--set {k}={list(v)}".replace(", ", ",") for k, v in chosen._asdict().items())
    return chosen, [f"The ANN was trained on (x - mean)/std with {flags}, {reason}."]


def _loss(logits: np.ndarray, targets: np.ndarray) -> float:
    """The cross-entropy at the best temperature, since a wrong scaling also scales the logits."""
    scores, wanted = torch.from_numpy(logits / (logits.std() or 1)), torch.from_numpy(targets)
    losses = (torch.nn.functional.cross_entropy(scores * t, wanted) for t in np.geomspace(0.1, 30))
    return float(min(losses)) + 0.01  # losses below that differ by chance


def converted(ann: Ann, asked: Recipe, scaling: Scaling, split: Split) -> Origin:
    """Convert the ANN, calibrated on samples of `split`. Its classifier becomes the head."""
    most = asked.max_spikes or _SPIKES
    steps = asked.steps or min(_MAX_STEPS, max(1, _SPIKES // most))
    # Subtracting is more accurate, but Lava's IF neurons have only a hard reset.
    reset = "subtract" if most > 1 and "reset" not in asked.stated() else asked.reset
    graph, bias = ann.scaled(scaling)
    # The first samples of a class often come from one source.
    shuffled = split.select(np.random.default_rng(0).permutation(len(split)))
    samples = shuffled.spread(calibration_count(graph, steps)).read()
    graph = replace(graph, input_rms=float(np.sqrt(np.square(samples, dtype="f4").mean())))
    log.info(
        f"Converting {ann.name} on {len(samples)} samples, for {steps} step{'s' * (steps > 1)} of "
        f"at most {most} spike{'s' * (most > 1)} a neuron."
    )
    neuron = Lif(1.0, 1.0, reset, max_spikes=most, floor=asked.floor)
    with full_fp32():
        spiking, layers = convert(graph, bias, samples, neuron, steps)
    if layers[-1].error > _LARGE_ERROR:
        log.warning(
            f"After conversion, the last layer differs from the ANN's by {layers[-1].error:.0%}. "
            f"{_more_spikes(reset)}"
        )
    neurons = {"steps": steps, "max_spikes": most, "reset": reset, "floor": asked.floor}
    settings = NetworkSettings(network=asked.network, **neurons, **scaling._asdict())
    record = Conversion(ann_multiply_adds=multiply_adds(graph), layers=layers)
    return Origin(spiking, [], ann.dataset.preprocessing, settings, conversion=record)


def score_conversion(
    ann: Ann, scaling: Scaling, origin: Origin, classes: list[str], asked: Recipe
) -> dict[str, Any] | None:
    """Score the ANN and the spiking network. Raise CheckFailed if either is not fit to deploy."""
    dataset, graph = ann.dataset, origin.graph
    if not len(split := (dataset.train or dataset.test).of_classes(classes)):
        return None
    split = split.spread(len(spaced_indices(len(split), graph, *_TO_SCORE)))
    targets, on = split.targets(classes), "training" if dataset.train else "test"
    answers = ann.logits(scaling, split.read()).argmax(axis=1)
    before = answers == targets
    after = mean_logits(trained_runtime(graph, {}), split).argmax(axis=1) == targets
    found = f"{ann.name}: scores {percent(before):.1f}% on {len(split):,} {on} samples"
    if is_near_chance(answers, targets, len(classes)):
        raise CheckFailed(
            f"{found}, which is near chance, so no bundle was written. Give the scaling that it "
            "was trained with, as --set mean=[M] --set std=[S], and its outputs' order, as "
            "--set classes=... If these are new classes, learn them with `staer train --network`."
        )
    found += f" as an ANN, and {percent(after):.1f}% with spikes"
    loss = AccuracyLoss.between(before, after)
    if loss.exceeds(asked.max_quantization_loss):
        raise CheckFailed(
            f"{found}, so no bundle was written. {_more_spikes(origin.settings.reset)} To accept "
            f"the loss, --set max_quantization_loss={math.ceil(loss.points)}."
        )
    log.info(f"{found}.")
    scores = {"accuracy": percent(after), "ann_accuracy": percent(before)}
    return scores | {"samples": len(split), "on": on}


def _more_spikes(reset: str) -> str:
    subtract = ", or give --reset subtract, which Lava doesn't take" * (reset == "hard")
    return f"Raise `steps` or `max_spikes`{subtract}."
