"""Each check fails just past its limit, and each score is what the logits give."""

import json

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix

import staer_neuro as staer
from graphs import graph_of, layer
from runtimes import Altered
from samples import TINY, write_npz
from staer_datasets import Split
from staer_export.formats import read_tensors
from staer_export.graph import INPUT
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.self_check import passes_self_check
from staer_hardware.target import Mismatch
from staer_hardware.verify import compare
from staer_neuro.networks.build import latents_of
from staer_neuro.runs.store import CHECKPOINT_FORMAT

CLASSES = list("012345")


@pytest.fixture(scope="module")
def test():
    return staer.load_dataset("digits").test.of_classes(CLASSES)


@pytest.fixture
def verdict(bundle, test):
    def of(name, reference, alter):
        runtime = staer.load_runtime(bundle, "integer")
        pair = Altered(runtime, name, alter), Altered(runtime, reference, lambda output: None)
        return compare(*pair, test, CLASSES)[0]

    return of


@pytest.mark.parametrize(("name", "most"), [("onnx", 1), ("integer", 2)])
def test_verify_bears_only_so_many_wrong_answers_in_216(verdict, test, name, most):
    def spoiling(count):
        def alter(output):
            right = output.logits.mean(axis=1).argmax(axis=1) == test.targets(CLASSES)
            output.logits[np.flatnonzero(right)[:count]] *= -1

        return alter

    assert verdict(name, "torch", spoiling(most)).passed
    failed = verdict(name, "torch", spoiling(most + 1))
    assert not failed.passed and failed.agreement == pytest.approx(100 * (215 - most) / 216)


def test_a_simulator_may_differ_in_no_spike_and_no_logit(verdict):
    def one_spike(output):
        output.spikes["block2a"][7, 1, 0, 0, 0] ^= True

    def one_logit(output):
        output.logits[7, 1, 0] += 2**-10

    spike, logit = (verdict("lava", "integer", alter) for alter in (one_spike, one_logit))
    assert (spike.spike_mismatches, spike.first_mismatch) == (1, Mismatch("block2a", 1))
    assert logit.max_logit_difference == pytest.approx(2**-10, rel=0.01)
    assert not spike.passed and not logit.passed


def test_a_network_that_never_fires_is_not_verified(tmp_path, cli):
    data = write_npz(tmp_path / "data.npz", labels=(0, 1))
    staer.train(data, tmp_path / "run", **TINY, threshold=1000, init="plain")
    for name in ("onnx", "integer"):
        flags = ["--data", data, "--runtime", name, "--json"]
        result = cli("verify", tmp_path / "run/bundles/task-01", *flags)
        verdict = json.loads(result.out)
        assert (verdict["agreement"], verdict["spike_mismatches"]) == (100, 0)
        assert (result.status, verdict["passed"]) == (1, False)
        assert verdict["criterion"] == "the network fires" and "No layer fires" in result.err


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("weights", "bias", "samples", "cause"),
    [
        ((8, 8), 0, [3, 0, 1], None),
        ((8, 0), 0, [3, 0, 1], "don't depend on the input: no spike comes from last"),
        ((0, 8), 9, [3, 0, 1], "don't depend on the input. "),  # its bias alone makes it fire
        ((8, 8), 9, [0, 0, 0], "Every sample is blank"),
    ],
)
def test_equal_logits_prove_nothing_unless_the_input_moves_them(
    weights, bias, samples, cause, count, caplog
):
    stem = layer("stem", INPUT, [[[[weights[0]]]]], 5, bias=bias)
    runtime = IntegerRuntime(
        graph_of((1, 1, 1), 2, stem, layer("last", "stem", [[[[weights[1]]]]], 5))
    )
    split = Split.of(np.array(samples[:count], np.uint8).reshape(-1, 1, 1, 1, 1), ["a"] * count)
    found = compare(Altered(runtime, "lava", lambda output: None), runtime, split, ["a", "b"])[0]
    assert not found.spike_mismatches and found.passed == (cause is None)
    assert cause in caplog.text if cause else not caplog.text


def test_copies_of_one_sample_verify_nothing(bundle, test, caplog):
    runtimes = (staer.load_runtime(bundle, name) for name in ("onnx", "torch"))
    copies = Split.of(test.spread(1).read().repeat(6, axis=0), CLASSES)
    assert not compare(*runtimes, copies, CLASSES)[0].passed
    assert "Every sample is the same" in caplog.text


def test_agreeing_on_the_only_class_is_said_to_prove_little(bundle, test, caplog):
    runtime = staer.load_runtime(bundle, "integer")

    def alter(output):
        output.logits[..., 1:] = output.logits[..., :1] - 1

    pair = (Altered(runtime, name, alter) for name in ("onnx", "torch"))
    compare(*pair, test.of_classes("0"), ["0"])
    assert "knows only one class" in caplog.text


def test_low_agreement_is_said_though_the_accuracies_match(verdict, bundle, test, caplog):
    assert verdict("integer", "torch", lambda output: None).passed and not caplog.text
    runtime, targets = staer.load_runtime(bundle, "integer"), test.targets(CLASSES)

    def wrong_by(shift):
        def alter(output):
            output.logits[:86] = np.eye(6)[(targets[:86] + shift) % 6, None]

        return alter

    pair = Altered(runtime, "integer", wrong_by(1)), Altered(runtime, "torch", wrong_by(2))
    assert compare(*pair, test, CLASSES)[0].passed
    assert "only 60.2% of integer's predictions" in caplog.text and "`epochs`" in caplog.text


@pytest.mark.parametrize("name", ["onnx", "integer"])
def test_the_self_check_sees_logits_that_are_off_by_a_hundredth(bundle, name):
    def alter(output):
        output.logits[:] *= 1.01

    runtime, opened = staer.load_runtime(bundle, name), staer.open_bundle(bundle)
    assert passes_self_check(runtime, opened)
    assert not passes_self_check(Altered(runtime, name, alter), opened)


def test_a_runs_scores_are_those_of_its_bundles_logits(run, test):
    results, targets = staer.inspect(run)["metrics"]["runtimes"]["integer"], test.targets(CLASSES)
    integer, reference = (
        staer.load_runtime(run / "bundles/task-03", name).run(test.read()).logits.mean(axis=1)
        for name in ("integer", "torch")
    )
    for task in range(3):
        own, first = targets // 2 == task, 2 * task
        among_all = integer[own].argmax(axis=1) == targets[own]
        among_two = integer[own, first : first + 2].argmax(axis=1) == targets[own] - first
        assert results["class_il"]["matrix"][-1][task] == pytest.approx(100 * among_all.mean())
        assert results["task_il"]["matrix"][-1][task] == pytest.approx(100 * among_two.mean())
    assert results["task_il"]["faa"] > results["class_il"]["faa"]
    assert results["confusion"] == confusion_matrix(targets, integer.argmax(axis=1)).tolist()
    same = integer.argmax(axis=1) == reference.argmax(axis=1)
    assert results["agreement"][-1] == pytest.approx(100 * same.mean())


def test_the_oracle_aligns_old_samples_alone_and_its_control_only_masks(tmp_path):
    data, run = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    arrays = dict(np.load(data))
    np.savez(data, **arrays | {"x_test": arrays["x_train"], "y_test": arrays["y_train"]})
    settings = TINY | {"width": 4, "buffer": 40, "aligner.learning_rate": 3e-2}
    oracle = staer.train(data, run, **settings, method="elastic")["oracle"]

    runtime = staer.load_runtime(run / "bundles/task-02", "torch")
    test = staer.load_dataset(data).test
    targets, latents = test.targets(list("0123")), latents_of(runtime.network, test.read())
    control = read_tensors(run / "checkpoints/task-02.safetensors", CHECKPOINT_FORMAT)[0][
        "readout/unaligned/head"
    ]
    for task, moved in enumerate([runtime.aligner.align(torch.tensor(latents)).numpy(), latents]):
        own, first = targets // 2 == task, 2 * task
        aligned = (moved.mean(axis=1) @ runtime.graph.head.weight.T).argmax(axis=1)
        masked = (latents.mean(axis=1) @ control[first : first + 2].T).argmax(axis=1) + first
        for name, answers in {"aligned": aligned, "masking_control": masked}.items():
            expected = 100 * (answers == targets)[own].mean()
            assert oracle[name]["matrix"][-1][task] == pytest.approx(expected)
