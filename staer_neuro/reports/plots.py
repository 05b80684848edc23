"""The pictures of `staer inspect --plot`: frames and event rates. This file needs matplotlib."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from staer_datasets import DataError, Dataset
from staer_datasets.events.binning import bin_events, whole_span
from staer_datasets.events.recording import Recording, Summary
from staer_datasets.preprocessing import EventInput

_MAX_CLASSES = 12
_MAX_FRAMES = 8
_RATE_BINS = 200
_OFF, _ON = np.array([0.13, 0.40, 0.75]), np.array([0.90, 0.38, 0.10])


def plot_recording(recording: Recording, summary: Summary, how: EventInput, path: Path) -> None:
    how = how.model_copy(update={"window": None, "bins": _MAX_FRAMES})
    frames = bin_events(recording.name, recording, [whole_span(summary)], how).samples[0]
    duration = max(1, summary.t_last_us - summary.t_first_us)
    counts = np.zeros((2, _RATE_BINS))
    for events in recording:
        bins = np.minimum((events.t - summary.t_first_us) * _RATE_BINS // duration, _RATE_BINS - 1)
        np.add.at(counts, (events.on.astype(int), bins), 1)

    figure = Figure((12, 4.2), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    for i, axes in enumerate(top.subplots(1, _MAX_FRAMES)):
        _show(axes, frames, i)
        axes.set_title(f"from {i * duration / _MAX_FRAMES / 1000:.4g} ms", fontsize=9)
    times = (np.arange(_RATE_BINS) + 0.5) * duration / _RATE_BINS / 1000
    _rates(bottom.subplots(), times, counts * _RATE_BINS / duration * 1e6, "ms", "events / s")
    figure.suptitle(Path(recording.name).name, parse_math=False)
    _save(figure, path)


def plot_dataset(dataset: Dataset, path: Path) -> None:
    """Draw the first sample of each class and, for recordings, the mean event count in each bin."""
    split = dataset.train if len(dataset.train) else dataset.test
    labels = split.classes[:_MAX_CLASSES]
    bins, channels, *_ = dataset.preprocessing.sample_shape
    shown, has_rate = min(bins, _MAX_FRAMES), bins > 1 and channels == 2
    figure = Figure((1.1 * len(labels) + 1, 1.1 * shown + 0.5 + 2 * has_rate), layout="constrained")
    parts = figure.subfigures(1 + has_rate, height_ratios=[shown, 2][: 1 + has_rate], squeeze=False)
    grid = parts[0, 0].subplots(shown, len(labels), squeeze=False)
    for label, column in zip(labels, grid.T, strict=True):
        sample = split.of_classes([label]).read(slice(1))[0]
        for i, axes in enumerate(column):
            _show(axes, sample, i * bins // shown)
        column[0].set_title(label[:16], parse_math=False, fontsize=9)
    if has_rate:
        counts = split.spread(200).read().sum(axis=(3, 4)).mean(axis=0).T
        _rates(parts[1, 0].subplots(), np.arange(bins), counts, "bin", "events / sample")
    _save(figure, path)


def _show(axes: Axes, sample: np.ndarray, index: int) -> None:
    frame = sample[index].transpose(1, 2, 0)
    if frame.shape[2] == 2:
        full = np.percentile(sample[sample > 0], 95) if sample.any() else 1
        ink = np.minimum(frame / full, 1) @ (1 - np.stack([_OFF, _ON]))
        axes.imshow((1 - ink).clip(0, 1))
    else:
        axes.imshow(frame if frame.shape[2] == 3 else frame[..., 0], cmap="gray")
    axes.set(xticks=[], yticks=[])


def _rates(axes: Axes, times: np.ndarray, rates: np.ndarray, across: str, up: str) -> None:
    for values, name, colour in zip(rates, ("OFF", "ON"), (_OFF, _ON), strict=True):
        axes.plot(times, values, label=name, color=colour)
    axes.set(xlabel=across, ylabel=up, ylim=(0, None))
    axes.legend(frameon=False)


def _save(figure: Figure, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise DataError(f"{path}: a plot's name ends in .png, .svg or .pdf.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a label in a script that the font lacks
        figure.savefig(path, dpi=110)
