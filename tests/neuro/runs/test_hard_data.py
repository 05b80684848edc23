"""Default training on real digits that are faint, few, or hard to quantize."""

import numpy as np
import pytest

import staer_neuro as staer
from staer_neuro.runs.store import Run, read_checkpoint

SIX = {"width": 8, "classes_per_task": 3, "network": "convnet", "deploy": "integer"}


@pytest.fixture(scope="module")
def mnist(real_data):
    return staer.load_dataset(real_data / "mnist")


def six_digits(mnist, changed=lambda x: x):
    splits = mnist.train.of_classes("012345").limit(100), mnist.test.of_classes("012345").limit(50)
    return tuple((changed(split.read()[:, 0]), split.labels) for split in splits)


def scores(metrics):
    return [metrics["runtimes"][name]["class_il"]["faa"] for name in ("torch", "integer")]


NO_AUGMENTATION = {"augment": {"shift": 0, "rotate": 0, "zoom": 0}}


@pytest.mark.parametrize(
    ("changed", "settings"),
    [
        (lambda x: 200 - x // 16, {}),
        (lambda x: 100 + x // 16, {"seed": 2}),
        (lambda x: 200 - x // 16, NO_AUGMENTATION),
        (lambda x: 200 - x // 16, NO_AUGMENTATION | {"round_by": "channel"}),
    ],
)
def test_faint_digits_are_learnt_and_quantized_on_any_background(
    mnist, tmp_path, changed, settings
):
    floats, integers = scores(staer.train(six_digits(mnist, changed), tmp_path, **SIX, **settings))
    assert floats > 93 and abs(floats - integers) <= 1.5


def test_only_a_background_far_from_black_goes_unpadded(tmp_path):
    digits = staer.load_dataset("digits").train.of_classes("01").limit(30)
    for name, level, padding in (("dark", 0, (1, 1)), ("bright", 200, (0, 0))):
        data = level + digits.read()[:, 0] // 16, digits.labels
        staer.train(data, tmp_path / name, width=2, epochs=1, deploy="none")
        stem = staer.open_bundle(tmp_path / name / "bundles/task-01").graph.layers[0]
        assert stem.conv.window.padding == padding


def test_one_image_a_class_is_learnt_about_as_well_as_by_nearest_neighbour(mnist, tmp_path):
    images, labels = mnist.train.read(slice(40))[:, 0], np.arange(40)
    moved = np.roll(images, 1, axis=-1)
    distances = np.square(moved[:, None].astype(int) - images).sum(axis=(2, 3, 4))
    nearest = 100 * np.mean(distances.argmin(axis=1) == labels)
    data = (images, labels), (moved, labels)
    metrics = staer.train(data, tmp_path, classes_per_task=20, width=8, deploy="integer")
    assert nearest == 92.5 and min(scores(metrics)) >= nearest - 5


def test_influence_keeps_every_class_and_learns_a_short_run(tmp_path):
    settings = {"network": "convnet", "width": 8, "epochs": 3, "buffer": 60, "deploy": "none"}
    accuracies = []
    for seed in range(4):
        out = tmp_path / str(seed)
        metrics = staer.train("digits", out, method="influence", seed=seed, **settings)
        accuracies.append(metrics["runtimes"]["torch"]["class_il"]["faa"])
        slots = np.bincount(read_checkpoint(Run(out), 5)["memory/targets"], minlength=10)
        assert slots.min() >= 3  # half of an equal share
    # One run gives 88 ± 2 and plain replay 91 ± 3, too noisy to compare on a few seeds.
    assert np.mean(accuracies) > 85


def test_a_run_that_quantization_would_ruin_fails_whole_and_can_go_on(mnist, tmp_path, cli):
    (x, y), (x_test, y_test) = six_digits(mnist)
    np.savez(data := tmp_path / "six.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    run, coarse = tmp_path / "run", ["--set", "weight_bits=2", "--set", "round_by=layer"]
    train = ["train", "--data", data, "--out", run, "--width", 2, "--epochs", 3, *coarse]
    train += ["--set", "classes_per_task=6"]
    failed = cli(*train)
    assert failed.status == 1 and "raise `weight_bits`" in failed.err
    assert not (run / "bundles/task-01").exists()
    accept = ["--set", "max_quantization_loss=100"]
    floats, integers = scores(cli(*train, *accept, "--json").json)
    assert floats - integers > 3
    export = ["export", run, "--out", tmp_path / "bundle"]
    assert cli(*export).status == 1 and cli(*export, *accept).status == 0


@pytest.mark.parametrize("method", ["er", "sgd"])
def test_a_run_exports_the_integers_that_it_scored(tmp_path, method):
    staer.train("digits", tmp_path / "run", method=method, width=4, epochs=2, tasks=[[0, 1, 2]])
    scored = staer.open_bundle(tmp_path / "run/bundles/task-01").manifest.files
    exported = staer.export(tmp_path / "run", tmp_path / "bundle", "c").manifest.files
    assert exported["integer.safetensors"] == scored["integer.safetensors"]
