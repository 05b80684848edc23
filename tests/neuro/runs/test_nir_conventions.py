"""An import's score on labelled data settles what its file left open, or fails it."""

import nir
import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch.export_nir import export_to_nir
from torch import nn

import staer_neuro as staer
from samples import events_of
from staer_neuro.runs.store import Run

pytestmark = pytest.mark.filterwarnings("ignore")


def save(path, x, y):
    np.savez(path, x_train=x, y_train=y, x_test=x, y_test=y)
    return path


def write_dense(path, weight, neurons=None):
    ones = np.ones(len(weight), np.float32)
    nodes = nir.Linear(weight.astype(np.float32)), neurons or nir.IF(ones, ones)
    nir.write(path, nir.NIRGraph.from_list(*nodes))
    return path


@pytest.fixture(scope="module")
def zeroing(tmp_path_factory):
    """snnTorch's neurons with a reset to zero, and sequences that are labelled by their answers."""
    torch.manual_seed(0)
    beta, threshold = torch.full([30], 0.9), torch.ones(30)
    cells = snn.Leaky(beta, threshold, init_hidden=True, reset_mechanism="zero")
    module = nn.Sequential(nn.Linear(12, 30), cells, nn.Linear(30, 3, bias=False))
    x = (torch.rand(200, 20, 12) < torch.rand(200, 1, 12)).float()
    with torch.no_grad():
        module[0].weight.mul_(4)
        rates = torch.stack([module[:2](frame) for frame in x.unbind(1)]).mean(0)
        mean = nn.functional.normalize(rates.mean(0), dim=0)
        module[2].weight.sub_(torch.outer(module[2].weight @ mean, mean))  # no class is favoured
        y = module[2](rates).argmax(1)
    path = tmp_path_factory.mktemp("zeroing") / "model.nir"
    nir.write(path, export_to_nir(module, torch.ones(1, 12), ignore_dims=[0]))
    return path, x.numpy().astype(np.uint8), y.numpy()


@pytest.fixture
def rows(tmp_path):
    """Images in which a class has its own bright row, and weights that add up each row."""
    y = np.arange(40) % 4
    x = np.random.default_rng(0).integers(0, 60, (40, 4, 4), np.uint8)
    x[np.arange(40), y] += 150
    return save(tmp_path / "rows.npz", x, y), np.eye(4).repeat(4, axis=1) / 4


@pytest.fixture(scope="module")
def mnist(real_data, tmp_path_factory):
    dataset = staer.load_dataset(real_data / "mnist")
    splits = {
        "train": dataset.train.select(slice(1000)),
        "test": dataset.test.select(slice(-1000, None)),
    }
    arrays = {f"x_{name}": split.read()[:, 0, 0] for name, split in splits.items()}
    arrays |= {f"y_{name}": split.labels.astype(int) for name, split in splits.items()}
    np.savez(path := tmp_path_factory.mktemp("mnist") / "mnist.npz", **arrays)
    return path


@pytest.mark.parametrize(("name", "theirs"), [("spikingjelly_if", 90.2), ("rockpool_lif", 65.8)])
def test_an_import_scores_as_in_its_library(real_data, mnist, tmp_path, name, theirs):
    bundle = staer.import_nir(real_data / f"nir/{name}_mnist.nir", tmp_path, mnist, steps=8)
    assert staer.evaluate(bundle, mnist, "onnx").accuracy == pytest.approx(theirs, abs=0.11)
    assert staer.evaluate(bundle, mnist, "integer").accuracy == pytest.approx(theirs, abs=1)


def test_the_score_finds_a_reset_that_is_not_the_default(cli, zeroing, tmp_path):
    model, x, y = zeroing
    data = save(tmp_path / "d.npz", x, y)
    result = cli("import", model, "--data", data, "--out", tmp_path / "b", "--json")
    assert result.json["score"] == {"accuracy": 100, "samples": 200, "on": "training"}
    assert result.json["network"]["reset"] == "hard"
    assert result.json["assumed"][0].startswith("--reset hard, which scores 100.0% on 200 training")
    given = cli(
        "import", model, "--data", data, "--out", tmp_path / "c", "--json", "--reset", "soft"
    )
    assert given.json["network"]["reset"] == "soft" and given.json["score"]["accuracy"] < 95


def test_train_reads_a_file_as_import_does(zeroing, tmp_path):
    model, x, y = zeroing
    quick = {"epochs": 1, "deploy": "none", "classes_per_task": 3, "method": "sgd"}
    staer.train(save(tmp_path / "d.npz", x, y), tmp_path / "run", network=model, **quick)
    assert (Run(tmp_path / "run").recipe.reset, Run(tmp_path / "run").recipe.dt) == ("hard", 1e-4)


def test_the_score_finds_the_scaling_of_pixels(rows, tmp_path):
    data, weight = rows
    bundle = staer.import_nir(write_dense(tmp_path / "m.nir", weight / 255), tmp_path / "b", data)
    assert bundle.manifest.network["std"] == [1] and staer.evaluate(bundle, data).accuracy == 100


def write_late_events(root, split):
    """A class is the row of events that come after 5 ms. The file's step is snnTorch's 0.1 ms."""
    for label, number in np.ndindex(2, 12):
        (folder := root / f"data/{split}/{label}").mkdir(parents=True, exist_ok=True)
        times = np.array([0, *range(5000 + number, 9000, 500)])
        np.save(folder / f"{number}.npy", events_of(times, x=1, y=label * (times > 0), p=times > 0))
    weight, ones = np.zeros((2, 2, 2, 2)), np.ones(2, np.float32)
    weight[[0, 1], 1, [0, 1]] = 0.6
    neurons = nir.LIF(1e-3 * ones, 10 * ones, 0 * ones, ones)
    return write_dense(root / "m.nir", weight.reshape(2, -1), neurons), root / "data"


def test_the_score_finds_how_long_a_step_of_recordings_is(tmp_path):
    model, data = write_late_events(tmp_path, "train")
    bundle = staer.import_nir(model, tmp_path / "b", data, steps=10)
    assert (bundle.manifest.network["dt"], bundle.manifest.input["window"]) == (1e-3, 10)


def test_test_samples_are_scored_but_settle_nothing_and_give_no_statistics(cli, tmp_path):
    model, data = write_late_events(tmp_path, "test")
    command = "import", model, "--data", data, "--out", tmp_path / "b", "--steps", 10, "--json"
    failed = cli(*command)
    assert failed.status == 1 and "--dt 0.001 (100.0%)" in failed.err
    found = cli(*command, "--dt", 0.001).json
    assert found["score"] == {"accuracy": 100, "samples": 24, "on": "test"}
    assert "statistics.safetensors" not in found["files"]


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--set std=[1e6]", "no `std` (100.0%)"),
        ("--steps 1", "no --steps (100.0%)"),
        ("--set classes=1,2,3,0", "--set classes=0,1,2,3 (100.0%)"),
    ],
)
def test_a_score_near_chance_fails_and_names_what_does_better(cli, rows, tmp_path, flags, remedy):
    data, weight = rows
    model = write_dense(tmp_path / "m.nir", weight / 2000 if "steps" in flags else weight)
    flags += " --set std=[1]" * ("steps" in flags)
    result = cli("import", model, "--data", data, "--out", tmp_path / "b", *flags.split())
    assert result.status == 1 and not (tmp_path / "b").exists()
    for words in ("m.nir: scores", "40 training samples", "chance is 25.0%", remedy):
        assert words in result.err


def test_the_wrong_library_fails_and_the_right_one_is_named(real_data, mnist, tmp_path):
    model = real_data / "nir/rockpool_lif_mnist.nir"
    with pytest.raises(staer.CheckFailed, match=r"no --from \(6.*--from rockpool"):
        staer.import_nir(model, tmp_path / "b", mnist, steps=8, library="nir")


def test_a_network_that_knows_nothing_fails_though_one_class_is_common(tmp_path):
    x, y = np.full((50, 4, 4), 99, np.uint8), np.arange(50) // 45
    model = write_dense(tmp_path / "m.nir", np.eye(2, 1).repeat(16, axis=1))
    with pytest.raises(staer.CheckFailed, match=r"90\.0% on 50 training.*No other --from"):
        staer.import_nir(model, tmp_path / "b", save(tmp_path / "d.npz", x, y))
