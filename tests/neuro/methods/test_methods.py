import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import staer_neuro as staer
from samples import TINY, write_images, write_npz
from staer_export.formats import read_tensors
from staer_export.graph import AlignedHead
from staer_neuro.methods import METHODS
from staer_neuro.networks.aligner import Aligner, fit_aligner
from staer_neuro.networks.build import latents_of
from staer_neuro.recipe import AlignerSettings
from staer_neuro.runs.store import CHECKPOINT_FORMAT

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"joint"}))
def test_learn_needs_only_the_run(tmp_path, method):
    old, out = write_npz(tmp_path / "old.npz", ["a", "b"]), tmp_path / "run"
    first = staer.train(old, out, **TINY, method=method, hal={"anchor_steps": 2})
    old.unlink()
    new = write_npz(tmp_path / "new.npz", ["b", "c"], first=1)  # a known class, and a new one
    metrics = staer.learn(out, new)
    assert metrics["tasks"] == [["a", "b"], ["b", "c"]]
    before, after = metrics["runtimes"]["onnx"]["class_il"]["matrix"]
    assert [before] == first["runtimes"]["onnx"]["class_il"]["matrix"] and None not in after
    manifests = [staer.open_bundle(out / f"bundles/task-0{k}").manifest for k in (1, 2)]
    assert manifests[1].classes == ["a", "b", "c"] and manifests[1].previous == manifests[0].hash
    assert staer.learn(out, new) == metrics


def test_learn_refuses_what_it_cannot_do(tmp_path, cli):
    old, new = write_npz(tmp_path / "old.npz"), write_npz(tmp_path / "new.npz", [7, 8])
    events = write_npz(tmp_path / "events.npz", shape=(4, 2, 6, 6))
    staer.train(old, tmp_path / "joint", **TINY, method="joint")
    assert cli("learn", tmp_path / "joint", "--data", new).refused("all the data at once")
    staer.train(old, tmp_path / "run", **TINY, keep_test=0, tasks=[[3, 2], [1, 0]])
    assert cli("learn", tmp_path / "run", "--data", new, "--set", "width=9").refused("`width`")
    assert cli("learn", tmp_path / "run", "--data", events).refused("trained on images")
    assert cli("learn", tmp_path, "--data", new).refused("not a run")
    # Old classes may collapse in so short a run. The status is then 1, and the JSON is printed.
    learnt = cli("learn", tmp_path / "run", "--data", new, "--deploy=onnx", "--json")
    metrics = json.loads(learnt.out)
    assert metrics["runtimes"]["integer"]["class_il"]["faa"] is None
    assert metrics["runtimes"]["torch"]["class_il"]["matrix"][-1][:2] == [None, None]


def test_icarl_deploys_the_nearest_mean(tmp_path):
    data = write_npz(tmp_path / "data.npz")
    staer.train(data, tmp_path / "run", **TINY | {"width": 4, "precision": "fp32"}, method="icarl")
    state, _ = read_tensors(tmp_path / "run/checkpoints/task-02.safetensors", CHECKPOINT_FORMAT)
    assert np.bincount(state["memory/targets"]).tolist() == [3, 3, 3, 3]
    bundle, test = tmp_path / "run/bundles/task-02", staer.load_dataset(data).test.read()

    def features(samples):
        latents = latents_of(staer.load_runtime(bundle, "torch").network, samples).mean(axis=1)
        return latents / np.linalg.norm(latents, axis=1, keepdims=True)

    means = features(state["memory/samples"]).reshape(4, 3, -1).mean(axis=1)
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    nearest = np.linalg.norm(features(test)[:, None] - means, axis=2).argmin(axis=1)
    deployed = staer.load_runtime(bundle, "onnx").run(test).logits.mean(axis=1).argmax(axis=1)
    assert deployed.tolist() == nearest.tolist() and len(set(nearest)) > 1


def test_the_aligner_moves_drifted_latents_back():
    rng = np.random.default_rng(0)
    before = rng.normal(0, 0.1, (200, 8)).astype(np.float32)
    old, now = before[:50] - 1, before + 1
    arrays = fit_aligner(before, now, old, AlignerSettings(iterations=150, learning_rate=3e-4), rng)
    head = Aligner(arrays).lowered(np.eye(8, dtype=np.float32))
    assert np.abs(head.align(now) - before).mean() < 0.7
    assert (
        (old @ head.gate + head.gate_bias).min() > 2 > -2 > (now @ head.gate + head.gate_bias).max()
    )


def test_elastic_runs_everywhere_and_never_sees_a_test_label(tmp_path):
    data = write_npz(tmp_path / "data.npz")
    arrays = dict(np.load(data))
    arrays["y_test"] = np.random.default_rng(0).permutation(arrays["y_test"])
    np.savez(tmp_path / "shuffled.npz", **arrays)
    settings = TINY | {"width": 4, "method": "elastic", "aligner.learning_rate": 1e-2}
    metrics = staer.train(data, tmp_path / "a", **settings)
    shuffled = staer.train(tmp_path / "shuffled.npz", tmp_path / "b", **settings)
    for name, results in metrics["runtimes"].items():
        predicted = np.sum(results["confusion"], axis=0)
        assert (np.sum(shuffled["runtimes"][name]["confusion"], axis=0) == predicted).all()
    assert set(metrics["oracle"]) == {"aligned", "masking_control"}

    bundle, other = (staer.open_bundle(tmp_path / name / "bundles/task-02") for name in "ab")
    assert isinstance(bundle.graph.head, AlignedHead)
    samples = staer.load_dataset(data).test.read()
    for name in ("torch", "onnx", "integer"):
        logits = [staer.load_runtime(b, name).run(samples).logits for b in (bundle, other)]
        np.testing.assert_array_equal(*logits)
    reference = staer.load_runtime(bundle, "torch")
    latents = latents_of(reference.network, samples)
    expected = reference.run(samples).logits
    assert np.abs(expected - latents @ bundle.graph.head.weight.T).max() > 0.01
    np.testing.assert_allclose(bundle.graph.head.logits(latents), expected, atol=1e-2)
    assert staer.verify(bundle, data, "onnx").max_logit_difference < 1e-2
    for name in ("lava", "netx"):
        assert staer.verify(bundle, data, name, samples=2).passed


def test_an_ann_is_refused_outside_onnx(tmp_path, cli):
    data, out = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    staer.train(data, out, **TINY, ann=True, network="resnet18")
    assert staer.verify(out / "bundles/task-02", data).max_logit_difference < 1e-3
    for target in ("nir", "lava", "netx"):
        assert cli("export", out, "--to", target, "--out", tmp_path / "b").refused("ANN")
    assert cli("eval", out / "bundles/task-02", "--data", data, "--runtime", "integer").refused(
        "ANN"
    )


@pytest.mark.parametrize("domains", ["rotated", "permuted", "folders"])
def test_domain_il_shares_its_classes(tmp_path, domains):
    data = write_images(tmp_path / "data/day", ["a", "b", "c"])
    if domains == "folders":
        data = shutil.copytree(data, tmp_path / "data/night").parent
    metrics = staer.train(data, tmp_path / "run", **TINY, domains=domains, domain_count=2)
    assert metrics["tasks"] == [["a", "b", "c"]] * 2 and len(set(metrics["domains"])) == 2
    for task, row in enumerate(metrics["runtimes"]["onnx"]["class_il"]["matrix"], 1):
        scored = staer.evaluate(tmp_path / f"run/bundles/task-0{task}", data)
        assert (scored.per_task, scored.samples) == (row, 18 * task)


def test_the_manuals_example_of_a_new_method(tmp_path, monkeypatch):
    page = (ROOT / "docs/adding-a-method.md").read_text().split("\n## ")[0]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(METHODS._own, "ace", None)  # so that it is taken out again
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(code, names)
    assert names["metrics"]["runtimes"]["onnx"]["class_il"]["faa"] > 60


@pytest.mark.parametrize("recipe", sorted((ROOT / "recipes").glob("*.toml")), ids=lambda p: p.stem)
def test_shipped_recipes_run(tmp_path, recipe):
    shape = (4, 2, 6, 6) if "nmnist" in recipe.name else (6, 6)
    data = write_npz(tmp_path / "data.npz", shape=shape)
    settings = (
        TINY
        | {"classes_per_task": 2, "deploy": "none"}
        | ({"channels": 3} if "cifar" in recipe.name else {})
    )
    assert len(staer.train(data, tmp_path / "run", recipe, **settings)["tasks"]) == 2
