"""What is deployed in place of the last step's network: the average, and the fitted head."""

import numpy as np
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import staer_neuro as staer
from learners import new_learner
from reference import Reference
from samples import TINY, write_npz
from staer_datasets import Split
from staer_export.formats import read_tensors
from staer_neuro.learning.heads import balanced_head
from staer_neuro.learning.learner import learn_task
from staer_neuro.learning.memory import Memory
from staer_neuro.networks.build import latents_of, weights_of
from staer_neuro.recipe import ResolvedAugmentation
from staer_neuro.runs.store import CHECKPOINT_FORMAT


def test_the_average_follows_each_step_and_gets_statistics_of_its_own():
    settings = {"width": 3, "steps": 2, "batch_size": 4, "buffer": 20, "average": 0.4}
    learner = new_learner(**settings, method="er")
    samples = np.random.default_rng(0).integers(0, 256, (32, 1, 1, 5, 5), np.uint8)
    names = ("nodes.stem_conv.weight", "nodes.block8b_norm.bias", "head")
    expected = dict.fromkeys(names, 0)
    # It reaches back 0.4 of 8 steps. In the first task it leaves the random start faster.
    for classes, rates in [("ab", 4 / np.arange(4, 12)), ("abc", [1 / 3.2] * 8)]:
        learner.begin_task(len(classes))
        if classes == "abc":
            expected["head"] = np.vstack([expected["head"], learner.network.head[2:].detach()])
        losses = learn_task(learner, Split.of(samples, list(classes[-2:]) * 16), list(classes))
        for _, rate in zip(losses, rates, strict=True):
            now = weights_of(learner.network)
            expected = {name: (1 - rate) * expected[name] + rate * now[name] for name in names}
        for name in names:
            np.testing.assert_allclose(weights_of(learner.average)[name], expected[name], atol=1e-6)
            assert np.abs(now[name] - expected[name]).max() > 1e-3

    kernel = torch.tensor(expected["nodes.stem_conv.weight"])
    pixels = torch.tensor(learner.method.memory["samples"][:, 0] / 255, dtype=kernel.dtype)
    drive = torch.nn.functional.conv2d(pixels, kernel, padding=1)
    mean, variance = Reference(learner.average).running["nodes.stem_norm"]
    np.testing.assert_allclose(mean, drive.mean(dim=(0, 2, 3)), atol=1e-5)
    np.testing.assert_allclose(variance, drive.var(dim=(0, 2, 3)), atol=1e-5)


def discriminant(latents, targets):
    """scikit-learn's, with equal priors. Its shrunk covariance is half of ours."""
    peer = LinearDiscriminantAnalysis("lsqr", shrinkage=0.5).fit(latents, targets)
    scores = (peer.decision_function(latents) - np.log(peer.priors_)) / 2
    return scores - scores.mean(axis=1, keepdims=True)


class PixelsAsLatents(torch.nn.Module):
    classes, head = 3, torch.zeros(3, 6)

    def features(self, samples):
        return torch.tensor(samples).flatten(2) / 255


def memory_of(counts):
    rng, targets = np.random.default_rng(0), np.repeat([0, 1, 2], counts)
    pixels = rng.integers(0, 60, (3, 6))[targets] + rng.integers(0, 30, (len(targets), 6))
    pixels[:, 1] += pixels[:, 0]
    pixels[:, -1] = 255  # so that the bias has something steady to ride on
    memory = Memory(len(targets))
    memory.replace({"samples": pixels.astype("u1").reshape(-1, 1, 1, 2, 3), "targets": targets})
    return memory


def test_the_balanced_head_is_a_linear_discriminant_with_equal_priors():
    memory = memory_of([5, 12, 40])
    head = balanced_head(
        PixelsAsLatents(), memory, ResolvedAugmentation(), np.random.default_rng(0)
    )
    latents = memory["samples"].reshape(-1, 6) / 255
    scores = latents @ head.T
    expected = discriminant(latents, memory["targets"])
    np.testing.assert_allclose(scores - scores.mean(axis=1, keepdims=True), expected, atol=0.02)


def test_one_stored_sample_stands_for_its_class_only_if_it_had_no_more():
    memory, rng = memory_of([1, 9, 9]), np.random.default_rng(0)
    memory.offered = np.array([50, 50, 50])
    assert balanced_head(PixelsAsLatents(), memory, ResolvedAugmentation(), rng) is None
    memory.offered[0] = 1
    head = balanced_head(PixelsAsLatents(), memory, ResolvedAugmentation(), rng)
    assert (memory["samples"][0].ravel() / 255 @ head.T).argmax() == memory["targets"][0] == 0


def test_elastics_head_is_fitted_on_what_it_reads(tmp_path):
    still = {"augment": {"shift": 0, "rotate": 0, "zoom": 0}, "precision": "fp32"}
    settings = TINY | still | {"width": 4, "buffer": 40, "aligner.learning_rate": 1e-2}
    settings |= {"selection": "reservoir"}
    staer.train(write_npz(tmp_path / "data.npz"), tmp_path / "run", **settings, method="elastic")
    state, _ = read_tensors(tmp_path / "run/checkpoints/task-02.safetensors", CHECKPOINT_FORMAT)
    runtime = staer.load_runtime(tmp_path / "run/bundles/task-02", "torch")
    samples, targets = state["memory/samples"], state["memory/targets"]

    def misfit(scores, latents):
        scores, expected = scores.mean(axis=1), discriminant(latents.mean(axis=1), targets)
        scores = scores - scores.mean(axis=1, keepdims=True)
        return np.abs(scores - expected).mean() / np.abs(expected).mean()

    plain = latents_of(runtime.network, samples)
    moved = runtime.aligner.lowered(np.eye(plain.shape[-1], dtype="f4")).logits(plain)
    control = state["readout/unaligned/head"]
    assert misfit(runtime.run(samples).logits, moved) < 0.1 < misfit(moved @ control.T, moved)
    assert misfit(plain @ control.T, plain) < 0.1
