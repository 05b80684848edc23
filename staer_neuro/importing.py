"""`staer import`: writing a NIR file's network, or a converted ANN, as a bundle."""

import os
from dataclasses import dataclass, replace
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
from staer_export.bundle.manifest import Conversion, Description
from staer_export.bundle.statistics import Statistics
from staer_export.bundle.writing import replacing
from staer_export.errors import explain_invalid
from staer_export.graph import Graph
from staer_export.integer import IntegerGraph
from staer_export.passes import lower
from staer_export.passes.feature_layer import choose_feature_layer, pretrained_features
from staer_export.readers.nir import read_nir
from staer_export.support import check_nodes
from staer_hardware.exporting import lower_for_targets, with_number_formats
from staer_hardware.target import Target
from staer_hardware.targets import target_named
from staer_hardware.teach.statistics import shift_for, trained_statistics

from .errors import warn_of_assumptions
from .exporting import export_network
from .nir_conventions import NIR_SETTINGS, Candidate, check_above_chance, choose_conventions
from .nir_input import InputSpec, calibration_samples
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


@dataclass(frozen=True)
class Imported:
    """A model that is ready to be written as a bundle."""

    network: Graph
    inputs: InputSpec
    settings: dict[str, Any]  # the network's, as they were resolved
    classes: list[str]
    assumed: list[str]
    score: dict[str, Any] | None  # in floats: the `accuracy`, the `samples` and what they were `on`
    input_range: tuple[int, int] | None = None  # the input's limit and shift, if the file has them
    conversion: Conversion | None = None


def import_and_score(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    data: Source | None,
    may_replace: bool,
    settings: dict[str, Any],
) -> tuple[Bundle, dict[str, Any] | None]:
    settings = import_settings(settings)
    given = {key: settings.get(key) for key in NIR_SETTINGS}
    named, _ = (settings.pop(key, None) for key in ("classes", "library"))
    asked, path = Recipe.load(**settings), Path(model).expanduser()
    targets = [target_named(name) for name in asked.to or ()]
    if data is not None:
        check_exists(data)
    if not network_names.is_onnx(path.name):
        imported = _from_nir(path, data, asked, named, given, targets)
    elif given["library"] or given["dt"]:
        raise RecipeError(f"{path}: is an ANN, and --from and --dt are for NIR. Leave them out.")
    elif data is None:
        raise RecipeError(f"{path}: is an ANN, whose conversion needs real samples. Give --data.")
    else:
        imported = _from_onnx(path, data, asked, named)
    with replacing(Path(out), may_replace):
        bundle = _written(Path(out), imported, asked, _description(path, imported, asked))
    return bundle, imported.score


def _from_nir(
    path: Path,
    data: Source | None,
    asked: Recipe,
    named: Any,
    given: dict[str, Any],
    targets: list[Target],
) -> Imported:
    file = read_nir(path, **given)
    if targets:
        lowered = lower(file.graph)
        for target in targets:
            check_nodes(lowered, target.refusal)

    candidate = Candidate.of(path, data, asked, file, **given)
    stated = file.stated.get("classes") if named is None else named
    classes = _classes(path, len(file.graph.head.weight), candidate.inputs.labels, stated)
    candidate, score, changes = choose_conventions(candidate, classes)
    assumed, found = [*changes, *candidate.assumed], None
    warn_of_assumptions(*assumed)
    if score:
        check_above_chance(score)
        found = {"accuracy": score.accuracy, "samples": len(score.samples), "on": score.split}
    file, input_range = candidate.file, None
    is_rescaled = candidate.asked.mean or candidate.asked.std
    if {"input_limit", "input_shift"} <= set(file.stated) and not is_rescaled:
        input_range = file.stated["input_limit"], file.stated["input_shift"]
    settings = {"library": file.library, **file.settings}
    network, inputs = candidate.network, candidate.inputs
    return Imported(network, inputs, settings, classes, assumed, found, input_range)


def _from_onnx(path: Path, data: Source, asked: Recipe, named: Any) -> Imported:
    from .converting import ann_in_file, choose_scaling, converted, score_conversion

    ann = ann_in_file(path, data, asked)
    dataset = ann.dataset
    labels = in_order([*dataset.train.classes, *dataset.test.classes])
    classes, samples = _classes(path, ann.outputs, labels, named), calibration_samples(dataset)
    # Only training samples may decide a setting.
    scaling, assumed = choose_scaling(ann, asked, dataset.train, classes)
    warn_of_assumptions(*assumed)
    origin = converted(ann, asked, scaling, dataset.train or dataset.test)
    graph, score = origin.graph, score_conversion(ann, scaling, origin, classes, asked)
    how, rms = dataset.preprocessing, graph.input_rms
    inputs = InputSpec(how, graph.steps, *scaling, rms, labels, samples, assumed, dataset)
    settings = origin.settings.model_dump(include={"reset", "max_spikes", "floor"})
    return Imported(graph, inputs, settings, classes, assumed, score, None, origin.conversion)


def _description(path: Path, imported: Imported, asked: Recipe) -> Description:
    inputs, name = imported.inputs, network_names.as_text(Path(printable(path.name)))
    resolved = {"network": name, "steps": inputs.steps, "mean": inputs.mean, "std": inputs.std}
    given = asked.model_dump(mode="json", include=_NETWORK_SETTINGS)
    return Description(
        classes=imported.classes,
        tasks=[imported.classes],
        domains=[""],
        steps=inputs.steps,
        input=inputs.preprocessing.model_dump(mode="json"),
        split=asked.model_dump(include=keys_that_are("split")),
        network=given | imported.settings | resolved,
        method="import",
        previous=None,
        assumed=imported.assumed,
        conversion=imported.conversion,
    )


def import_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that are not None, and refuse any that an import doesn't use."""
    given = {key: value for key, value in settings.items() if value is not None}
    if others := sorted(set(given) - _SETTINGS):
        raise RecipeError(
            f"`{others[0]}` means nothing to an import, which takes {', '.join(sorted(_SETTINGS))}."
        )
    return given


def _written(out: Path, imported: Imported, asked: Recipe, description: Description) -> Bundle:
    from .networks.build import weights_of  # torch loads only once the input has been checked
    from .networks.quantization import quantization_options
    from .networks.runtime import trained_runtime

    network, inputs = imported.network, imported.inputs
    options, to = quantization_options(asked), asked.to or []
    options = replace(options, input=imported.input_range, worst_case=inputs.samples is None)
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
        statistics_of=partial(_class_statistics, imported),
    )
    if INTEGER_GRAPH not in bundle.manifest.files:
        try:
            lower_for_targets(bundle.graph, ["integer"], options)
        except ExportError as error:
            log.warning(f"The bundle has no integer network, and runs on torch and onnx. {error}")
    return bundle


def _class_statistics(imported: Imported, graph: IntegerGraph) -> Statistics | None:
    """What `teach` needs to keep the network's classes. Test samples stay unseen, for `eval`."""
    inputs = imported.inputs
    if not inputs.dataset or not (samples := inputs.dataset.train.of_classes(imported.classes)):
        return None
    try:
        pretrained = pretrained_features(graph) if imported.conversion else None
        feature_layer = pretrained or choose_feature_layer(graph)
    except ExportError:  # no layer suits a head, which `teach` will explain
        return None
    shift = shift_for(usual_shift(inputs.preprocessing))
    return trained_statistics(graph, feature_layer, shift, samples.limit(_SAMPLES_A_CLASS))


def _classes(path: Path, count: int, labels: list[str], named: Any) -> list[str]:
    """Return a label for each of `count` outputs: from `named`, from the data, or its number."""
    numbers = list(map(str, range(count)))
    remedy = "Name each output once, in order, as in --set classes=cat,dog."
    if named is not None:
        classes = _names(named, remedy)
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
            f"{first_few(labels, 12)}. {remedy} To learn new classes, use `staer train --network`."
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
