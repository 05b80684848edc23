"""What a released version stored must open, whole, in every later one.

No archive in `stored/` is ever made again. Their data are the defaults of `write_npz` and
`write_recordings`.

`format-1.tar.xz`, by commit 1645fa3, is an ELASTIC run stopped within its third task, with a bundle
of its second in every format.

`bbd59d3.tar.xz` is by that commit's own code, unpacked with `git archive`. It has three runs, each
with steps=2, epochs=12, buffer=12, batch_size=4, precision="fp32" and augment.shift=0:

    images  STAER, width=2, tasks=[[0, 1], [2], [3]], stopped by Ctrl-C within its third task
    events  STAER on the recordings, network="resnet18", reset="soft", width=1, window=30
    ann     method="derpp", ann=True, width=1

`<run>.bundle` is each run's second task, for the runtimes in `RUNTIMES`. `logits.npz` holds eight
test samples for each, and what that commit's runtimes answered: Lava and netx to the first two.

`format-2.tar.xz`, by commit 1494269, has the same for one finished run, `convnet`, of width 2.

`format-3.tar.xz` has the same for `own`, a run of a recurrent Norse module whose file is gone, and
for `imported.bundle`, of a NIR file with a delay and several spikes a step, which has no run.

`c-1.tar.xz` has the first C sources and weights: `own.bundle` and `imported.bundle` of the archive
before, and `events.bundle` of bbd59d3's, each exported to `c`.

`taught-1.tar.xz` has the first statistics: `convnet` was exported, and taught a fifth class.

`speck-1.tar.xz` has the first `model.speck.nir`: `speck`, a run of that network at width 4 on the
recordings, and `started.bundle`, of a run that began from it and so holds a graph of format 4.

`rivals-1.tar.xz` has a run of each method that keeps more than samples: `gss`, `gdumb`, `hal` and
`clser`, each an ANN convnet of width 1.

`transformer-1.tar.xz` has the first graphs of format 5 and C sources of format 2: a run of that
network at width 2 and depth 1, and its bundle.
"""

import ast
import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

import staer_neuro as staer
from firmware import Library
from samples import write_npz, write_recordings
from staer_export.bundle.manifest import write_manifest
from staer_neuro.methods import METHODS

ROOT = Path(__file__).parents[3]
RUNTIMES = {
    "images": ["torch", "onnx", "integer", "lava", "netx"],
    "events": ["torch", "onnx", "integer", "lava"],
    "ann": ["torch", "onnx"],
}
DATA = {"images": "data.npz", "events": "recordings", "ann": "data.npz"}


def unpacked(name, folder):
    with tarfile.open(ROOT / "tests/stored" / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    write_npz(folder / "data.npz")
    return folder


@pytest.fixture
def stored(tmp_path):
    return unpacked("format-1", tmp_path)


@pytest.fixture
def released(tmp_path):
    write_recordings(tmp_path / "recordings")
    return unpacked("bbd59d3", tmp_path)


def assert_answers_as_released(released, name, bundle, runtimes):
    with np.load(released / "logits.npz") as then:
        for runtime in runtimes:
            expected = then[f"{name}/{runtime}"]
            samples = then[f"{name}/samples"][: len(expected)]
            logits = staer.load_runtime(bundle, runtime).run(samples).logits
            tolerance = 1e-4 if runtime in ("torch", "onnx") else 0  # floats' order of summing
            np.testing.assert_allclose(logits, expected, 0, tolerance, err_msg=runtime)


def matrix(metrics):
    return metrics["runtimes"]["onnx"]["class_il"]["matrix"]


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_released_bundle_gives_the_same_logits_on_every_runtime(released, name):
    assert_answers_as_released(released, name, released / f"{name}.bundle", RUNTIMES[name])


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_released_run_exports_the_same_network_and_verifies(released, name):
    formats = [runtime for runtime in RUNTIMES[name] if runtime not in ("torch", "integer")]
    bundle = staer.export(released / name, released / "anew", formats)
    # Lava takes seconds to start, and one network on it is enough.
    runtimes = RUNTIMES[name] if name == "images" else RUNTIMES[name][:3]
    assert_answers_as_released(released, name, bundle, runtimes)
    assert staer.verify(bundle, released / DATA[name]).agreement == 100


def test_a_released_run_resumes_within_its_task(released, monkeypatch):
    run, steps, loss = released / "images", [], METHODS["staer"].loss
    monkeypatch.setattr(METHODS["staer"], "loss", lambda *given: steps.append(1) or loss(*given))
    before = matrix(staer.inspect(run)["metrics"])
    after = matrix(staer.train(released / "data.npz", run, run / "recipe.toml"))
    assert (len(after), after[:2]) == (3, before) and min(after[2][:2]) >= 80
    assert len(steps) == 36 - 9  # it was stopped after nine


@pytest.mark.parametrize("name", ["events", "ann"])
def test_a_released_run_learns_on_and_reports(released, name):
    run = released / name
    before = matrix(staer.inspect(run)["metrics"])
    if name == "events":
        new = write_recordings(released / "new", ["new"], count=2)
    else:
        new = write_npz(released / "new.npz", ["new"], first=4)
    after = matrix(staer.learn(run, new, epochs=1))
    assert (len(after), after[:2]) == (3, before) and None not in after[2]
    assert "new" in staer.report(run, released / "page.html").read_text()


def test_a_watcher_takes_released_bundles_and_then_new_ones(released):
    run = released / "images"
    watcher = staer.watch(run / "bundles", released / "data.npz", "integer")
    found = list(watcher.look())
    staer.train(released / "data.npz", run, run / "recipe.toml")
    found += watcher.look()
    assert [(e["bundle"], e["status"], e["predecessor"]) for e in found] == [
        ("task-01", "accepted", None),
        ("task-02", "accepted", "accepted"),
        ("task-03", "accepted", "accepted"),
    ]
    assert found[-1]["is_current"]


def test_no_stored_file_names_a_python_class(run, bundle):
    sources = [*ROOT.glob("staer_neuro/**/*.py"), *ROOT.glob("export/staer_export/**/*.py")]
    nodes = (node for source in sources for node in ast.walk(ast.parse(source.read_bytes())))
    classes = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
    texts = {}
    for path in (*run.rglob("*.*"), *bundle.iterdir()):
        if path.suffix == ".safetensors":
            with safe_open(path, "numpy") as file:
                texts[path] = f"{file.metadata()} {file.keys()}"
        elif path.suffix in (".json", ".toml"):
            texts[path] = path.read_text()
    named = {(p.name, word) for p, text in texts.items() for word in re.findall(r"\w+", text)}
    assert len(texts) > 20 and not {(file, word) for file, word in named if word in classes}


def raise_format(path):
    def raised(text):
        return re.sub(r'(format"? ?[:=] )\d+', r"\g<1>99", text, count=1)

    if path.suffix == ".safetensors":
        with safe_open(path, "numpy") as file:
            metadata = {"staer": raised(file.metadata()["staer"])}
        path.write_bytes(safetensors.numpy.save(safetensors.numpy.load_file(path), metadata))
    else:
        path.write_text(raised(path.read_text()))
    if path.name != "manifest.json" and (manifest := path.with_name("manifest.json")).exists():
        write_manifest(path.parent, json.loads(manifest.read_text()))


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("images/recipe.toml", "export images --out anew"),
        ("images/run.json", "inspect images"),
        ("images/metrics.json", "inspect images"),
        ("images/checkpoints/task-02.safetensors", "export images --out anew"),
        ("images/checkpoints/partial.safetensors", "train --data data.npz --out images --recipe R"),
        ("ann/kept/task-01.safetensors", "learn ann --data new.npz --epochs 1"),
        ("images.bundle/manifest.json", "inspect images.bundle"),
        ("images.bundle/probes.safetensors", "inspect images.bundle"),
        ("images.bundle/graph.safetensors", "eval images.bundle --data data.npz"),
        ("images.bundle/integer.safetensors", "fit images.bundle"),
        ("images.bundle/weights.safetensors", "verify images.bundle --data data.npz"),
        ("log.jsonl", "eval images/bundles --data data.npz --watch --log log.jsonl"),
        ("rows.jsonl", "sweep grid.toml --out sweep --rows rows.jsonl"),
        ("sweep/summary.json", "report sweep"),
    ],
)
def test_a_file_of_a_newer_format_is_refused_by_name(released, monkeypatch, cli, file, command):
    monkeypatch.chdir(released)
    write_npz("new.npz", [4], first=4)
    Path("grid.toml").write_text('data = "data.npz"')
    if not (path := Path(file)).exists():
        path.parent.mkdir(exist_ok=True)
        path.write_text('{"format": 1, "is_current": false}\n')
    raise_format(path)
    arguments = command.replace(" R", " images/recipe.toml").split()
    assert cli(*arguments).refused(file, "format 99", "Upgrade staer-neuro")


@pytest.mark.parametrize(
    ("archive", "name"),
    [("format-2", "convnet"), ("format-3", "own"), ("transformer-1", "transformer")],
)
def test_a_finished_run_and_its_bundle_answer_as_then_and_learn_on(tmp_path, archive, name):
    run, runtimes = unpacked(archive, tmp_path) / name, ["torch", "onnx", "integer"]
    for bundle in (tmp_path / f"{name}.bundle", staer.export(run, tmp_path / "anew")):
        assert_answers_as_released(tmp_path, name, bundle, runtimes)
    before = matrix(staer.inspect(run)["metrics"])
    after = matrix(staer.learn(run, write_npz(tmp_path / "new.npz", [4], first=4), epochs=1))
    assert (len(after), after[:2]) == (3, before) and None not in after[2]


def test_an_imported_bundle_answers_as_then(tmp_path):
    stored = unpacked("format-3", tmp_path) / "imported.bundle"
    for bundle in (stored, staer.export(stored, tmp_path / "anew")):
        assert_answers_as_released(tmp_path, "imported", bundle, ["torch", "onnx", "integer"])


@pytest.mark.parametrize(
    ("sources", "archive", "name"),
    [
        ("c-1", "format-3", "own"),
        ("c-1", "format-3", "imported"),
        ("c-1", "bbd59d3", "events"),
        ("transformer-1", "transformer-1", "transformer"),
    ],
)
def test_released_c_still_runs_and_its_firmware_takes_todays_weights(
    tmp_path, sources, archive, name
):
    """It fails where the C has changed and its `SOURCES_VERSION` has not."""
    bundle = unpacked(sources, tmp_path / "sources") / f"{name}.bundle"
    with np.load(unpacked(archive, tmp_path) / "logits.npz") as then:
        samples, expected = then[f"{name}/samples"], then[f"{name}/integer"]
    runtime = staer.load_runtime(bundle, "c")
    runtime.check_is_shipped()
    np.testing.assert_array_equal(runtime.run(samples).logits, expected)

    firmware, anew = Library(bundle / "c", tmp_path), staer.export(bundle, tmp_path / "anew", "c")
    assert firmware.load(anew.file("c/weights.bin").read_bytes()) == "OK"
    firmware.run(samples[0].tobytes(), len(samples[0]))
    np.testing.assert_allclose(firmware.summed_logits(), expected[0].sum(axis=0), atol=1e-4)


def test_a_taught_bundle_answers_as_then_and_learns_and_forgets(tmp_path):
    then, trained = unpacked("taught-1", tmp_path / "taught"), unpacked("format-2", tmp_path)
    stored, runtimes = then / "taught.bundle", ["torch", "onnx", "integer"]
    for bundle in (stored, staer.export(stored, tmp_path / "anew")):
        assert_answers_as_released(then, "taught", bundle, runtimes)
    with np.load(then / "logits.npz") as arrays:
        found = staer.predict(stored, arrays["taught/samples"][:, 0, 0], unknown=True)
        # The migration drops the taught class's part of the covariance.
        np.testing.assert_allclose([p.novelty for p in found], arrays["taught/novelty"], 0.05)
    more = staer.teach(stored, write_npz(tmp_path / "new.npz", [5], first=5), tmp_path / "more")
    assert more.classes == list("012345")
    old, scores = write_npz(tmp_path / "old.npz", [4], first=4), []
    for bundle in (stored, more.bundle):
        scores.append(staer.evaluate(bundle, old, "integer").accuracy)
    assert scores[1] >= scores[0] > 50
    assert staer.verify(staer.export(stored, tmp_path / "c", "c"), old, "c").passed
    back = staer.teach(more.bundle, None, tmp_path / "back", forget=[4, 5]).bundle
    assert_answers_as_released(trained, "convnet", back, runtimes)


def test_a_speck_run_and_its_bundles_answer_as_then_and_learn_on(tmp_path):
    run, runtimes = unpacked("speck-1", tmp_path) / "speck", ["torch", "onnx", "integer", "speck"]
    for name, source in {"speck": run, "started": tmp_path / "started.bundle"}.items():
        for bundle in (tmp_path / f"{name}.bundle", staer.export(source, tmp_path / "b", "speck")):
            assert_answers_as_released(tmp_path, name, bundle, runtimes)
    metrics = staer.learn(run, write_recordings(tmp_path / "new", ["new"], count=2), epochs=1)
    assert None not in metrics["runtimes"]["speck"]["class_il"]["matrix"][2]


@pytest.mark.parametrize("method", ["gss", "gdumb", "hal", "clser"])
def test_a_rivals_run_learns_on_from_what_it_kept(tmp_path, method):
    run = unpacked("rivals-1", tmp_path) / method
    metrics = staer.learn(run, write_npz(tmp_path / "new.npz", [4, 5], first=4), epochs=1)
    assert None not in metrics["runtimes"]["torch"]["class_il"]["matrix"][2]
    before, after = (
        safetensors.numpy.load_file(run / f"checkpoints/task-0{k}.safetensors") for k in (2, 3)
    )
    assert before.keys() == after.keys()
    for key in {"method/anchors", "companion/untrained/head"} & before.keys():
        np.testing.assert_array_equal(after[key][:4], before[key])


def test_a_format_1_bundle_runs(stored):
    assert staer.inspect(stored / "bundle")["self_check"] == {"onnx": True, "integer": True}
    assert staer.verify(stored / "bundle", stored / "data.npz").agreement >= 90


def test_a_format_1_run_resumes_and_learns(stored):
    run = stored / "run"
    before = staer.inspect(run)["metrics"]["runtimes"]["integer"]["class_il"]["matrix"]
    staer.train(stored / "data.npz", run, run / "recipe.toml")
    metrics = staer.learn(
        run, write_npz(stored / "new.npz", [4, 5], first=4), classes_per_task=2, epochs=1
    )
    after = metrics["runtimes"]["integer"]["class_il"]["matrix"]
    assert (len(before), len(after), after[:2]) == (2, 4, before) and None not in after[-1]


def test_a_format_1_run_with_an_edited_width_is_refused(stored, cli):
    recipe = stored / "run/recipe.toml"
    recipe.write_text(recipe.read_text().replace("\nwidth = ", "\nwidth = 1"))
    assert cli("export", stored / "run", "--out", stored / "out").refused("doesn't fit the run's")


def test_a_format_1_run_goes_back_in_a_copy(stored):
    new = write_npz(stored / "new.npz", [4], first=4)
    metrics = staer.learn(stored / "run", new, out=stored / "copy", from_task=1, epochs=1)
    first = staer.inspect(stored / "run")["metrics"]["runtimes"]["torch"]["class_il"]["matrix"][0]
    assert metrics["tasks"] == [["0", "1"], ["4"]]
    assert [sum(metrics["classes"][label]["before"] for label in "01") / 2] == first
