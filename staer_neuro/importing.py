"""`import_nir`: writing the network of a NIR file as a bundle."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from staer_datasets.labels import in_order
from staer_datasets.load import Source, check_exists
from staer_datasets.progress import first_few, log
from staer_datasets.settings import Label, PreprocessingSettings, ReadingSettings
from staer_datasets.sources.listing import printable
from staer_export import Bundle, ExportError
from staer_export.bundle import INTEGER_GRAPH
from staer_export.bundle.manifest import Description
from staer_export.bundle.statistics import Statistics
from staer_export.bundle.writing import replacing
from staer_export.errors import explain_invalid
from staer_export.integer import IntegerGraph
from staer_export.passes import lower
from staer_export.passes.feature_layer import choose_feature_layer
from staer_export.readers.nir import NirModel, read_nir
from staer_export.support import check_nodes
from staer_hardware.exporting import lower_for_targets, with_number_formats
from staer_hardware.targets import target_named
from staer_hardware.teach.statistics import shift_for, trained_statistics

from .exporting import export_network
from .nir_conventions import NIR_SETTINGS, Candidate, Score, check_above_chance, choose_conventions
from .nir_input import InputSpec
from .recipe import Recipe, RecipeError, keys_that_are, network_names
from .recipe.defaults import usual_shift

_NETWORK_SETTINGS = {*NIR_SETTINGS, "steps", "mean", "std", "weight_bits", "round_by"}
_SETTINGS = {
    *_NETWORK_SETTINGS,
    *PreprocessingSettings.model_fields,
    *ReadingSettings.model_fields,
    *("classes", "to", "holdout", "split_seed", "limit", "max_quantization_loss"),
}
_SAMPLES_A_CLASS = 100


def import_and_score(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    data: Source | None,
    may_replace: bool,
    settings: dict[str, Any],
) -> tuple[Bundle, Score | None]:
    settings = import_settings(settings)
    given = {key: settings.get(key) for key in NIR_SETTINGS}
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

    candidate = Candidate.of(path, data, asked, file, **given)
    classes = _classes(path, file, candidate.inputs, named)
    candidate, score, changes = choose_conventions(candidate, classes)
    description = _description(candidate, classes, [*changes, *candidate.assumed])
    for sentence in description.assumed:
        log.warning(f"Assumed: {sentence}")
    if score:
        check_above_chance(score)
    with replacing(Path(out), may_replace):
        return _written(Path(out), candidate, description), score


def _description(candidate: Candidate, classes: list[str], assumed: list[str]) -> Description:
    path, file, inputs, asked = candidate.path, candidate.file, candidate.inputs, candidate.asked
    resolved = {
        "network": network_names.as_text(Path(printable(path.name))),
        "library": file.library,
        "steps": inputs.steps,
        **file.settings,
    }
    resolved |= {"mean": inputs.mean, "std": inputs.std}
    return Description(
        classes=classes,
        tasks=[classes],
        domains=[""],
        steps=inputs.steps,
        input=inputs.preprocessing.model_dump(mode="json"),
        split=asked.model_dump(include=keys_that_are("split")),
        network=asked.model_dump(mode="json", include=_NETWORK_SETTINGS) | resolved,
        method="import",
        previous=None,
        assumed=assumed,
    )


def import_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that are not None, and refuse any that an import doesn't use."""
    given = {key: value for key, value in settings.items() if value is not None}
    if others := sorted(set(given) - _SETTINGS):
        raise RecipeError(
            f"`{others[0]}` means nothing to an import, which takes {', '.join(sorted(_SETTINGS))}."
        )
    return given


def _written(out: Path, candidate: Candidate, description: Description) -> Bundle:
    from .networks.build import weights_of  # torch loads only once the input has been checked
    from .networks.quantization import quantization_options
    from .networks.runtime import trained_runtime

    network, asked = candidate.network, candidate.asked
    file, inputs = candidate.file, candidate.inputs
    options, to = quantization_options(asked), asked.to or []
    if {"input_limit", "input_shift"} <= set(file.stated) and not (asked.mean or asked.std):
        options = replace(options, input=(file.stated["input_limit"], file.stated["input_shift"]))
    options = replace(options, worst_case=inputs.samples is None)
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
        samples=inputs.samples,
        max_loss=asked.max_quantization_loss,
        statistics_of=partial(_class_statistics, inputs, description.classes),
    )
    if INTEGER_GRAPH not in bundle.manifest.files:
        try:
            lower_for_targets(bundle.graph, ["integer"], options)
        except ExportError as error:
            log.warning(f"The bundle has no integer network, and runs on torch and onnx. {error}")
    return bundle


def _class_statistics(
    inputs: InputSpec, classes: list[str], graph: IntegerGraph
) -> Statistics | None:
    """What `teach` needs to keep the network's classes. Test samples stay unseen, for `eval`."""
    if not inputs.dataset or not (samples := inputs.dataset.train.of_classes(classes)):
        return None
    try:
        feature_layer = choose_feature_layer(graph)
    except ExportError:  # no layer suits a head, which `teach` will explain
        return None
    shift = shift_for(usual_shift(inputs.preprocessing))
    return trained_statistics(graph, feature_layer, shift, samples.limit(_SAMPLES_A_CLASS))


def _classes(path: Path, file: NirModel, inputs: InputSpec, named: Any) -> list[str]:
    """Return a label for each output: from `named`, from the file, from the data, or its number."""
    count, labels = len(file.graph.head.weight), inputs.labels
    numbers = list(map(str, range(count)))
    remedy = "Name each output once, in order, as in --set classes=cat,dog."
    if named is not None or "classes" in file.stated:
        classes = file.stated["classes"] if named is None else _names(named, remedy)
        if len(classes) != count or len(set(classes)) != count:
            raise RecipeError(
                f"{path}: has {count} outputs, named {first_few(classes, 12)}. {remedy}"
            )
        if others := in_order(set(labels) - set(classes)):
            log.warning(f"No output is named {first_few(others)}, so such samples won't be scored.")
        return classes
    if len(labels) != count and not set(labels) <= set(numbers):
        raise RecipeError(
            f"{path}: has {count} outputs, and the data has {len(labels)} labels: "
            f"{first_few(labels, 12)}. {remedy}"
        )
    classes = labels if len(labels) == count else numbers
    log.info(f"The outputs are labelled {first_few(classes, 12)}. --set classes=... names them.")
    return classes


def _names(named: Any, remedy: str) -> list[str]:
    if isinstance(named, str):
        named = [name.strip() for name in named.split(",")]
    try:
        return TypeAdapter(list[Label]).validate_python(named)
    except ValidationError as error:
        cause = explain_invalid(error)
        raise RecipeError(f"`classes` can't be {named!r}. {cause} {remedy}") from None
