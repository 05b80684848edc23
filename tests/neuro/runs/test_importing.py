"""NIR files, written with `nir`, through the command line to bundles that work like any other."""

import shutil
import subprocess
import sys
from itertools import pairwise

import h5py
import nir
import numpy as np
import pytest

import staer_neuro as staer
from samples import gesture, patterns, write_npz, write_recordings
from staer_hardware.self_check import passes_self_check, stored_probes

GESTURES = ["down", "left", "right", "up"]


def write_chain(path, shape, *nodes):
    outputs = nodes[-1].output_type["output"]
    chain = {f"n{i}": node for i, node in enumerate([nir.Input(np.array(shape)), *nodes])}
    chain["output"] = nir.Output(outputs)
    nir.write(path, nir.NIRGraph(chain, list(pairwise(chain))))
    return path


def write_dense(path, weight, threshold=1.0):
    ones = np.ones(len(weight), np.float32)
    neurons = nir.IF(r=ones, v_threshold=threshold * ones)
    return write_chain(path, weight.shape[1:], nir.Linear(weight.astype(np.float32)), neurons)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Each output counts the stripe of one gesture, in the labels' natural order."""
    weight = np.zeros((4, 2, 6, 8))
    weight[0, 1, 2, :] = weight[1, 0, :, 2] = weight[2, 1, :, 2] = weight[3, 0, 2, :] = 0.11
    return write_dense(tmp_path_factory.mktemp("nir") / "stripes.nir", weight.reshape(4, -1))


@pytest.fixture(scope="module")
def imported(model, recordings):
    return staer.import_nir(model, model.with_name("bundle"), recordings, steps=40)


@pytest.fixture
def sequences(tmp_path):
    """A model of 12 inputs, and data in which a class fires its own four most."""
    rng, y = np.random.default_rng(0), np.arange(30) % 3
    weight = np.repeat(np.eye(3), 4, axis=1)
    x = (rng.random((30, 20, 12)) < 0.1 + 0.6 * weight[y][:, None]).astype(np.float32)
    np.savez(tmp_path / "touch.npz", x_train=x[:21], y_train=y[:21], x_test=x[21:], y_test=y[21:])
    return write_dense(tmp_path / "touch.nir", 0.3 * weight), tmp_path / "touch.npz", x, y


def test_what_was_assumed_is_said_and_stored(cli, model, recordings, tmp_path):
    result = cli("import", model, "--data", recordings, "--out", tmp_path / "b", "--json")
    manifest = staer.open_bundle(tmp_path / "b").manifest
    assert result.json["assumed"] == manifest.assumed
    assert all(sentence in result.err for sentence in manifest.assumed)
    for remedy in ("--dt", "--reset", "max_spikes", "floor", "90 steps", "std="):
        assert sum(remedy in sentence for sentence in manifest.assumed) == 1, remedy
    stored = {"dt": 1e-3, "reset": "hard", "max_spikes": 1, "floor": None, "steps": 90, "std": [1]}
    assert stored.items() <= manifest.network.items() and manifest.classes == GESTURES
    assert manifest.rounding and "What quantization cost" in cli("inspect", tmp_path / "b").out


def test_nothing_is_assumed_of_what_is_given(cli, model, tmp_path):
    flags = "--steps 5 --dt 0.002 --reset soft --set max_spikes=3 --set floor=-1 --set std=[2]"
    flags += " --set sensor_size=8x6 --set classes=a,b,c,d --json"
    found = cli("import", model, "--out", tmp_path / "b", *flags.split()).json
    given = {"dt": 0.002, "reset": "soft", "max_spikes": 3, "floor": -1, "steps": 5, "std": [2]}
    assert given.items() <= found["network"].items() and found["assumed"] == []
    assert (found["input"]["window"], found["classes"]) == (10, list("abcd"))


@pytest.mark.parametrize("runtime", ["torch", "onnx", "integer"])
def test_each_recording_is_scored_once(cli, imported, recordings, runtime):
    found = cli("eval", imported.path, "--data", recordings, "--runtime", runtime, "--json").json
    assert (found["samples"], found["accuracy"]) == (12, 100)


def test_the_other_commands_take_an_imported_bundle(cli, imported, recordings, tmp_path):
    assert cli("verify", imported.path, "--data", recordings, "--json").json["agreement"] == 100
    assert cli("fit", imported.path, "--data", recordings, "--json").json["fits"]
    assert staer.inspect(imported.path)["self_check"] == {"onnx": True, "integer": True}
    shutil.copytree(imported.path, tmp_path / "task-01")
    assert [e["status"] for e in staer.watch(tmp_path, recordings).look()] == ["accepted"]
    stream, events = staer.stream(imported, "integer"), gesture(2, 0)
    steps, _ = stream.feed_events(stream.start(), *(events[key] for key in "txyp"))
    assert (steps[39].label, steps[39].end_us, steps[39].ends_window) == ("up", 40_000, True)


def test_a_recording_is_labelled_by_its_first_window_and_over_time_by_all(imported):
    first, later = gesture(0, 0), gesture(3, 0)
    later["t"] += 40_000
    events = np.concatenate([first[first["t"] < 40_000], later])
    (plain,), (timed,) = (staer.predict(imported, events, over_time=o) for o in (False, True))
    assert (plain.label, plain.confidence) == ("left", timed.confidence)
    assert [window.label for window in timed.timeline] == ["left", "down", "down"]


def test_flat_sequences_are_scored_and_labelled(cli, sequences, tmp_path):
    model, data, x, y = sequences
    bundle = staer.import_nir(model, tmp_path / "b", data)
    assert bundle.manifest.steps == 20 and staer.evaluate(bundle, data, "integer").accuracy == 100
    assert [int(each.label) for each in staer.predict(bundle, x)] == y.tolist()
    assert [each.label for each in staer.predict(bundle, x[1])] == ["1"]
    np.save(tmp_path / "one.npy", x[2])
    assert cli("predict", bundle.path, tmp_path / "one.npy", "--json").json[0]["label"] == "2"
    for bad, remedy in ((x - 0.5, "Encode it as spikes"), (x[..., :11], r"\[T, 12\]")):
        with pytest.raises(staer.DataError, match=remedy):
            staer.predict(bundle, bad)


def test_a_conv1d_takes_sequences_with_no_data_at_import(tmp_path):
    weight = 0.4 * np.eye(2, dtype=np.float32)[..., None].repeat(3, axis=2)
    conv = nir.Conv1d(5, weight, 1, 0, 1, 1, np.zeros(2, np.float32))
    flatten = nir.Flatten({"input": np.array([2, 3])}, start_dim=0)
    neurons = nir.IF(r=np.ones((2, 3), np.float32), v_threshold=np.ones((2, 3), np.float32))
    model = write_chain(tmp_path / "m.nir", (2, 5), conv, neurons, flatten)
    x = np.zeros((2, 4, 2, 5), np.uint8)
    x[0, :, 0, 2:] = x[1, :, 1, :3] = 1
    bundle = staer.import_nir(model, tmp_path / "b", steps=4)
    assert [each.label for each in staer.predict(bundle, x, "integer")] == ["2", "3"]


def test_pixels_are_fed_over_255(tmp_path):
    rows = np.eye(4, 6).repeat(6, axis=1) / 10
    bundle = staer.import_nir(
        write_dense(tmp_path / "m.nir", rows), tmp_path / "b", write_npz(tmp_path / "d.npz")
    )
    white = np.full((1, 1, 1, 6, 6), 255, np.uint8)  # 0.6 a step, so a spike at every second
    assert staer.load_runtime(bundle).run(white).logits[0, :4, 0].tolist() == [0, 1, 0, 1]
    assert staer.predict(bundle, patterns(1, 3), "integer")[0].label == "3"


def test_probes_fire_stay_small_and_tell_networks_apart(tmp_path):
    weights = np.random.default_rng(0).uniform(0, 1e-6, (2, 3, 2312))
    first, second = (
        staer.import_nir(write_dense(tmp_path / f"{i}.nir", weight), tmp_path / str(i), steps=100)
        for i, weight in enumerate(weights)
    )
    assert stored_probes(first)["logits"].any(axis=(1, 2)).all()
    assert first.manifest.files["probes.safetensors"].size < 50_000
    checks = (passes_self_check(staer.load_runtime(each), first) for each in (first, second))
    assert list(checks) == [True, False]


def test_our_own_file_comes_back_as_the_same_model(bundle, tmp_path):
    bundle = staer.open_bundle(bundle)
    again = staer.import_nir(bundle.path / "model.nir", tmp_path / "b")
    same = {"classes", "steps", "input", "assumed"}
    assert again.manifest.model_dump(include=same) == bundle.manifest.model_dump(include=same)
    images = staer.load_dataset("digits").test.spread(50).read()[:, 0]
    found, expected = (staer.predict(each, images, "integer") for each in (again, bundle))
    assert [each.label for each in found] == [each.label for each in expected]


def test_a_network_that_integer_lacks_is_written_without_it(cli, tmp_path):
    lif = nir.LIF(*(np.full(2, value, np.float32) for value in (0.01, 10, 0, 1)))
    leaky = nir.LI(*(np.full(2, value, np.float32) for value in (0.01, 10, 0)))
    dense = nir.Linear(np.eye(2, dtype=np.float32))
    model = write_chain(tmp_path / "m.nir", (2,), dense, leaky, dense, lif)
    assert cli("import", model, "--out", tmp_path / "b", "--to", "integer").refused("n2")
    assert not (tmp_path / "b").exists()
    result = cli("import", model, "--out", tmp_path / "b", "--json")
    assert "model.onnx" in result.json["files"] and "no integer network" in result.err
    assert "n2" in result.err and staer.inspect(tmp_path / "b")["self_check"] == {"onnx": True}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--set epochs=3", ["`epochs` means nothing to an import"]),
        ("--set out=elsewhere", ["`out` means nothing"]),
        ("--steps 0", ["`steps`"]),
        ("--dt -1", ["`dt`"]),
        ("--reset gentle", ["`reset`", "subtract"]),
        ("--from brian", ["stripes.nir", "--from", "spikingjelly"]),
        ("--to abacus", ["No such target"]),
        ("--data nowhere", ["nowhere: no such"]),
        ("--set classes=a,b", ["stripes.nir", "4 outputs", "--set classes="]),
        ("--set classes=a,a,b,c", ["each output once"]),
        ("--set classes=4", ["`classes` can't be 4"]),
        ("--set sensor_size=9x9", ["96 values", "`sensor_size`"]),
        ("--set std=[1,2]", ["`std` has 2 values"]),
        ("--data FEWER", ["4 outputs", "2 labels: cat, dog", "--set classes="]),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(cli, model, tmp_path, flags, words):
    data = write_npz(tmp_path / "d.npz", ["cat", "dog"], shape=(3, 2, 6, 8))
    arguments = [data if word == "FEWER" else word for word in flags.split()]
    assert cli("import", model, "--out", tmp_path / "b", *arguments).refused(*words)
    assert not (tmp_path / "b").exists()


def test_a_bundle_is_exported_onto_itself_without_torch(imported, tmp_path):
    copy = shutil.copytree(imported.path, tmp_path / "b")
    code = "import sys; sys.modules['torch'] = None; from staer_neuro.cli import main; main()"
    command = [sys.executable, "-c", code, "export", copy, "--to", "nir", "--out", copy]
    subprocess.run(command, check=True)
    before, after = imported.manifest, staer.open_bundle(copy).manifest
    assert after.files == before.files | {"model.nir": after.files["model.nir"]}
    changed = {"files", "hash", "targets"}
    assert after.targets == sorted([*before.targets, "nir"])
    assert after.model_dump(exclude=changed) == before.model_dump(exclude=changed)
    again = staer.import_nir(copy / "model.nir", tmp_path / "again").manifest
    assert (again.input, again.classes, again.assumed) == (before.input, GESTURES, [])


def test_a_run_and_its_bundle_export_the_same(cli, run, bundle, tmp_path):
    own = run / "bundles/task-03"
    again = staer.export(own, tmp_path / "b", "nir,lava,netx").manifest
    expected = staer.open_bundle(bundle).manifest
    assert again.files["integer.safetensors"] == expected.files["integer.safetensors"]
    assert (again.files.keys(), again.rounding) == (expected.files.keys(), expected.rounding)
    assert cli("export", own, "--task", 1, "--out", tmp_path / "c").refused("give the run")
    assert cli("export", tmp_path / "none", "--out", tmp_path / "c").refused(
        "not a run or a bundle"
    )


@pytest.mark.parametrize("neurons", [{"floor": -4}, {"reset": "hard"}])
def test_a_speck_file_comes_back_with_each_cores_own_neurons(tmp_path, neurons):
    rng, ones = np.random.default_rng(0), np.ones((5, 4, 4), np.float32)
    conv = nir.Conv2d(
        (6, 6), rng.normal(0.1, 1, (5, 1, 3, 3)).astype("f4"), 1, 0, 1, 1, np.zeros(5)
    )
    head = nir.Linear(rng.normal(0, 1, (4, 80)).astype("f4"))
    flatten = nir.Flatten({"input": np.array([5, 4, 4])}, start_dim=0)
    model = write_chain(tmp_path / "m.nir", (1, 6, 6), conv, nir.IF(ones, ones), flatten, head)
    settings = {"reset": "subtract", "floor": -1, "max_spikes": 255, "steps": 6} | neurons
    first = staer.import_nir(model, tmp_path / "first", to="speck", std=[64], **settings)
    path = first.path / "model.speck.nir"
    with h5py.File(path, "r+") as file:
        del file["node/metadata/producer"]  # which such files lacked at first
    again = staer.import_nir(path, tmp_path / "again", to="speck")
    assert neurons.items() <= again.manifest.network.items()
    samples = rng.integers(0, 256, (8, 1, 1, 6, 6), np.uint8)
    expected = staer.load_runtime(first, "speck").run(samples, spikes=True)
    for runtime in ("speck", "torch"):
        found = staer.load_runtime(again, runtime).run(samples, spikes=True)
        for mine, theirs in zip(found.spikes.values(), expected.spikes.values(), strict=True):
            np.testing.assert_array_equal(mine, theirs)
            assert mine.any()


def test_a_strangers_file_that_states_dt_and_steps_takes_pixels_over_255(tmp_path):
    ones = np.ones(4, np.float32)
    rows = nir.Linear(np.eye(4, 6, dtype=np.float32).repeat(6, axis=1))
    graph = nir.NIRGraph.from_list(rows, nir.LIF(2e-3 * ones, ones, 0 * ones, 4 * ones))
    graph.metadata = {"dt": 1e-3, "steps": 5}
    nir.write(tmp_path / "m.nir", graph)
    bundle = staer.import_nir(tmp_path / "m.nir", tmp_path / "b", image_size=(6, 6))
    assert (bundle.manifest.network["std"], bundle.manifest.steps) == ([255], 5)
    white = np.full((1, 1, 1, 6, 6), 255, np.uint8)  # potentials of 3 and 4.5
    assert staer.load_runtime(bundle).run(white).logits[0, :, 0].tolist() == [0, 1, 0, 1, 0]


def test_teach_keeps_the_classes_of_an_import(imported, tmp_path):
    assert imported.statistics.classes == GESTURES
    new = write_recordings(tmp_path / "new", ["wave"])
    staer.teach(imported.path, new, tmp_path / "taught")
    assert staer.open_bundle(tmp_path / "taught").manifest.classes == [*GESTURES, "wave"]


def test_an_import_takes_the_place_of_a_taught_bundle_only_when_told(
    cli, model, imported, tmp_path
):
    staer.teach(imported.path, write_recordings(tmp_path / "new", ["wave"]), tmp_path / "b")
    assert cli("import", model, "--out", tmp_path / "b").refused("wave", "--replace")
    assert (
        len(cli("import", model, "--out", tmp_path / "b", "--replace", "--json").json["classes"])
        == 4
    )


def test_the_published_cnn_scores_its_raw_recordings(real_data, raw_nmnist, tmp_path):
    settings = {"steps": 300, "limit": 3}
    bundle = staer.import_nir(real_data / "nir/cnn_sinabs.nir", tmp_path, raw_nmnist, **settings)
    assert bundle.statistics.classes == list("0123456789")
    for runtime in ("torch", "onnx", "integer"):
        found = staer.evaluate(bundle, raw_nmnist, runtime)
        assert found.samples == 100 and found.accuracy >= 97, runtime
    assert staer.inspect(tmp_path)["self_check"] == {"onnx": True, "integer": True}
