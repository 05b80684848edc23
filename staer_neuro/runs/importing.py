"""A NIR file to a bundle."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from staer_datasets import Split
from staer_datasets.labels import in_order
from staer_datasets.load import Source, check_exists
from staer_datasets.notes import some
from staer_datasets.progress import log
from staer_datasets.settings import Label, PreparationSettings, ReadingSettings
from staer_datasets.sources.listing import printable
from staer_export import Bundle, ExportError
from staer_export.bundle import INTEGER_GRAPH
from staer_export.bundle.manifest import Description
from staer_export.bundle.statistics import Statistics
from staer_export.bundle.writing import replacing
from staer_export.integer import IntegerGraph
from staer_export.passes import lower
from staer_export.passes.feature_layer import choose_feature_layer
from staer_export.readers.nir import NirModel, read_nir
from staer_export.support import check_nodes
from staer_hardware.exporting import lower_for_targets, with_number_formats
from staer_hardware.targets import target_named
from staer_hardware.teach.statistics import shift_for, trained_statistics

from ..recipe import Recipe, keys_that_are, places
from ..recipe.defaults import usual_shift
from ..recipe.errors import RecipeError
from .feeding import Feed
from .settling import OF_THE_FILE, Reading, Score, check_above_chance, settled

_OF_THE_NETWORK = {*OF_THE_FILE, "steps", "mean", "std", "weight_bits", "round_by"}
_SETTINGS = {
    *_OF_THE_NETWORK,
    *PreparationSettings.model_fields,
    *ReadingSettings.model_fields,
    *("classes", "to", "holdout", "split_seed", "limit", "max_quantization_loss"),
}
_SAMPLES_A_CLASS = 100


@dataclass(frozen=True)
class _ClassStatistics:
    """What `teach` needs of the network's own classes, in order to keep them."""

    samples: Split
    shift: int

    def statistics(self, graph: IntegerGraph) -> Statistics | None:
        try:
            tap = choose_feature_layer(graph)
        except ExportError:  # `teach` says why
            return None
        return trained_statistics(graph, tap, self.shift, self.samples)

    def deploys(self, statistics: Statistics) -> bool:
        return False


def import_nir(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    data: Source | None = None,
    *,
    replace: bool = False,
    **settings: Any,
) -> Bundle:
    """Write the network of a NIR file as a bundle in `out`.

    `library` names the file's writer, `classes` the outputs, and `to` the formats. `data` gives the
    sensor, the labels and the samples that quantization is calibrated on. The network's score on
    them settles what the file leaves open, and a score near chance raises CheckFailed.
    `manifest.assumed` says what had to be guessed. `replace` overwrites even a taught bundle.
    """
    return import_and_score(model, out, data, replace, settings)[0]


def import_and_score(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    data: Source | None,
    may_replace: bool,
    settings: dict[str, Any],
) -> tuple[Bundle, Score | None]:
    settings = checked_settings(settings)
    given = {key: settings.get(key) for key in OF_THE_FILE}
    named, _ = (settings.pop(key, None) for key in ("classes", "library"))
    asked, path = Recipe.load(**settings), Path(model).expanduser()
    targets = [target_named(name) for name in asked.to or ()]
    if data is not None:
        check_exists(data)
    file = read_nir(path, **given)
    if targets:
        lowered = lower(file.graph)
        for target in targets:
            check_nodes(lowered, target.refusal)

    reading = Reading.of(path, data, asked, file, **given)
    classes = _classes(path, file, reading.feed, named)
    reading, score, changes = settled(reading, classes)
    description = _description(reading, classes, [*changes, *reading.assumed])
    for sentence in description.assumed:
        log.warning(f"Assumed: {sentence}")
    if score:
        check_above_chance(score)
    with replacing(Path(out), may_replace):
        return _written(Path(out), reading, description), score


def _description(reading: Reading, classes: list[str], assumed: list[str]) -> Description:
    path, file, feed, asked = reading.path, reading.file, reading.feed, reading.asked
    resolved = {
        "network": places.as_text(Path(printable(path.name))),
        "library": file.library,
        "steps": feed.steps,
        **file.settings,
    }
    resolved |= {"mean": feed.mean, "std": feed.std}
    return Description(
        classes=classes,
        tasks=[classes],
        domains=[""],
        steps=feed.steps,
        input=feed.preparation.model_dump(mode="json"),
        split=asked.model_dump(include=keys_that_are("split")),
        network=asked.model_dump(mode="json", include=_OF_THE_NETWORK) | resolved,
        method="import",
        previous=None,
        assumed=assumed,
    )


def checked_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those that are given, once it is seen that each means something to an import."""
    given = {key: value for key, value in settings.items() if value is not None}
    if others := sorted(set(given) - _SETTINGS):
        raise RecipeError(
            f"`{others[0]}` means nothing to an import, which takes {', '.join(sorted(_SETTINGS))}."
        )
    return given


def _written(out: Path, reading: Reading, description: Description) -> Bundle:
    from ..networks.build import weights_of  # torch loads only once the input has been checked
    from ..networks.rounded import quantization_options
    from ..networks.runtime import trained_runtime
    from .exporting import export_network

    network, asked, file, feed = reading.network, reading.asked, reading.file, reading.feed
    options, to = quantization_options(asked), asked.to or []
    if {"input_limit", "input_shift"} <= set(file.stated) and not (asked.mean or asked.std):
        options = replace(options, input=(file.stated["input_limit"], file.stated["input_shift"]))
    options = replace(options, worst_case=feed.samples is None)
    if to:
        lower_for_targets(lower(network), to, with_number_formats(options, to))
    reference = trained_runtime(network, {})
    bundle = export_network(
        out,
        reference,
        description,
        to,
        weights=weights_of(reference.network),
        own=network,
        options=options,
        samples=feed.samples,
        max_loss=asked.max_quantization_loss,
        teaching=_statistics_of(feed, description.classes),
    )
    if INTEGER_GRAPH not in bundle.manifest.files:
        try:
            lower_for_targets(bundle.graph, ["integer"], options)
        except ExportError as error:
            log.warning(f"The bundle has no integer network, and runs on torch and onnx. {error}")
    return bundle


def _statistics_of(feed: Feed, classes: list[str]) -> _ClassStatistics | None:
    """Of training samples only, so that `eval` of a taught bundle meets none that it has seen."""
    if not feed.dataset or not (samples := feed.dataset.train.of_classes(classes)):
        return None
    shift = shift_for(usual_shift(feed.preparation))
    return _ClassStatistics(samples.limit(_SAMPLES_A_CLASS), shift)


def _classes(path: Path, file: NirModel, feed: Feed, named: Any) -> list[str]:
    """A label for each output."""
    count, labels = len(file.graph.head.weight), feed.labels
    numbers = list(map(str, range(count)))
    remedy = "Name each output once, in order, as in --set classes=cat,dog."
    if named is not None or "classes" in file.stated:
        classes = file.stated["classes"] if named is None else _names(named, remedy)
        if len(classes) != count or len(set(classes)) != count:
            raise RecipeError(f"{path}: has {count} outputs, named {some(classes, 12)}. {remedy}")
        if others := in_order(set(labels) - set(classes)):
            log.warning(f"No output is named {some(others)}, so such samples won't be scored.")
        return classes
    if len(labels) != count and not set(labels) <= set(numbers):
        raise RecipeError(
            f"{path}: has {count} outputs, and the data has {len(labels)} labels: "
            f"{some(labels, 12)}. {remedy}"
        )
    classes = labels if len(labels) == count else numbers
    log.info(f"The outputs are labelled {some(classes, 12)}. --set classes=... names them.")
    return classes


def _names(named: Any, remedy: str) -> list[str]:
    if isinstance(named, str):
        named = [name.strip() for name in named.split(",")]
    try:
        return TypeAdapter(list[Label]).validate_python(named)
    except ValidationError:
        raise RecipeError(f"`classes` can't be {named!r}. {remedy}") from None
