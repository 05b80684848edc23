"""`teach`, on a network that knows the digits 0 to 5."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import staer_neuro as staer
from conftest import made_once
from processes import contents
from samples import TINY, gesture, write_npz
from staer_datasets import Split
from staer_export import formats
from staer_export.formats import Format, read_tensors
from staer_hardware.teach.statistics import Features


@pytest.fixture(scope="module")
def digits():
    return staer.load_dataset("digits")


@pytest.fixture
def source(run):
    return run / "bundles/task-03"


@pytest.fixture(scope="module")
def taught(shared, run, digits):
    """The digits 6 and 7 from twenty samples each, in every format."""

    def make(out):
        every = staer.export(run, out / "source", "nir,lava,netx,c", dt=0.002, c={"prefix": "own"})
        staer.teach(every, some(digits, "67"), out / "taught")

    return made_once(shared, "teaching", make) / "taught"


def some(digits, labels, count=20):
    split = digits.train.of_classes(labels).limit(count)
    return split.read()[:, 0, 0], split.labels


def answers(bundle, digits, **options):
    return staer.predict(bundle, digits.test.read()[::3, 0, 0], "integer", **options)


def test_new_classes_are_learnt_and_old_ones_kept(taught, source):
    before, after = (staer.evaluate(b, "digits", "integer") for b in (source, taught))
    assert list(after.per_class) == list("01234567") and after.per_task[-1] > 85
    assert np.mean(after.per_task[:-1]) > np.mean(before.per_task) - 6


def test_the_network_is_frozen_and_the_formats_are_the_sources(taught):
    new, old = staer.open_bundle(taught), staer.open_bundle(taught.with_name("source"))
    assert set(new.manifest.files) > set(old.manifest.files) > {"model.nir", "c/own.h"}
    assert (new.manifest.previous, new.manifest.dt) == (old.manifest.hash, 0.002)
    assert all(np.array_equal(new.weights()[name], then) for name, then in old.weights().items())
    assert staer.inspect(taught)["self_check"] == {"onnx": True, "integer": True}
    # A version that knows only the head in the weights would give six logits for eight classes.
    with pytest.raises(staer.BundleError, match="Upgrade"):
        read_tensors(new.file("weights.safetensors"), Format(2))


@pytest.mark.parametrize(("runtime", "samples"), [("onnx", 80), ("c", 8), ("lava", 1), ("netx", 1)])
def test_every_runtime_runs_the_head(taught, runtime, samples):
    assert staer.verify(taught, "digits", runtime, samples=samples).passed


def test_its_nir_file_holds_the_head(taught, digits, tmp_path):
    imported = staer.import_nir(taught / "model.nir", tmp_path / "imported")
    ours, theirs = ([p.label for p in answers(b, digits)] for b in (taught, imported))
    assert np.mean(np.equal(ours, theirs)) > 0.97 and "7" in theirs


def test_the_deployed_head_is_the_rules(taught, digits):
    bundle, test = staer.open_bundle(taught), digits.test.of_classes("01234567")
    features = Features(bundle.trained.integer, bundle.feature_layer).of(test)[:, 0]
    rows = bundle.statistics.rule.rows(list(map(bundle.statistics.examples, "01234567")))
    sums = staer.load_runtime(bundle, "integer").sums(test.read())
    np.testing.assert_array_equal(sums, 2 * features @ rows.T)


def test_the_order_of_teaching_changes_no_answer(taught, source, digits, tmp_path):
    expected = answers(taught, digits, unknown=True)
    for first, second in ("67", "76"):
        half = staer.teach(source, some(digits, first), tmp_path / first).bundle
        both = staer.teach(half, some(digits, second), tmp_path / "both")
        assert both.classes[6:] == [first, second]
        found = answers(both.bundle, digits, unknown=True)
        assert [p.novelty for p in found] == [p.novelty for p in expected]
        assert [(p.label, p.nearest) for p in found] == [(p.label, p.nearest) for p in expected]


def test_forgetting_what_was_taught_restores_the_answers_before(source, digits, tmp_path):
    six = staer.teach(source, some(digits, "6"), tmp_path / "six").bundle
    seven = staer.teach(six, some(digits, "7"), tmp_path / "seven").bundle
    without_seven = staer.teach(seven, None, tmp_path / "a", forget=7).bundle
    assert answers(without_seven, digits) == answers(six, digits) != answers(seven, digits)
    # By way of another export, which must carry all of it along.
    again = staer.export(without_seven, tmp_path / "again")
    restored = staer.teach(again, None, tmp_path / "b", forget=["6"]).bundle
    assert restored.manifest.tasks == staer.open_bundle(source).manifest.tasks
    for name in ("model.onnx", "integer.safetensors", "statistics.safetensors"):
        assert restored.file(name).read_bytes() == (source / name).read_bytes()


def test_a_trained_class_is_forgotten_and_taught_afresh(source, digits, tmp_path, cli):
    done = cli("teach", source, "--forget", 0, "--forget", 1, "--out", tmp_path / "less", "--json")
    assert (done.json["classes"], done.json["forgotten"]) == (list("2345"), list("01"))
    samples = digits.test.read(slice(5))
    for runtime in ("torch", "integer"):
        less, whole = (staer.load_runtime(b, runtime) for b in (tmp_path / "less", source))
        np.testing.assert_allclose(
            less.run(samples).logits, whole.run(samples).logits[..., 2:], atol=1e-3
        )
    anew = staer.teach(tmp_path / "less", some(digits, "13", 5), tmp_path / "anew", forget="3")
    assert anew.classes == list("23451") and anew.bundle.statistics.examples("3").samples == 5
    assert anew.bundle.manifest.tasks == [["2"], ["4", "5"], ["1", "3"]]


def test_the_command_reports_each_class_and_takes_more_of_a_known_one(source, tmp_path, cli):
    done = cli("teach", source, "--data=digits", "--limit=6", "--out", tmp_path / "all", "--json")
    scores = done.json["per_class"]
    assert [score["is_new"] for score in scores.values()] == [False] * 6 + [True] * 4
    assert [(s["samples"], s["left_out"]) for s in scores.values()] == [(6, 0)] * 6 + [(6, 6)] * 4
    mean = np.mean([scores[label]["accuracy"] for label in "6789"])
    assert 50 < done.json["accuracy"] == pytest.approx(mean)  # of 24 samples; chance is 10
    before, after = (
        staer.open_bundle(b).statistics.examples("0") for b in (source, tmp_path / "all")
    )
    assert after.samples == before.samples + 6


def test_a_class_like_an_old_one_is_named_with_it(source, digits, tmp_path, cli):
    five = digits.test.of_classes("5").limit(20)
    x, y = some(digits, "6")
    x, y = np.concatenate([x, five.read()[:, 0, 0], x[:1]]), [*y, *["[b]"] * 20, "one"]
    np.savez(tmp_path / "new.npz", x=x[1:], y=y[1:])
    done = cli("teach", source, "--data", tmp_path / "new.npz", "--out", tmp_path / "out")
    assert (
        "'[b]' can't be told from '5'" in done.err and "'6' can't be told from '5'" not in done.err
    )
    assert "No recording of 'one' could be left out" in done.err
    assert done.status == 0 and "[b]" in done.out
    scoring = cli("eval", tmp_path / "out", "--data", tmp_path / "new.npz")
    assert "from every sample that it was given" in scoring.err


def test_unknown_digits_are_told_from_known_at_the_stated_rate(source, taught, digits):
    def found(bundle, **options):
        every = staer.predict(bundle, digits.test.read()[:, 0, 0], "integer", **options)
        return np.array([p.label == "unknown" for p in every]), every

    is_new, is_six = np.isin(digits.test.labels, list("6789")), digits.test.labels == "6"
    alarms, every = found(source, unknown=True)
    assert roc_auc_score(is_new, [p.novelty for p in every]) > 0.85
    assert alarms[~is_new].mean() < 0.12 and alarms[is_six].mean() > 0.4
    assert all((p.nearest in list("012345")) == (p.label == "unknown") for p in every)
    assert 0.15 < found(source, false_alarms=30)[0][~is_new].mean() < 0.45
    later = found(taught, unknown=True)[0]
    assert later[is_six].mean() < 0.2 and not (later & ~alarms).any()


def test_windows_are_left_out_by_recording_and_may_be_unknown(windowed_run, tmp_path, cli):
    (tmp_path / "new/wave").mkdir(parents=True)
    for seed in range(4):
        events = gesture(0, seed)
        events["x"], events["y"] = events["x"] // 4 + 6, events["y"] // 3 + 4
        np.save(tmp_path / f"new/wave/{seed}.npy", events)
    (file := tmp_path / "new/wave/3.npy").rename(tmp_path / "test.npy")

    def labels(bundle, *flags):
        return cli("predict", bundle, tmp_path / "test.npy", "--over-time", "--json", *flags).json

    assert {window["label"] for window in labels(windowed_run, "--unknown")} == {"unknown"}
    assert list(labels(windowed_run)[0]) == ["file", "start_us", "end_us", "label", "confidence"]
    done = staer.teach(windowed_run, file.parents[1], tmp_path / "out")
    assert vars(done.per_class["wave"]) == {
        "samples": 9,
        "is_new": True,
        "left_out": 9,
        "accuracy": 100,
    }
    assert {window["label"] for window in labels(tmp_path / "out")} == {"wave"}
    # Three windows of one recording can't test each other.
    alone = staer.teach(windowed_run, ([np.load(file.with_stem("0"))], ["wave"]), tmp_path / "one")
    assert alone.accuracy is None


def test_a_class_without_statistics_is_lost_only_by_forget(bundle, digits, tmp_path, cli):
    imported = staer.import_nir(bundle / "model.nir", tmp_path / "imported")
    np.save(sample := tmp_path / "sample.npy", digits.test.read()[0, 0, 0])
    assert cli("predict", imported.path, sample, "--unknown").refused(
        "no statistics", "staer teach"
    )
    np.savez(data := tmp_path / "data.npz", **dict(zip("xy", some(digits, "01236"), strict=True)))
    teach = ["teach", imported.path, "--data", data, "--out", tmp_path / "out", "--json"]
    assert cli(*teach).refused("no statistics of '4', '5'", "--forget")
    assert cli(*teach, "--forget=4").refused("no statistics of '5'")
    assert not (tmp_path / "out").exists()
    done = cli(*teach, "--forget=4", "--forget=5")
    assert (done.json["classes"], done.json["forgotten"]) == (list("01236"), ["4", "5"])
    assert staer.evaluate(tmp_path / "out", "digits", "integer").accuracy > 90
    assert {p.label for p in answers(tmp_path / "out", digits, unknown=True)} == {
        *"01236",
        "unknown",
    }


@pytest.mark.parametrize(
    ("count", "settings"),
    [(6, {"method": "sgd"}), (100, {"classes_per_task": 50, "batch_size": 50})],
    ids=["no memory", "more classes than slots"],
)
def test_every_class_of_a_run_has_statistics_and_survives_teaching(tmp_path, count, settings):
    rng, run = np.random.default_rng(0), tmp_path / "run"
    x, y = rng.integers(0, 256, (count + 2, 3, 6, 6), np.uint8), np.arange(count + 2).repeat(3)
    x = x.reshape(-1, 6, 6)
    settings = TINY | settings | {"deploy": "none", "network": "convnet", "holdout": 0.3}
    staer.train((x[:-6], y[:-6]), run, **settings)
    staer.learn(run, (x[-6:-3], y[-6:-3]), epochs=1)
    done = staer.teach(run, (x[-3:], y[-3:]), tmp_path / "out")
    assert done.classes == [str(label) for label in range(count + 2)]
    # Two of each three were trained on. The third is a test sample, which `eval` must find unseen.
    assert {done.bundle.statistics.examples(str(label)).samples for label in range(count)} == {2}


def test_no_figure_is_given_for_samples_that_the_network_was_trained_on(tmp_path):
    x, y = np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8), np.arange(20) % 4
    np.savez(data := tmp_path / "noise.npz", x_train=x, y_train=y, x_test=255 - x, y_test=y)
    settings = TINY | {"width": 4, "network": "convnet", "deploy": "none"}
    staer.train(data, run := tmp_path / "run", **settings)
    for name, labels, forget in [("same", y, ()), ("anew", y, "0123"), ("renamed", y + 4, "0123")]:
        done = staer.teach(run, (x, labels), tmp_path / name, forget=list(forget))
        assert done.accuracy is None and {s.left_out for s in done.per_class.values()} == {0}
    assert staer.teach(run, (x, y + 4), tmp_path / "beside").accuracy <= 25  # chance


@pytest.mark.parametrize("noise", [0, 6])
def test_copies_of_a_sample_never_test_each_other(source, tmp_path, caplog, noise):
    """Labels are drawn at random, so a sample can be recognised only by its copy."""
    rng = np.random.default_rng(0)
    x, y = rng.integers(10, 245, (48, 8, 8)), np.tile(list("abcd"), 12)

    def taught(name, rows, bundle=source):
        copies = x[rows] + rng.integers(-noise, noise + 1, x[rows].shape)
        return staer.teach(bundle, (copies.astype(np.uint8), y[rows]), tmp_path / name)

    once, twice = taught("once", np.arange(48)), taught("twice", np.tile(np.arange(48), 2))
    assert once.accuracy < 45 and twice.accuracy < 45
    assert taught("again", np.arange(48), once.bundle).accuracy is None
    assert taught("copies", np.repeat([0, 1], 10)).accuracy is None
    if noise:
        assert "The samples of 'a', 'b' are nearly copies" in caplog.text
    else:
        assert twice.per_class == once.per_class


def test_joining_keeps_a_recordings_windows_together_and_recordings_apart():
    first, second = (Split.of(np.zeros((4, 1)), "aaaa", np.array([0, 0, 1, 1])) for _ in range(2))
    joined = Split.joined([first.select(slice(3)), second, first.select(slice(3, 4))])
    assert joined.origins.tolist() == [0, 0, 1, 2, 2, 3, 3, 1]


def test_no_held_out_sample_has_a_copy_in_training():
    x = np.random.default_rng(0).integers(0, 256, (40, 8, 8), np.uint8)
    dataset = staer.load_dataset((np.tile(x, (3, 1, 1)), np.arange(120) % 2))
    train, test = ({s.tobytes() for s in split.read()} for split in (dataset.train, dataset.test))
    assert (len(train), len(test), train & test) == (32, 8, set())


def test_a_bundle_that_is_left_with_one_class_says_so(source, tmp_path, cli):
    flags = [f"--forget={label}" for label in range(5)]
    assert "knows only '5'" in cli("teach", source, *flags, "--out", tmp_path / "out").err


def test_another_layer_needs_samples_of_every_class(source, digits, tmp_path):
    with pytest.raises(staer.DataError, match=r"block6b.*lacks '0', '1'"):
        staer.teach(source, some(digits, "6"), tmp_path / "out", head_layer="block3b")
    done = staer.teach(source, "digits", tmp_path / "out", limit=5, head_layer="stem", head_grid=2)
    assert done.bundle.graph.firing == ["stem"] and done.bundle.graph.head.weight.shape == (10, 48)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--out out", "nothing to teach"),
        ("--out out --forget 9", "can't forget '9'"),
        ("--out out " + " ".join(f"--forget {label}" for label in range(6)), "no class"),
        ("--out copy --data digits", "only read"),
        ("--out copy/inner --data digits", "only read"),
        ("--out . --forget 1", "something other than a bundle"),
        ("--out out --data absent", "no such file"),
        ("--out out --data digits --limit 0", "`limit`"),
        ("--out out --data digits --set epochs=3", "means nothing to `teach`"),
        ("--out out --data digits --set head_layer=last", "Choose from stem, block1a"),
    ],
)
def test_a_bad_request_is_refused_and_changes_nothing(
    source, tmp_path, monkeypatch, cli, flags, words
):
    monkeypatch.chdir(tmp_path)
    before = contents(shutil.copytree(source, tmp_path / "copy").parent)
    assert cli("teach", "copy", *flags.split()).refused(words)
    assert contents(tmp_path) == before


def test_a_kill_while_writing_leaves_the_old_bundle_and_nothing_of_the_new(source, tmp_path):
    before, out = contents(source), tmp_path / "inbox/out"
    # It dies as the last file is about to get its name.
    killing = (
        "import os, sys, staer_neuro\n"
        "sys.addaudithook(lambda event, names: event == 'os.rename' "
        "and str(names[1]).endswith('manifest.json') and os.kill(os.getpid(), 9))\n"
        "staer_neuro.teach(sys.argv[1], None, sys.argv[2], forget=0)"
    )
    killed = subprocess.run([sys.executable, "-c", killing, source, out], check=False)
    assert killed.returncode == -signal.SIGKILL and not out.exists() and contents(source) == before
    assert not list(staer.watch(out.parent, "digits", log=tmp_path / "log").look())
    staer.teach(source, None, out, forget=0)
    assert os.listdir(out.parent) == ["out"]  # noqa: PTH208


def test_the_watcher_follows_teaching_and_forgetting_in_any_order(source, digits, tmp_path):
    six = staer.teach(source, some(digits, "6"), tmp_path / "six").bundle
    seven = staer.teach(six, some(digits, "7"), tmp_path / "seven").bundle
    fewer = staer.teach(seven, None, tmp_path / "fewer", forget=[6, 7]).bundle
    watcher, found = staer.watch(tmp_path / "inbox", "digits", "integer", max_drop=10), []
    for path in (source, seven.path, fewer.path, six.path):
        shutil.copytree(path, tmp_path / "inbox" / path.name)
        found += watcher.look()
    assert [(e["status"], e["is_current"], len(e["per_class"])) for e in found] == [
        ("accepted", True, 6),
        ("accepted", True, 8),
        ("accepted", True, 6),
        ("accepted", False, 7),
    ]
    assert found[2]["predecessor"] == "accepted" and found[2]["drop"] == pytest.approx(
        -found[1]["drop"]
    )


def test_a_bundle_holds_no_sample_and_refuses_newer_statistics(source, monkeypatch):
    tensors, _ = read_tensors(source / "statistics.safetensors", formats.STATISTICS)
    assert {name.split(".")[-1] for name in tensors} == {
        "covariance",
        "directions",
        "total",
        "novelties",
    }
    assert {name for name, tensor in tensors.items() if tensor.ndim > 1} == {"directions"}
    monkeypatch.setattr(formats, "STATISTICS", Format(0))
    with pytest.raises(staer.BundleError, match=r"statistics\.safetensors: has format 2"):
        staer.predict(source, np.zeros((8, 8), np.uint8), unknown=True)


def test_training_deploys_the_same_head_when_asked(tmp_path):
    data, run = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    settings = TINY | {"width": 4, "head": "lda", "head_layer": "block1b", "augment.shift": 0}
    # The default precision depends on the processor, and in bf16 this tiny network scores 95.
    metrics = staer.train(data, run, precision="fp32", **settings)
    assert {results["class_il"]["faa"] for results in metrics["runtimes"].values()} == {100}
    last, exported = (
        staer.open_bundle(run / "bundles/task-02"),
        staer.export(run, tmp_path / "anew"),
    )
    assert last.graph.firing[-1] == "block1b"
    assert exported.file("model.onnx").read_bytes() == last.file("model.onnx").read_bytes()

    new = write_npz(tmp_path / "new.npz", [4], first=4)
    taught = staer.teach(last, new, tmp_path / "taught").bundle
    back = staer.teach(taught, None, tmp_path / "back", forget=4).bundle
    assert back.file("model.onnx").read_bytes() == last.file("model.onnx").read_bytes()
    classes = staer.learn(run, new, epochs=1)["classes"]
    scores = staer.evaluate(run, data, "torch").per_class
    assert {label: classes[label]["after"] for label in scores} == scores
    # The weights are the whole network's, so training can start from a taught bundle.
    staer.train(data, tmp_path / "next", init=taught.path, epochs=1, deploy="none", limit=2)
    assert json.loads((tmp_path / "next/run.json").read_text())["origin"]["classes"] == list("0123")


def test_training_says_when_it_cannot_have_that_head(tmp_path, cli):
    def trained(*flags):
        data = write_npz(tmp_path / "data.npz")
        small = ["--width=2", "--epochs=1", "--set=head=lda"]
        return cli("train", "--data", data, "--out", tmp_path / "run", *small, *flags)

    assert trained("--ann").refused("learns from the integer network")
    assert trained("--method=elastic").refused("aligner")
    assert trained("--set=head_layer=last").refused("Choose from stem")
    assert not (tmp_path / "run").exists()
    assert "no sample of '0', '1' for the `lda` head" in trained("--method=sgd").err
