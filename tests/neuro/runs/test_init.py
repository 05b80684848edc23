"""Learning goes on from the weights of a run, a bundle or a NIR file."""

import shutil
import tarfile
from pathlib import Path

import nir
import numpy as np
import pytest

import staer_neuro as staer
from processes import contents
from samples import write_npz, write_recordings
from staer_datasets.preprocessing import parse_preprocessing
from staer_export.graph import Delay, LinearHead
from staer_neuro.learning.learner import Learner
from staer_neuro.methods import METHODS
from staer_neuro.runs.store import Run

pytestmark = pytest.mark.filterwarnings("ignore:.*nir")
QUICK = {"epochs": 1, "buffer": 8, "batch_size": 8, "deploy": "none", "head": "trained"}
# It learns nothing, so what comes out is what it started from.
STILL = QUICK | {"optimiser": "sgd", "learning_rate": 1e-30, "average": 0, "method": "sgd"}
RNG = np.random.default_rng(0)
FIRST, BACK, LAST = (RNG.uniform(-1, 1.3, s).astype("f4") for s in [(7, 36), (7, 7), (4, 7)])


@pytest.fixture
def data(tmp_path):
    return write_npz(tmp_path / "data.npz", count=4)


@pytest.fixture
def model(tmp_path):
    """Recurrent, with an output neuron for each class."""

    def lif(count):
        ones = np.ones(count, "f4")
        return nir.LIF(tau=2e-3 * ones, r=ones, v_leak=0 * ones, v_threshold=ones)

    nodes = {"input": nir.Input(np.array([36])), "first": nir.Linear(FIRST), "hidden": lif(7)}
    nodes |= {"last": nir.Linear(LAST), "votes": lif(4), "output": nir.Output(np.array([4]))}
    edges = [*zip(nodes, list(nodes)[1:], strict=False), ("hidden", "back"), ("back", "hidden")]
    nir.write(tmp_path / "model.nir", nir.NIRGraph(nodes | {"back": nir.Linear(BACK)}, edges))
    return tmp_path / "model.nir"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for name in ("bbd59d3", "format-1"):
        with tarfile.open(Path(__file__).parents[2] / f"stored/{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
    return folder


def logits(bundle, samples):
    return staer.load_runtime(bundle, "torch").run(samples).logits


def test_a_recurrent_file_starts_from_its_weights_and_says_what_was_assumed(model, data, caplog):
    out = model.with_name("run")
    staer.train(data, out, network=model, steps=5, tasks=[[2, 0]], reset="subtract", **STILL)
    assert "Assumed: A step of 1 ms" in caplog.text and "hard reset" not in caplog.text
    recipe, graph = Run(out).recipe, Run(out).graph
    assert (recipe.dt, recipe.reset, recipe.max_spikes, recipe.steps) == (1e-3, "subtract", 1, 5)
    assert any(isinstance(node, Delay) for node in graph.nodes)

    samples = staer.load_dataset(data).test.read()
    drive, expected = samples.reshape(-1, 36) / 255 @ FIRST.T, []
    potential = spikes = np.zeros_like(drive)
    for _ in range(5):
        potential = (potential - spikes + drive + spikes @ BACK.T) / 2
        spikes = (potential > 1).astype(float)
        expected.append(spikes @ LAST[list(map(int, Run(out).plan.classes(1)))].T)
    assert 0.1 < spikes.mean() < 0.9
    found, expected = logits(out, samples), np.stack(expected, 1)
    np.testing.assert_allclose(
        found / np.abs(found).max(), expected / np.abs(expected).max(), atol=1e-5
    )


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].trains_weights])
def test_every_method_goes_on_from_a_file(model, data, method):
    out, settings = model.with_name("run"), {"method": method, "aligner.iterations": 2}
    metrics = staer.train(data, out, network=model, steps=3, **QUICK | settings)
    assert len(metrics["tasks"]) == 2
    before = Run(out).graph.by_name["first"].weight
    after = staer.load_runtime(out, "torch").network.graph().by_name["first"].weight
    assert 0 < np.abs(after - before).max() < 0.05


def test_a_known_row_arrives_with_its_class_and_resuming_is_exact(model, data, monkeypatch):
    bundle = staer.import_nir(model, model.with_name("bundle"), steps=3, image_size=(6, 6)).path
    out, unbroken = model.with_name("run"), model.with_name("unbroken")
    settings = QUICK | {"init": bundle, "checkpoint_minutes": 0, "batch_size": 4}
    staer.train(data, unbroken, **settings)
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        state = Learner.state
        patched.setattr(Learner, "state", lambda s: 1 / 0 if s.step == s.task == 2 else state(s))
        staer.train(data, out, **settings)
    shutil.rmtree(bundle)
    staer.train(data, out, **settings)
    assert contents(out) == contents(unbroken)
    head, rows = staer.open_bundle(out / "bundles/task-02").weights()["head"], Run(out).known_rows
    assert 0 < np.abs(head - [rows[label] for label in "0123"]).max() < 0.05
    assert np.corrcoef(head.ravel(), LAST.ravel())[0, 1] > 0.99


@pytest.mark.parametrize("source", ["images", "events.bundle"])
def test_a_released_run_or_bundle_is_where_learning_starts(released, data, tmp_path, source):
    name, out = source.partition(".")[0], tmp_path / "run"
    manifest = staer.open_bundle(released / f"{name}.bundle").manifest
    data = write_recordings(tmp_path / "events", count=1) if name == "events" else data
    layers = len(staer.open_bundle(released / f"{name}.bundle").graph.layers)
    tasks = [manifest.classes]
    staer.train(data, out, init=released / source, tasks=tasks, freeze=layers, **STILL)
    started = staer.open_bundle(out / "bundles/task-01").manifest
    assert all(started.network[key] == manifest.network[key] for key in ("width", "steps", "mean"))
    assert parse_preprocessing(started.input) == parse_preprocessing(manifest.input)
    assert started.network["init"] != "identity"
    with np.load(released / "logits.npz") as then:
        found = logits(out, then[f"{name}/samples"])
        np.testing.assert_allclose(found, then[f"{name}/torch"], 0, 1e-4)


def test_a_folder_that_is_named_like_a_network_is_a_folder(released, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(released / "images.bundle", "speck")
    staer.train(data, "run", init="speck", tasks=[[0, 1]], **STILL)
    assert Run(Path("run")).recipe.init == "./speck"


def test_an_aligner_is_left_behind(released, data, tmp_path):
    source = next(
        path.parent for path in released.glob("*/manifest.json") if "." not in path.parent.name
    )
    assert not isinstance(staer.open_bundle(source).graph.head, LinearHead)
    staer.train(data, tmp_path / "run", init=source, tasks=[[0, 1]], **STILL)
    bundle = staer.open_bundle(tmp_path / "run/bundles/task-01")
    assert isinstance(bundle.graph.head, LinearHead)


@pytest.mark.parametrize(
    "flag",
    ["--width=3", "--ann", "--network=convnet", "--steps=5", "--set=decay=0.9", "--window=9"],
)
def test_what_contradicts_the_source_is_refused(released, data, tmp_path, cli, flag):
    out, source = tmp_path / "run", released / "images.bundle"
    result = cli("train", "--data", data, "--out", out, "--init", source, flag)
    assert result.refused(f"the network of {source} has", "Leave it out") and not out.exists()
