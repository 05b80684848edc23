"""The bundle's C library, compiled as its user would compile it."""

import math
import re
from collections.abc import Iterator

import numpy as np
from pydantic import ValidationError

from staer_datasets.preparation import EventInput, Preparation, parse_preparation
from staer_datasets.progress import log
from staer_export import Bundle, BundleError, ExportError, formats
from staer_export.files import UPGRADE
from staer_export.integer import IntegerGraph
from staer_export.manifest import Description
from staer_export.support import check_nodes, refused_by_c
from staer_export.writers.c import FOLDER, Camera, CModel, CSettings

from ..c.building import Loaded, Program
from ..c.machines import Machine, chosen_machine
from .base import Output, Runtime, batch_size_for

_HEADER_WORDS = 3  # of a report: see probe.c


class CRuntime(Runtime):
    name = "c"

    def __init__(self, model: CModel, machine: Machine | None = None) -> None:
        graph, machine = model.graph, machine or chosen_machine()
        self.steps, self.input_shape = graph.steps, graph.input_shape
        self.batch_size = batch_size_for(graph.shapes.values(), graph.steps)
        self._built = (Loaded if machine.runner is None else Program)(model, machine)
        self._frames = {name: model.layout.frames[name] for name in graph.firing}
        self._spike_bytes = [self.steps * f.shape[1] * f.row_bytes for f in self._frames.values()]
        self._logit_bytes = 8 * (_HEADER_WORDS + self.steps * len(model.classes))

    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        size = self._logit_bytes + (sum(self._spike_bytes) if spikes else 0)
        reports = self._built.reports(samples, size, spikes)
        words = reports[:, : self._logit_bytes].view("<i8")
        sums = words[:, _HEADER_WORDS:].reshape(len(samples), self.steps, -1)
        logits = (sums * math.ldexp(words.item(0), words.item(1))).astype(np.float32)
        return Output(logits, dict(self._spikes(reports)) if spikes else {})

    def _spikes(self, reports: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        parts = np.split(
            reports[:, self._logit_bytes :], np.cumsum(self._spike_bytes, dtype=int), 1
        )
        for (name, frames), part in zip(self._frames.items(), parts, strict=False):
            channels, height, width = frames.shape
            rows = part.reshape(len(part), self.steps, height, -1)
            sent = rows[..., frames.bit_bytes :][..., : channels * width]
            if not sent.size:
                sent = np.unpackbits(rows, -1, channels * width, "little").view(bool)
            yield name, np.moveaxis(sent.reshape(*rows.shape[:3], width, channels), 4, 2)

    def instructions(self, samples: np.ndarray) -> np.ndarray:
        """What `run` takes for each sample on an emulated board, to the nearest 40."""
        assert isinstance(self._built, Program)
        reports = self._built.reports(self._checked(samples), self._logit_bytes, False, True)
        return reports.view("<i8")[:, _HEADER_WORDS - 1]


def model_for(graph: IntegerGraph, description: Description) -> CModel:
    try:
        settings = CSettings.model_validate(description.target_settings.get(CRuntime.name, {}))
    except ValidationError:
        raise ExportError(
            f"The bundle's settings for C are not this version's. {UPGRADE}"
        ) from None
    camera = camera_of(parse_preparation(description.input))
    return CModel(graph, description.classes, camera, settings)


def model_in(bundle: Bundle) -> CModel:
    check_nodes(bundle.graph, refused_by_c)  # the cause may lie before rounding
    return model_for(bundle.integer_graph, bundle.manifest)


def from_bundle(bundle: Bundle, threads: int | None) -> CRuntime:
    model = model_in(bundle)
    _check_folder(bundle, model)
    return CRuntime(model)


def _check_folder(bundle: Bundle, model: CModel) -> None:
    """A stranger's C is never run. We compile our own, once it is seen to be the same bytes."""
    folder, header = bundle.path / FOLDER, model.prefixed("staer.h")
    inside = (name.partition("/") for name in bundle.manifest.files)
    if not (names := {name for first, _, name in inside if first == FOLDER}):
        log.info(f"{bundle.path} has no {FOLDER}/: running one written from its integer graph.")
        return
    held = {name: (folder / name).read_bytes() for name in names}
    if held == model.files:
        return
    stated = re.search(rb"_SOURCES_VERSION (\d{1,9})\b", held.get(header, b""))
    remedy = f"Write it anew with `staer export BUNDLE --to {CRuntime.name}`"
    if not stated or int(stated[1]) == formats.C_SOURCES.number:
        name = min(n for n in {*held, *model.files} if held.get(n) != model.files.get(n))
        raise BundleError(
            f"{folder / name}: is not what this bundle's network gives, and no other C is ever "
            f"run. {remedy}."
        )
    log.warning(
        f"{folder}: is from another version of staer-neuro, so this version's C runs in its place. "
        f"{remedy}, to prove what you ship."
    )


def camera_of(how: Preparation) -> Camera | None:
    if not isinstance(how, EventInput) or how.channels != 2:
        return None
    shares = how.steps if how.window else how.source_bins or how.steps
    hot_pixels = tuple(sorted(how.hot_pixels))
    return Camera(
        how.sensor, how.area, how.downscale, hot_pixels, how.window_us or 0, how.stride_us, shares
    )
