"""Choosing the input of a NIR network: its preprocessing, its steps and its pixel scaling."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import ValidationError

from staer_datasets import Dataset, Split, load_dataset
from staer_datasets.errors import MAX_STEPS
from staer_datasets.frames import steps_between
from staer_datasets.labels import in_order
from staer_datasets.load import Source, load_for_network
from staer_datasets.network_input import NetworkInput, plain_scaling
from staer_datasets.preprocessing import (
    EventInput,
    ImageInput,
    Preprocessing,
    SignalInput,
    parse_preprocessing,
)
from staer_datasets.progress import log
from staer_datasets.settings import PreprocessingSettings
from staer_export import ExportError
from staer_export.errors import explain_invalid
from staer_export.readers.nir import NirModel

from .recipe import Recipe, RecipeError
from .recipe.defaults import check_scaling

_USUAL_STEPS = 32  # used if neither the file nor the data gives the steps
_CALIBRATION_SAMPLES = 256
_CALIBRATION_BYTES = 32 << 20
_TYPICAL_PIXEL = 100.0  # the root mean square of pixels (0 to 255) that is assumed without data


@dataclass(frozen=True)
class InputSpec:
    """The input of an imported network: its preprocessing, its scaling and its number of steps."""

    preprocessing: Preprocessing
    steps: int
    mean: list[float]
    std: list[float]
    rms: float  # the root mean square of the input, before scaling
    labels: list[str]  # the labels in the data
    samples: Split | None  # the samples to calibrate quantization on
    assumed: list[str]
    dataset: Dataset | None


def choose_input(
    name: str, file: NirModel, data: Source | None, asked: Recipe, loaded: Dataset | None = None
) -> InputSpec:
    """Work out the input from the file, the settings and the data. `loaded` is `data`, if read."""
    steps = asked.steps or file.stated.get("steps")
    if steps and steps > MAX_STEPS:
        raise ExportError(f"{name}: states {steps} steps. Give --steps, of {MAX_STEPS} at most.")
    taken = NetworkInput(file.graph.input_shape, file.settings["dt"], steps)
    preprocessing, dataset = _stated_preprocessing(name, file, asked, steps), None
    if data is not None:
        dataset = loaded or (
            load_dataset(data, asked, steps=steps or 1, preprocessing=preprocessing)
            if preprocessing
            else load_for_network(data, asked, taken)
        )
        preprocessing = dataset.preprocessing
    elif asked.hot_pixels:
        raise RecipeError("`hot_pixels` are found in recordings. Give `--data` too.")
    elif not preprocessing:
        preprocessing = taken.without_data(name, asked, _USUAL_STEPS)
        log.info(f"With no --data, it takes {_in_words(preprocessing)}.")

    assumed = []
    if not steps:
        steps = preprocessing.steps if isinstance(preprocessing, EventInput) else _USUAL_STEPS
        is_measured = isinstance(preprocessing, EventInput) and (dataset or asked.window)
        reason = "as long as a sample lasts" if is_measured else "since nothing says how many"
        assumed.append(f"{steps} steps, {reason}. --steps sets them.")
    mean, std = _scaling(file, preprocessing, asked, assumed)
    samples = calibration_samples(dataset) if dataset else None
    labels = in_order([*dataset.train.classes, *dataset.test.classes]) if dataset else []
    rms = (
        file.stated.get("input_rms")
        or _rms(samples, steps)
        or _likely_rms(preprocessing, mean, std)
    )
    return InputSpec(preprocessing, steps, mean, std, rms, labels, samples, assumed, dataset)


def _stated_preprocessing(
    name: str, file: NirModel, asked: Recipe, steps: int | None
) -> Preprocessing | None:
    """The preprocessing that this program stored in the file, unless the user asks for another."""
    is_asked = asked.model_fields_set & set(PreprocessingSettings.model_fields)
    if "input" not in file.stated or is_asked or not steps:
        return None
    try:
        stated = parse_preprocessing(file.stated["input"])
    except ValidationError as error:
        raise ExportError(
            f"{name}: its metadata's `input` is damaged. {explain_invalid(error)} Export it again."
        ) from None
    if isinstance(stated, SignalInput) and steps != stated.steps:
        raise ExportError(f"{name}: its front end makes {stated.steps} steps. Leave out --steps.")
    if not isinstance(stated, EventInput):
        return stated
    reading = stated.reading.model_copy(update=asked.reading.model_dump(exclude_none=True))
    changes: dict[str, object] = {"bins": 2 * steps, "reading": reading}
    if stated.kind == "steps" and stated.window and steps != stated.steps:
        changes["window"] = stated.window * steps / stated.steps
    return stated.model_copy(update=changes)


def _scaling(
    file: NirModel, preprocessing: Preprocessing, asked: Recipe, assumed: list[str]
) -> tuple[list[float], list[float]]:
    mean, std = plain_scaling(preprocessing)
    if "input_scale" in file.stated:
        std = [1 / file.stated["input_scale"]]
    elif asked.std is None:
        how = "Pixels over 255" if isinstance(preprocessing, ImageInput) else "Counts as they are"
        assumed.append(f"{how}. To feed (x - M)/S instead, --set mean=[M] --set std=[S].")
    check_scaling(asked, preprocessing.channels, "a sample")
    return asked.mean or mean, asked.std or std


def calibration_samples(dataset: Dataset) -> Split:
    if not len(split := dataset.train):
        split = dataset.test
        log.warning(
            f"{dataset.name} has only test samples, so quantization is calibrated on those."
        )
    fitting = _CALIBRATION_BYTES // math.prod(dataset.preprocessing.sample_shape)
    return split.spread(min(_CALIBRATION_SAMPLES, max(1, fitting)))


def _rms(samples: Split | None, steps: int) -> float:
    if samples is None:
        return 0.0
    frames = (steps_between(sample[None], steps, 0, steps) for sample in samples.read())
    return math.sqrt(np.mean([np.square(each, dtype=np.float32).mean() for each in frames]))


def _likely_rms(preprocessing: Preprocessing, mean: list[float], std: list[float]) -> float:
    if isinstance(preprocessing, ImageInput):
        return _TYPICAL_PIXEL
    return math.sqrt(np.mean(np.square(mean) + np.square(std)))


def _in_words(preprocessing: Preprocessing) -> str:
    channels, height, width = shape = preprocessing.sample_shape[1:]
    if isinstance(preprocessing, ImageInput):
        return f"{'grey' if channels == 1 else 'colour'} images, at {width}×{height}"
    if isinstance(preprocessing, EventInput) and preprocessing.sensor_size:
        return "recordings from a sensor of {}×{}".format(*preprocessing.sensor_size)
    return f"sequences, of {shape if height * width > 1 else channels} values a step"
