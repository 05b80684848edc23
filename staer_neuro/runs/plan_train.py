"""Planning a `train`: loading its data and its network, and starting or resuming the run."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from torch import nn

from staer_datasets import Dataset, Split, load_dataset
from staer_datasets.load import Source
from staer_datasets.preprocessing import Preprocessing, parse_preprocessing
from staer_datasets.progress import log, quiet
from staer_datasets.tasks import make_tasks
from staer_export import BundleError, open_bundle
from staer_export.errors import explain_invalid
from staer_export.readers.nir import read_nir

from ..converting import Ann, Scaling, ann_in_file, choose_scaling, converted, data_for_weights
from ..errors import RunError, listed, warn_of_assumptions
from ..learning import machine
from ..methods.elastic import UNALIGNED_HEAD
from ..networks.architectures import graph_for
from ..networks.build import Arrays
from ..networks.origin import (
    MODULE_STEPS,
    Module,
    Origin,
    built,
    from_nir,
    from_traced,
    from_weights,
    headless,
)
from ..networks.pretrained import from_timm, trained_input
from ..networks.runtime import training_graph
from ..nir_conventions import NIR_SETTINGS, Candidate, choose_conventions
from ..recipe import NetworkSettings, Recipe, defaults, network_names
from ..recipe.defaults import check_agrees, warn_of_unused
from .checkpoints import forget_scores
from .diagnostics import check_scorable
from .export import deployed_weights
from .network_source import run_that_names, source_hash
from .planning import (
    TrialExport,
    Work,
    changed_settings,
    check_feasible,
    default_deploy,
    filled_in,
    new_stage,
    recipe_for,
    with_head,
)
from .store import (
    OriginRecord,
    Plan,
    Run,
    Stage,
    locked,
    misfit_reported,
    network_of,
    read_checkpoint,
)


@contextmanager
def open_for_train(
    run: Run, dataset: Dataset, asked: Recipe, origin: Origin | None
) -> Iterator[Work]:
    """Check a `train`, then lock and create or resume its run. A refusal leaves no folder."""
    tasks, shape = make_tasks(dataset, asked), dataset.preprocessing.sample_shape[1:]
    recipe, own_graph = filled_in(asked, dataset, tasks, origin), origin.graph if origin else None
    graph = own_graph or graph_for(recipe, shape)
    trial = TrialExport(recipe, graph, len(dataset.train.classes))
    if asked.deploy is None:
        recipe = Recipe.load(recipe, deploy=default_deploy(recipe, trial.usual_targets))
    stated = asked.without_tables_but(asked.method).named_short().stated()
    stated = {key: value for key, value in stated.items() if key not in recipe.unused_keys}
    stage = new_stage(dataset, tasks, stated)
    if is_new := not run.is_started:
        check_scorable(dataset, tasks)
        recipe = machine.choose(recipe, graph, len(dataset.train))
        recipe = with_head(recipe, trial)
        check_feasible(recipe, trial)
        if asked.deploy is None and not recipe.ann:
            trial.explain_left_out()
    else:
        _check_same_start(run, recipe, stage)
        check_feasible(recipe_for(run, run.plan.stages[0], stage.settings), trial)

    with locked(run.path):
        if is_new and not run.recipe_file.is_file():
            create_run(run, recipe, dataset.preprocessing, [stage], origin)
        _check_same_start(run, recipe, stage)  # another process may have got the lock first
        resolved = recipe_for(run, run.plan.stages[0], stage.settings)
        _redo_lost_tasks(run)
        yield Work(run, resolved, dataset, tasks, earlier=0)


def create_run(
    run: Run,
    recipe: Recipe,
    preprocessing: Preprocessing,
    stages: list[Stage],
    origin: Origin | None,
) -> None:
    record = None
    if origin is not None:
        record = OriginRecord(
            classes=origin.classes, mark=origin.mark, conversion=origin.conversion
        )
    plan = Plan(input=preprocessing, stages=stages, origin=record)
    run.create(recipe, plan, origin.graph if origin else None)


def _check_same_start(run: Run, recipe: Recipe, stage: Stage) -> None:
    started = run.plan.stages[0]
    if changed := changed_settings(run.recipe, recipe, {*stage.settings, *started.settings}):
        raise started_otherwise(run, changed)
    if not started.fingerprint:
        raise RunError(
            f"{run.path}: was taken back to task {len(started.tasks)} by `staer learn "
            "--from-task`, so `train` can't resume it. Give another --out."
        )
    if stage.fingerprint != started.fingerprint:
        raise RunError(
            f"{run.path}: was started on other data: the samples of {stage.data} are not "
            f"those that {started.data} had. Give the same data to resume it, `staer learn` "
            "to add to it, or another --out."
        )


def _redo_lost_tasks(run: Run) -> None:
    """Forget the scores of tasks whose checkpoints are gone, so that they are learnt again."""
    if len(run.plan.stages) == 1 and 0 < (learnt := run.tasks_learnt) < run.tasks_scored:
        read_checkpoint(run, learnt)
        log.warning(f"{run.checkpoint(learnt + 1)}: is missing. Going on from task {learnt}.")
        run.partial_checkpoint.unlink(missing_ok=True)
        forget_scores(run, learnt)


def load_start(
    run: Run, data: Source, asked: Recipe, module: Module | None
) -> tuple[Dataset, Origin | None]:
    """Load the data and any network of the user's together: each may decide the other's shape."""
    if asked.is_own and not run.is_started:
        return open_origin(data, asked, module)
    origin = _resumed_origin(run, asked, module) if asked.is_own else None
    dataset = load_for(data, asked, origin)
    network = origin.settings if origin else defaults.with_network_for(asked, dataset.preprocessing)
    warn_of_unused(asked, network)
    return dataset, origin


def load_for(data: Source, recipe: Recipe, origin: Origin | None = None) -> Dataset:
    if origin is not None:
        return load_dataset(data, recipe, preprocessing=origin.input)
    return load_dataset(data, recipe, steps=defaults.steps_to_load(recipe))


def open_origin(
    data: Source, asked: Recipe, module: Module | None = None, loaded: Dataset | None = None
) -> tuple[Dataset, Origin]:
    """Read or run the user's network, and load the data for it unless that is already `loaded`."""
    key, place = asked.origin
    if module is None and (run := run_that_names(asked)):
        log.info(f"The network is the one that {run.path} started from.")
        origin = stored_origin(run)
        check_agrees(asked, origin.settings, origin.input)
        return loaded or load_for(data, asked, origin), origin

    mark = _origin_hash(asked, module)
    if key == "init":
        origin = _from_folder(network_names.file_of(place))
        check_agrees(asked, origin.settings, origin.input)
        dataset = loaded or load_for(data, asked, origin)
    elif network_names.is_module(place) or network_names.is_timm(place):
        dataset, origin = _from_module(data, asked, module, loaded)
    elif network_names.is_onnx(place):
        ann = ann_in_file(network_names.file_of(place), data, asked, loaded)
        dataset, origin = ann.dataset, _from_ann(ann, asked)
    else:
        dataset, origin = _from_file(data, asked)
    settings = origin.settings.model_copy(update={key: network_names.short_name(key, place)})
    if loaded is None:
        warn_of_unused(asked, settings)
    graph = replace(origin.graph, input_rms=_typical_input(dataset, asked, origin.graph.steps))
    return dataset, replace(origin, graph=graph, settings=settings, mark=mark)


def stored_origin(run: Run) -> Origin:
    graph, record = run.own_graph, run.plan.origin
    if graph is None or record is None:
        raise RunError(f"{run.recipe_file}: doesn't fit the run. Undo any change to that file.")
    settings = NetworkSettings.model_validate(network_of(run.recipe))
    return Origin(graph, record.classes, run.plan.input, settings, record.mark, record.conversion)


def _resumed_origin(run: Run, asked: Recipe, module: Module | None) -> Origin:
    key, place = asked.origin
    if (then := getattr(run.recipe, key)) != (now := network_names.short_name(key, place)):
        raise started_otherwise(run, f"`{key}` was {then!r} and is now {now!r}")
    origin = stored_origin(run)
    if _origin_hash(asked, module) not in ("", origin.mark):
        log.warning(
            f"{place} has changed since {run.path} was started. The network that is stored there "
            "is used. Give another --out to train the new one."
        )
    return origin


def started_otherwise(run: Run, changes: str) -> RunError:
    return RunError(
        f"{run.path}: was started with another recipe: {changes}. "
        "Give the same settings to resume it, or start another run."
    )


def _from_module(
    data: Source, asked: Recipe, module: Module | None, loaded: Dataset | None
) -> tuple[Dataset, Origin]:
    """Trace a module, and convert it if it is an ANN. Pretrained weights decide the input."""
    from ..networks.tracing import trace  # this loads Norse

    usual = cache(lambda: load_dataset(data, asked, steps=asked.steps, event_steps=MODULE_STEPS))
    if network_names.is_timm(asked.network):
        module = from_timm(asked.network)
    elif not isinstance(module, nn.Module):
        module = built(module, asked, (loaded or usual()).preprocessing.sample_shape[1:])
    trained = trained_input(module)
    dataset = loaded or (data_for_weights(data, asked, trained) if trained else usual())
    graph = trace(module, dataset.preprocessing.sample_shape[1:], 1)
    if graph.spiking:
        return dataset, from_traced(graph, asked, dataset.preprocessing)
    scaling = Scaling(trained.mean, trained.std) if trained else None
    return dataset, _from_ann(Ann(asked.network, graph, dataset, scaling), asked)


def _from_ann(ann: Ann, asked: Recipe) -> Origin:
    """Convert on the first task, since later ones are not known yet. The classifier is dropped."""
    first, labels = _first_task(ann.dataset, asked), ann.dataset.train.classes
    classes = labels if len(labels) == ann.outputs else None
    scaling, assumed = choose_scaling(ann, asked, first, classes)
    warn_of_assumptions(*assumed)
    origin = converted(ann, asked, scaling, first)
    return replace(origin, graph=headless(origin.graph))


def _from_file(data: Source, asked: Recipe) -> tuple[Dataset, Origin]:
    """Read a NIR file as `staer import` does. It decides a sample's size and a step's length."""
    path, stated = network_names.file_of(asked.network), asked.stated()
    given = {key: stated.get(key) for key in NIR_SETTINGS}
    candidate = Candidate.of(path, data, asked, file := read_nir(path, **given), **given)
    labels, numbers, naming = candidate.inputs.labels, range(len(file.graph.head.weight)), []
    if not (classes := file.stated.get("classes")):
        classes = labels if len(labels) == len(numbers) else list(map(str, numbers))
        naming.append(f"Its outputs stand for the classes {listed(classes)}, in that order.")
    # A score near chance is no failure here: the network may be meant to learn other classes.
    candidate, _, changes = choose_conventions(candidate, classes)
    file, inputs = candidate.file, candidate.inputs
    warn_of_assumptions(*changes, *candidate.assumed, *naming)
    settings = NetworkSettings(
        network=asked.network,
        library=file.library,
        steps=inputs.steps,
        mean=inputs.mean,
        std=inputs.std,
        **file.settings,
    )
    return candidate.dataset, from_nir(file.graph, classes, inputs.preprocessing, settings)


def _from_folder(path: Path) -> Origin:
    if (run := Run(path)).exists:
        if not (task := run.last_task):
            raise RunError(f"{path}: has finished no task, so `init` has no weights. Resume it.")
        weights = _unaligned(deployed_weights(read_checkpoint(run, task)))
        settings = NetworkSettings.model_validate(network_of(run.recipe))
        classes = run.plan.classes(task)
        with misfit_reported(run.checkpoint(task)):
            how, conversion = run.plan.input, run.plan.conversion
            return from_weights(run.graph, weights, classes, how, settings, conversion)
    bundle = open_bundle(path)
    manifest, weights = bundle.manifest, _unaligned(bundle.weights())
    try:
        settings = NetworkSettings.model_validate(manifest.network)
        preprocessing = parse_preprocessing(manifest.input)
    except ValidationError as error:
        raise BundleError(
            f"{path}: has a manifest that is not valid. {explain_invalid(error)} Export it again."
        ) from error
    classes = manifest.history.trained_classes
    graph = training_graph(bundle)
    return from_weights(graph, weights, classes, preprocessing, settings, manifest.conversion)


def _unaligned(weights: Arrays) -> Arrays:
    return weights | ({"head": weights[UNALIGNED_HEAD]} if UNALIGNED_HEAD in weights else {})


def _origin_hash(asked: Recipe, module: Module | None) -> str:
    if module is None:
        return source_hash(asked)
    if not isinstance(module, nn.Module):  # a function can't be hashed without calling it
        return ""
    digest = hashlib.sha256()
    for value in (*module.parameters(), *module.buffers()):
        if not nn.parameter.is_lazy(value):
            digest.update(value.double().numpy(force=True).tobytes())
    return digest.hexdigest()


def _typical_input(dataset: Dataset, asked: Recipe, steps: int) -> float:
    """The input's root mean square over the first task, since later tasks are not known yet."""
    samples = _first_task(dataset, asked).spread(64)
    mean, std = map(np.array, defaults.channel_statistics(samples, steps))
    return round(float(np.sqrt(np.mean(mean**2 + std**2))), 4)


def _first_task(dataset: Dataset, asked: Recipe) -> Split:
    with quiet():
        return make_tasks(dataset, asked)[0].train
