"""Each check fails just past its limit, and each score is what the logits give."""

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix

import staer_neuro as staer
from runtimes import Altered
from samples import TINY, write_npz
from staer_export.files import read_tensors
from staer_hardware.parity import Mismatch, compare
from staer_hardware.self_check import passes_self_check
from staer_neuro.networks.build import latents_of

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
    control = read_tensors(run / "checkpoints/task-02.safetensors")[0]["readout/unaligned/head"]
    for task, moved in enumerate([runtime.aligner.align(torch.tensor(latents)).numpy(), latents]):
        own, first = targets // 2 == task, 2 * task
        aligned = (moved.mean(axis=1) @ runtime.graph.head.weight.T).argmax(axis=1)
        masked = (latents.mean(axis=1) @ control[first : first + 2].T).argmax(axis=1) + first
        for name, answers in {"aligned": aligned, "masking_control": masked}.items():
            expected = 100 * (answers == targets)[own].mean()
            assert oracle[name]["matrix"][-1][task] == pytest.approx(expected)
