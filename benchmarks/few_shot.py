"""python -m benchmarks.few_shot CASE SEED DATA RUNS: teach new classes from five examples each.

It follows NeuroBench's few-shot class-incremental protocol: train on the base classes, add new ones
in sessions, and after each session score all classes so far on `integer`. Each result is added to
results/few-shot.jsonl. The folder DATA holds `words`, `gestures` and `nmnist_frames.npz`.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import staer_neuro as staer
from staer_datasets import Split
from staer_datasets.preprocessing import parse_preprocessing
from staer_export.bundle.state import State, backbone_of
from staer_export.learning_rule import Examples
from staer_hardware.backends.c import from_bundle
from staer_hardware.backends.c.build import machine_named
from staer_hardware.backends.c.fit import fit_on_part
from staer_hardware.backends.c.learning import CLearner
from staer_hardware.backends.c.runtime import model_in
from staer_hardware.teach.statistics import Features

ROOT = Path(__file__).parents[1]
SHOTS, DRAWS, WAYS = 5, 5, 2
# The data, the recipe, and the numbers of base classes and of classes in a task.
CASES = {
    "words": ("words", ROOT / "recipes/keywords.toml", 30, 6),
    "gestures": ("gestures", None, 6, 2),
    "digits": ("nmnist_frames.npz", ROOT / "recipes/nmnist.toml", 6, 2),
    "digits-resnet": ("nmnist_frames.npz", ROOT / "recipes/nmnist-resnet.toml", 6, 2),
}


def trained(case, seed, data, runs):
    name, recipe, base, size = CASES[case]
    labels = staer.load_dataset(data / name).train.classes
    tasks = [labels[start : start + size] for start in range(0, base, size)]
    out = runs / f"{case}-{seed}"
    staer.train(data / name, out, recipe, tasks=tasks, seed=seed, deploy="integer", threads=1)
    bundle = staer.open_bundle(max(out.glob("bundles/task-*")))
    how = parse_preprocessing(bundle.manifest.input)
    return bundle, staer.load_dataset(data / name, preprocessing=how), labels[base:]


def drawn(labels, new, seed):
    """The rows of five examples of each new class."""
    rng = np.random.default_rng(seed)
    return np.concatenate([rng.choice(np.flatnonzero(labels == c), SHOTS, False) for c in new])


def files_of(split, folder):
    files = np.array([f for label in split.classes for f in sorted((folder / label).iterdir())])
    assert [file.parent.name for file in files] == split.labels.tolist()
    return files


def copied(files, folder):
    for file in files:
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / file.parent.name)
    return folder


def taught(bundle, split, source, rows, out):
    """Teach from copies of the files where there are any, as a user would."""
    if source.is_dir():
        examples = copied(files_of(split, source)[rows], out.with_suffix(".examples"))
    else:
        examples = split.read(rows), split.labels[rows]
    return staer.teach(bundle, examples, out).bundle


def hits(bundle, test):
    runtime = staer.load_runtime(bundle, "integer", 1)
    sums = np.concatenate([runtime.sums(batch) for batch in test.batches(200)])
    return np.array(bundle.manifest.classes)[sums.argmax(axis=1)] == test.labels


def percent(values):
    return round(100 * float(np.mean(values)), 2)


def by_age(right, test, new):
    is_new = np.isin(test.labels, new)
    return {"all": percent(right), "old": percent(right[~is_new]), "new": percent(right[is_new])}


def nearest_mean(train, test):
    """The trivial baseline: the class whose mean input is nearest."""
    means = [train.of_classes([c]).read().mean(axis=0).ravel() for c in train.classes]
    flat, means = test.read().reshape(len(test), -1).astype(np.float32), np.float32(means)
    nearest = (np.square(means).sum(axis=1) - 2 * flat @ means.T).argmin(axis=1)
    return np.array(train.classes)[nearest] == test.labels


def sessions(bundle, dataset, source, new, draw, folder):
    train, scores = dataset.train, []
    rows, base = drawn(train.labels, new, draw), train.of_classes(bundle.manifest.classes)
    for number, part in enumerate(rows.reshape(-1, WAYS * SHOTS)):
        bundle = taught(bundle, train, source / "train", part, folder / str(number))
        right = hits(bundle, test := dataset.test.of_classes(bundle.manifest.classes))
        scores.append(percent(right))
    baseline = percent(nearest_mean(Split.joined([base.limit(200), train.select(rows)]), test))
    return bundle, {"sessions": scores, **by_age(right, test, new), "baseline": baseline}


def by_the_tested_speaker(bundle, test, source, new, draw, folder):
    """Each speaker teaches with five takes of each new word, and is scored on their other clips."""
    files, scores = files_of(test, source / "test"), []
    speakers = np.array([file.name.partition("_")[0] for file in files])
    for speaker in np.unique(speakers):
        own = np.flatnonzero(speakers == speaker)
        rows = own[drawn(test.labels[own], new, [int(speaker), draw])]
        rest = test.select(others := np.setdiff1d(own, rows))
        after = taught(bundle, test, source / "test", rows, folder / f"own{speaker}")
        clips = by_age(hits(after, rest), rest, new)
        stream = in_a_stream(after, copied(files[others], folder / speaker / "test").parent, new)
        before = percent(hits(bundle, rest.of_classes(bundle.manifest.classes)))
        scores.append([before, clips["old"], clips["new"], stream["old"], stream["new"]])
    keys = "old_before", "old", "new", "stream_old", "stream_new"
    return dict(zip(keys, np.mean(scores, axis=0).round(2).tolist(), strict=True))


def in_a_stream(bundle, data, new):
    scores = staer.evaluate(bundle, data, stream=True)
    recalls = [
        [r for c, r in scores.per_class.items() if (c in new) == is_new] for is_new in (0, 1)
    ]
    old, fresh = (round(float(np.mean(each)), 2) if each else None for each in recalls)
    return {"old": old, "new": fresh, "false_alarms": scores.false_alarms}


def on_a_cortex_m4(bundle, examples):
    """Teach in a shuffled order under QEMU, and compare the state and the sums with Python's."""
    machine, model = machine_named("cortex-m4"), model_in(bundle)
    examples = examples.select(np.random.default_rng(0).permutation(len(examples)))
    samples, statistics = examples.read(), bundle.statistics
    learnt = CLearner(model, machine).teach(
        zip(examples.labels, samples, strict=True), len(samples)
    )

    graph, layer = bundle.trained.integer, statistics.feature_layer
    features = Features(graph, layer).of(examples)[:, 0].astype(np.int64)
    own = {c.encode(): Examples.of(features[examples.labels == c]) for c in examples.classes}
    classes = [*map(statistics.examples, bundle.manifest.classes), *map(own.get, sorted(own))]
    sums = statistics.rule.head(classes, graph.steps).weight @ features[-1]
    state = State(backbone_of(graph, layer), features.shape[1], own).encoded()

    plain = from_bundle(bundle, machine).instructions(samples)  # with no learner
    fit = fit_on_part(model, "nrf52840").totals
    return {
        "is_exact": learnt.state == state and np.array_equal(learnt.sums[-1], sums),
        "classifying": int(plain.mean()),
        "with_learner": int(learnt.instructions[:, 0].mean()),
        "teaching": int(learnt.instructions[:, 1].mean()),
        "most_extra": percent((learnt.instructions.sum(axis=1) / plain).max() - 1),
        **{key: value for key, value in fit.items() if "bytes" in key},
    }


if __name__ == "__main__":
    case, seed, data, runs = sys.argv[1], int(sys.argv[2]), *map(Path, sys.argv[3:])
    bundle, dataset, new = trained(case, seed, data, runs)
    row, source = {"case": case, "seed": seed, "draws": []}, data / CASES[case][0]
    row["base"] = percent(hits(bundle, dataset.test.of_classes(bundle.manifest.classes)))
    if case == "words":
        row["base_stream"] = in_a_stream(bundle, source, new)
    for draw in range(DRAWS):
        with tempfile.TemporaryDirectory() as place:
            given = source, new, draw, Path(place)
            last, scores = sessions(bundle, dataset, *given)
            if case == "words":
                scores["own"] = by_the_tested_speaker(bundle, dataset.test, *given)
                scores["stream"] = in_a_stream(last, source, new)
        row["draws"].append(scores)
    examples = dataset.train.select(drawn(dataset.train.labels, new, 0))
    row["cortex-m4"] = on_a_cortex_m4(bundle, examples)
    with (ROOT / "results/few-shot.jsonl").open("a", encoding="utf-8") as file:
        print(json.dumps(row), file=file)
