"""Writing a bundle where there is one already."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import nir
import numpy as np
import pytest

import staer_neuro as staer
from conftest import made_once
from processes import contents, start
from samples import TINY, patterns, write_npz
from staer_export.bundle.manifest import write_manifest

RACES = int(os.environ.get("STAER_TEST_RACES", "2"))
SMALL = TINY | {"network": "convnet", "deploy": "none"}


@pytest.fixture
def run(shared, tmp_path):
    """Two tasks, of the classes 0 to 3."""

    def make(out):
        staer.train(write_npz(shared / "replacing.npz"), out, **SMALL)

    return shutil.copytree(made_once(shared, "replacing", make), tmp_path / "run")


def samples(label, count=4, seed=0):
    return patterns(count, 4, seed), [label] * count


def classes(path):
    return "".join(staer.open_bundle(path).manifest.classes)


def test_what_was_taught_is_replaced_only_when_the_user_says_so(run, tmp_path, cli):
    source = staer.export(run, tmp_path / "source", "nir")
    before = contents(out := staer.teach(run, samples("a"), tmp_path / "out").bundle.path)
    np.savez(other := tmp_path / "other.npz", x=samples("a", seed=1)[0], y=["a"] * 4)
    for command in (
        ["export", run],
        ["export", source.path],
        ["import", source.file("model.nir")],
        ["teach", run, "--forget=0"],
        ["teach", run, "--data", other],  # the same class, from other samples
    ):
        assert cli(*command, "--out", out).refused(out, "taught samples of 'a'", "--replace")
        assert contents(out) == before
    assert cli("export", run, "--out", out, "--replace").status == 0 and classes(out) == "0123"


def test_a_bundle_that_keeps_all_that_was_taught_replaces_it_freely(run, tmp_path):
    out, copy = tmp_path / "out", tmp_path / "copy"
    for count in (4, 4, 6):  # the same command again, and then with more samples
        staer.teach(run, samples("a", count), out)
    staer.export(out, out, "nir")
    staer.teach(staer.export(out, copy), samples("b"), out)
    staer.teach(staer.teach(out, None, copy, forget="a").bundle, None, out, forget=0)
    assert classes(out) == "123b"


def test_a_runs_own_bundles_stay_the_runs(run, tmp_path, cli):
    first, before = run / "bundles/task-01", contents(run)
    for task in (1, 2, 3):
        out = run / f"bundles/task-0{task}"
        assert cli("teach", run, "--forget=3", "--out", out).refused(out, "--replace")
    assert cli("export", run, "--out", first).refused("a run's own bundle")
    assert contents(run) == before
    assert "model.nir" in staer.export(run, first, "nir", task=1).manifest.files


def test_another_networks_classes_are_kept_unless_the_run_can_make_them_again(run, tmp_path):
    out, other = tmp_path / "out", tmp_path / "other"
    for task in (1, 2, 1, 2):
        staer.export(run, out, task=task)
    staer.train(write_npz(tmp_path / "other.npz", [0, "x"]), other, **SMALL)
    with pytest.raises(staer.ExportError, match="knows '1', '2', '3', which would be lost"):
        staer.export(other, out)
    assert staer.export(other, out, replace=True).manifest.classes == ["0", "x"]


def test_a_bundle_exported_again_keeps_its_step_length(run, tmp_path):
    def dt_of_successor(bundle):
        written = staer.export(bundle, tmp_path / "again", "nir")
        return nir.read(written.file("model.nir"), type_check=False).metadata["dt"]

    first = staer.export(run, tmp_path / "first", "nir", dt=0.0001).path
    assert dt_of_successor(staer.export(first, tmp_path / "without-nir")) == 0.0001
    manifest = json.loads((first / "manifest.json").read_text())
    del manifest["dt"]  # as in an early bundle
    write_manifest(first, manifest)
    assert dt_of_successor(first) == 0.0001


def test_an_open_bundle_never_reads_a_file_of_the_one_that_replaced_it(run, tmp_path):
    opened = staer.export(run, tmp_path / "out", task=1)
    staer.export(opened.path, opened.path, "nir")
    assert len(opened.graph.head.weight) == 2  # that file is the same
    staer.export(run, opened.path)
    with pytest.raises(staer.BundleError, match="has changed since it was opened"):
        staer.load_runtime(opened, "onnx")


def test_a_reader_finds_a_whole_bundle_at_every_instant(run, tmp_path):
    sources, out, found = sorted((run / "bundles").iterdir()), tmp_path / "out", set()
    staer.export(sources[0], out)
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(lambda: [staer.export(s, out, replace=True) for s in sources * 5])
        while not writer.done():
            found.add(classes(out))
    assert writer.result() and found == {"01", "0123"}


@pytest.mark.parametrize("command", ["export", "eval", "watch"])
def test_a_reader_recovers_a_bundle_from_a_kill_between_two_renames(run, tmp_path, command):
    path = staer.export(run, tmp_path / "inbox/out").path
    path.rename(path.with_name(".out.staer-old"))
    data = write_npz(tmp_path / "data.npz")
    if command == "export":
        staer.export(path, tmp_path / "again")
    elif command == "eval":
        staer.evaluate(path, data)
    else:
        assert [entry["status"] for entry in staer.watch(path.parent, data).look()] == ["accepted"]
    assert path.is_dir() and classes(path) == "0123"


@pytest.mark.parametrize("in_place", [False, True])
def test_no_class_that_a_racing_teach_reported_is_lost(run, tmp_path, in_place):
    for race in range(RACES):
        out = shutil.copytree(run / "bundles/task-02", tmp_path / f"{race}/out")
        source = out if in_place else run
        writers = {c: start("teach", source, samples(c), out, replace=in_place) for c in "ab"}
        for writer in writers.values():
            writer.join()
        reported = [label for label, writer in writers.items() if writer.exitcode == 0]
        assert len(reported) == 1 + in_place and sorted(classes(out)) == [*"0123", *reported]
        assert list(out.parent.iterdir()) == [out]
