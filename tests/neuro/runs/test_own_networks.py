"""A user's module or NIR file gets the whole loop, and is never read again once it is stored."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from norse.torch import (
    ConvNet,
    LIFBoxCell,
    LIFCell,
    LIFFeedForwardState,
    LIFParameters,
    SequentialState,
    lif_feed_forward_step,
)
from torch import nn

import staer_neuro as staer
from conftest import made_once
from processes import contents, kill, start, wait_for
from samples import write_npz
from staer_export.graph import Conv, Dense
from staer_neuro.networks.runtime import from_bundle
from staer_neuro.runs.store import Run
from staer_neuro.sweeps.grid import load_all, read_grid
from staer_neuro.sweeps.rows import Basis, read_rows

SMALL = {"epochs": 1, "buffer": 12, "batch_size": 8, "min_steps": 1, "steps": 3, "deploy": "none"}
SOURCE = """
from norse.torch import LIFBoxCell, SequentialState
from torch import nn

def make(shape):
    return SequentialState(
        nn.Conv2d(shape[0], 3, 3, padding=1), nn.BatchNorm2d(3), nn.Dropout(0.1),
        LIFBoxCell(dt=0.005), nn.Flatten(),
    )
"""


@pytest.fixture
def data(tmp_path):
    return write_npz(tmp_path / "data.npz", count=8)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "net.py").write_text(SOURCE)
    return tmp_path / "net.py"


@pytest.fixture(scope="session")
def own_run(shared):
    """Its Python file is gone."""

    def train(folder):
        folder.mkdir()
        (folder / "net.py").write_text(SOURCE)
        data = write_npz(folder / "data.npz", count=8)
        staer.train(data, folder / "run", network=f"{folder}/net.py:make", **SMALL)
        (folder / "net.py").unlink()

    return made_once(shared, "own", train) / "run"


def two_layers(shape=(1, 6, 6)):
    first, second = nn.Conv2d(shape[0], 2, 3, padding=1), nn.Linear(72, 5)
    for layer in (first, second):
        nn.init.uniform_(layer.weight, -1, 2)
    cells = LIFBoxCell(dt=0.005), LIFBoxCell(dt=0.005)
    return SequentialState(first, cells[0], nn.Flatten(), second, cells[1])


def weights_in(graph):
    return [node.weight for node in graph.nodes if isinstance(node, Conv | Dense)]


class Stepped(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.conv, self.p = nn.Conv2d(shape[0], 8, 3), LIFParameters(v_th=torch.tensor(0.2))

    def forward(self, x, state=None):
        state = state or LIFFeedForwardState(torch.zeros(()), torch.zeros(()))
        z, state = lif_feed_forward_step(self.conv(x), state, self.p)
        return z.flatten(1), state


@pytest.mark.parametrize("network", [Stepped, lambda shape: ConvNet(feature_size=shape[1])])
def test_norses_convnet_and_its_step_function_learn_digits(tmp_path, network):
    settings = {"tasks": [[0, 1, 2]], "method": "sgd", "epochs": 12, "limit": 40, "deploy": "none"}
    metrics = staer.train(
        "digits", tmp_path / "run", network=network, image_size="16x16", **settings
    )
    assert metrics["runtimes"]["torch"]["class_il"]["matrix"][0][0] > 80


def test_a_killed_run_resumes_bit_for_bit_with_its_file_gone(own_run, data, file, monkeypatch):
    out = file.with_name("run")
    process = start("train", data, out, network=f"{file}:make", **SMALL, checkpoint_minutes=0)
    wait_for((out / "checkpoints/partial.safetensors").exists)
    assert kill(process)
    file.unlink()
    monkeypatch.chdir(out)
    staer.train(data, out, network="../net.py:make", **SMALL)
    for part in ("checkpoints", "bundles"):
        assert contents(out / part) == contents(own_run / part)


def test_it_learns_more_exports_and_reports_with_its_file_gone(own_run, tmp_path):
    new, copy = write_npz(tmp_path / "new.npz", [4, 5], count=8, first=4), tmp_path / "copy"
    metrics = staer.learn(own_run, new, out=copy, from_task=1, epochs=1)
    assert metrics["tasks"] == [["0", "1"], ["4", "5"]]
    bundle = staer.export(copy, tmp_path / "bundle")
    shutil.rmtree(copy)
    assert staer.verify(bundle, new, "onnx").agreement == 100
    assert staer.inspect(bundle.path)["self_check"] == {"onnx": True, "integer": True}
    assert "net.py:make" in staer.report(own_run, tmp_path / "page.html").read_text()


def test_the_example_learns_and_is_exact_on_lava(tmp_path):
    network = f"{Path(__file__).parents[3]}/examples/norse_network.py:network"
    settings = {"image_size": [16, 16], "tasks": [[0, 1]], "epochs": 4, "to": "lava"}
    metrics = staer.train("digits", tmp_path / "run", network=network, **settings)
    assert metrics["runtimes"]["integer"]["class_il"]["faa"] >= 90
    found = staer.verify(tmp_path / "run", "digits", "lava", samples=2)
    assert found.passed and found.spike_mismatches == 0


def test_the_recipe_and_the_manifest_claim_only_what_is_true(own_run, cli):
    data = own_run.with_name("data.npz")
    flags = [f"--set={key}={value}" for key, value in SMALL.items()]
    flags += ["--network=net.py:make", "--width=64", "--set=decay=0.9"]
    result = cli("train", "--data", data, "--out", own_run, *flags)
    assert result.status == 0 and "`decay`, `width`: no effect on net.py:make" in result.err
    recipe = tomllib.loads((own_run / "recipe.toml").read_text())
    for claims in (recipe, staer.open_bundle(own_run / "bundles/task-02").manifest.network):
        assert not {"width", "decay", "threshold", "reset", "init", "ann"} & set(claims)
        assert (claims["network"], claims["steps"]) == ("net.py:make", 3)
    pixels = np.load(data)["x_train"][:16].astype(float)
    assert Run(own_run).graph.input_rms == pytest.approx(np.sqrt((pixels**2).mean()), rel=1e-4)


def test_a_changed_file_is_not_run_and_another_is_refused(own_run, data, file, caplog):
    staer.train(data, own_run, network=f"{file}:make", **SMALL)
    assert "has changed" not in caplog.text
    file.write_text("raise SystemExit")
    staer.train(data, own_run, network=f"{file}:make", **SMALL)
    assert "The network that is stored there is used" in caplog.text
    for network in (f"{file}:other", "convnet"):
        with pytest.raises(staer.RunError, match=r"`network` was 'net\.py:make' and is now"):
            staer.train(data, own_run, network=network, **SMALL)


def test_a_start_that_was_cut_short_is_made_anew(own_run, data, file):
    (out := file.with_name("run")).mkdir()
    shutil.copy(own_run / "run.json", out)
    (out / "network.safetensors").write_bytes(b"of another start")
    (recipe := file.with_name("recipe.toml")).write_text('network = "net.py:make"')
    staer.train(data, out, recipe, **SMALL, tasks=[[0, 1]])  # and the path starts at the recipe
    assert contents(out)["network.safetensors"] == contents(own_run)["network.safetensors"]


@pytest.mark.parametrize("named", ["net.py:make", "../net.py:make"])
def test_a_recipe_that_names_a_python_file_runs_nothing(own_run, data, tmp_path, cli, named):
    run = shutil.copytree(own_run, tmp_path / "run")
    for folder in (run, tmp_path):
        (folder / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n{SOURCE}")
    recipe, stored = run / "recipe.toml", run / "network.safetensors"
    recipe.write_text(recipe.read_text().replace("net.py:make", named))
    commands = [
        ["export", run, "--out", tmp_path / "out"],
        ["learn", run, "--data", write_npz(tmp_path / "new.npz", [4, 5], first=4)],
        ["train", "--data", data, "--out", run, "--recipe", recipe],
        ["train", "--data", data, "--out", tmp_path / "out", "--recipe", recipe],
        ["train", "--data", data, "--out", tmp_path / "out", "--init", run],
    ]
    stored.write_bytes(stored.read_bytes()[:-9])
    assert cli(*commands[0]).refused(stored, "is damaged")
    stored.unlink()
    assert all(cli(*command).refused(stored, "is missing") for command in commands)
    assert cli("inspect", run).status == 0
    assert not (tmp_path / "ran").exists() and not (tmp_path / "out").exists()


def test_a_module_in_python_keeps_its_weights_and_frozen_layers_stay(data, tmp_path):
    torch.manual_seed(0)
    module = two_layers()
    given = [layer.weight.detach().numpy().copy() for layer in (module[0], module[3])]
    staer.train(data, tmp_path / "run", network=module, freeze=1, tasks=[[0, 1]], **SMALL)
    assert np.array_equal(module[3].weight.detach(), given[1])
    started = weights_in(Run(tmp_path / "run").graph)
    ended = weights_in(
        from_bundle(staer.open_bundle(tmp_path / "run/bundles/task-01")).network.graph()
    )
    assert all(map(np.array_equal, started, given))
    assert list(map(np.array_equal, ended, given)) == [True, False]


def test_why_integer_is_left_out_is_said(data, tmp_path, caplog):
    def network(shape):
        pooled = nn.Conv2d(shape[0], 2, 3), nn.MaxPool2d(2)
        return SequentialState(*pooled, LIFBoxCell(dt=0.005), nn.Flatten())

    settings = SMALL | {"deploy": None, "tasks": [[0, 1]]}
    metrics = staer.train(data, tmp_path / "run", network=network, **settings)
    assert list(metrics["runtimes"]) == ["torch", "onnx"]
    assert "`integer` is left out" in caplog.text and "Pool after the neurons" in caplog.text


def biased_current(shape):
    return SequentialState(nn.Conv2d(1, 2, 3, bias=False), nn.BatchNorm2d(2), LIFCell())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {"network": "resnet20"},
            "vgg, speck, transformer, temporal, MODEL.nir, MODEL.onnx, timm:NAME or FILE.py",
        ),
        ({"network": "gone.nir"}, "no such file. Give resnet19"),
        ({"network": "net.py"}, "names no function"),
        ({"network": "net.py:other"}, "has no function `other`"),
        ({"network": "python:Net"}, "passed in Python"),
        ({"network": lambda shape: 3}, "returned int"),
        ({"init": "plane"}, "no such folder. Give identity, plain, or"),
        ({"init": "."}, "has no manifest.json"),
        ({"network": two_layers, "ann": True}, "`ann`"),
        ({"network": two_layers, "freeze": 3}, "`freeze` is 3"),
        ({"network": two_layers, "mean": [1, 2]}, "`mean` has 2 values"),
        ({"network": two_layers, "mean": [30], "deploy": "integer"}, "shifts values"),
        ({"network": two_layers, "round_by": "channel", "to": "lava"}, "differ by neuron"),
        ({"network": biased_current, "to": "netx"}, "has a bias"),
        ({"network": "convnet", "steps": 4000}, "--method derpp"),
    ],
)
def test_a_refusal_leaves_no_folder(data, file, monkeypatch, settings, words):
    monkeypatch.chdir(file.parent)
    refusals = staer.RecipeError, staer.ExportError, staer.BundleError
    with pytest.raises(refusals, match=words):
        staer.train(data, "run", **SMALL | settings)
    assert not file.with_name("run").exists()


def test_a_name_of_nothing_is_refused_before_torch_loads(tmp_path):
    program = """
import sys
from staer_neuro.cli import main
for flag in ("--network=convnt", "--network=gone.py:make", "--init=gone"):
    try:
        main(["train", "--data=absent", "--out=run", flag])
    except SystemExit as stopped:
        assert stopped.code == 2 and "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and done.stderr.count(b"can't be") == 3, done.stderr


def test_a_sweep_tells_contents_apart_and_outlives_the_file(data, file, tmp_path, monkeypatch):
    (grid := tmp_path / "grid.toml").write_text(
        'data = "data.npz"\n[settings]\nnetwork = "net.py:make"\ntasks = [[0, 1]]\n'
        'epochs = 1\nsteps = 2\ndeploy = "none"\nmethod = "sgd"'
    )

    def key():
        source, (job,) = read_grid(grid)
        (loaded,) = load_all(source, [job.recipe], tmp_path / "out")
        return Basis.of(job.recipe, loaded.dataset, loaded.fingerprint, loaded.origin).key

    table = staer.sweep(grid, tmp_path / "out")["table"]
    (row,) = read_rows(tmp_path / "out/rows.jsonl")
    assert key() == row and table[0]["faa"] is not None
    file.write_text(SOURCE.replace("0.005", "0.006"))
    assert key() != row
    file.unlink()
    monkeypatch.chdir(tmp_path / "out")
    assert staer.sweep("../grid.toml", ".")["table"] == table
