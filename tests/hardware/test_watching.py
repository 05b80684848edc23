import json
import shutil
import subprocess
import sys
from functools import partial

import pytest

import staer_neuro as staer
from processes import start, wait_for
from staer_export.bundle.manifest import write_manifest
from staer_export.formats import Format
from staer_hardware.evaluate import load_test_split
from staer_hardware.watch import Watcher


def entries(log):
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [json.loads(line) for line in lines]


def verdicts(found):
    return [(entry["bundle"], entry["status"]) for entry in found]


def current(folder):
    return json.loads((folder / "watch.current.json").read_text())["bundle"]


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[900] ^= 1
    path.write_bytes(content)


def made_worse(source, target):
    """A whole and self-consistent bundle that calls every class by another's name."""
    manifest = json.loads((shutil.copytree(source, target) / "manifest.json").read_text())
    write_manifest(target, manifest | {"classes": manifest["classes"][::-1]})


def test_a_watcher_beside_training_survives_bad_copies_and_a_kill(tmp_path):
    run, inbox, staging = tmp_path / "run", tmp_path / "inbox", tmp_path / "staging"
    log = inbox / "watch.jsonl"
    inbox.mkdir()

    def watch():
        flags = [
            "--data=digits",
            "--runtime=integer",
            "--watch",
            "--max-drop=35",
            "--interval=0.05",
        ]
        return subprocess.Popen([sys.executable, "-m", "staer_neuro", "eval", inbox, *flags])

    def deliver(task, spoil=lambda path: None):
        source = run / f"bundles/task-0{task}"
        wait_for(source.exists)
        spoil(shutil.copytree(source, staging) / "model.onnx")
        staging.rename(inbox / source.name)
        return source / "model.onnx", inbox / source.name / "model.onnx"

    def logged(count):
        wait_for(lambda: len(entries(log)) >= count)

    training = start("train", "digits", run, width=8, epochs=6, tasks=[[0, 1], [2, 3], [4], [5]])
    watcher = watch()
    try:
        deliver(1)
        corrupted = deliver(2, flip_a_byte)
        logged(2)
        assert current(inbox) == "task-01"
        shutil.copy(*corrupted)
        logged(3)
        watcher.kill()
        watcher.wait()
        with log.open("a") as file:
            file.write('{"format": 1, "ti')  # as if killed while writing
        watcher = watch()
        half = deliver(3, lambda path: path.write_bytes(path.read_bytes()[:1000]))
        made_worse(run / "bundles/task-02", staging)
        staging.rename(inbox / "task-03-worse")
        logged(4)
        assert current(inbox) == "task-02"
        shutil.copy(*half)
        deliver(4)
        logged(6)
        wait_for(lambda: current(inbox) == "task-04")
    finally:
        watcher.kill()
        training.join()

    found = entries(log)
    assert verdicts(found) == [
        ("task-01", "accepted"),
        ("task-02", "rejected"),
        ("task-02", "accepted"),
        ("task-03-worse", "rejected"),
        ("task-03", "accepted"),
        ("task-04", "accepted"),
    ]
    assert "model.onnx" in found[1]["reason"] and "limit is 35" in found[3]["reason"]
    good = [entry for entry in found if entry["status"] == "accepted"]
    matrix = staer.inspect(run)["metrics"]["runtimes"]["integer"]["class_il"]["matrix"]
    assert [entry["per_task"] for entry in good] == matrix
    assert all(entry["latency_ms"] > 0 and entry["peak_memory_mb"] > 10 for entry in good)


def test_a_missing_predecessor_blocks_nothing_and_a_late_one_replaces_nothing(run, tmp_path):
    watcher, found = staer.watch(tmp_path, "digits", max_drop=50), []
    for name in ("task-01", "task-03", "task-02"):
        shutil.copytree(run / "bundles" / name, tmp_path / name)
        found += watcher.look()
    assert [entry["predecessor"] for entry in found] == [None, "missing", "accepted"]
    assert found[1]["drop"] == pytest.approx(found[0]["accuracy"] - found[1]["per_task"][0])
    assert current(tmp_path) == "task-03"
    assert not list(staer.watch(tmp_path, "digits").look())


def test_a_bundle_that_was_too_new_is_accepted_after_an_upgrade(run, tmp_path, monkeypatch):
    inbox = tmp_path / "inbox"
    shutil.copytree(run / "bundles/task-01", inbox / "task-01")
    with monkeypatch.context() as older:
        older.setattr("staer_export.storage.GRAPH_FORMAT", Format(1))
        assert verdicts(staer.watch(inbox, "digits").look()) == [("task-01", "rejected")]
        assert not list(staer.watch(inbox, "digits").look())
    assert verdicts(staer.watch(inbox, "digits").look()) == [("task-01", "accepted")]
    assert not list(staer.watch(inbox, "digits").look())


def test_a_bundle_that_is_replaced_while_it_is_judged_is_judged_again(run, tmp_path):
    path, later = tmp_path / "inbox/bundle", [run / "bundles/task-02"]
    staer.export(run / "bundles/task-01", path)

    def open_runtime(bundle):
        if later:
            staer.export(later.pop(), path)
        return staer.load_runtime(bundle, "integer")

    load_test = partial(load_test_split, data="digits", test_limit=5)
    watcher = Watcher(path.parent, tmp_path / "log", open_runtime, load_test)
    (entry,) = *watcher.look(), *watcher.look()
    assert (entry["status"], entry["hash"]) == ("accepted", staer.open_bundle(path).manifest.hash)


def test_a_newer_format_keeps_the_last_good_bundle(run, tmp_path):
    inbox = shutil.copytree(run / "bundles", tmp_path / "inbox")
    manifest = inbox / "task-02/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 9}))
    (inbox / "task-03/step.onnx").unlink()
    found = list(staer.watch(inbox, "digits").look())
    assert verdicts(found) == [("task-01", "accepted"), ("task-02", "rejected")]
    assert "Upgrade" in found[1]["reason"] and current(inbox) == "task-01"


@pytest.mark.parametrize(
    "content",
    [b"mine", b"\0\0\x08\x01\0\0", b'{"format": 1}', b'{"format": 1, "key": "a"}\n', b"7\n"],
)
def test_a_file_that_is_not_a_log_is_left_alone(tmp_path, cli, content):
    (tmp_path / "notes").write_bytes(content)
    result = cli("eval", tmp_path, "--data=digits", "--watch", "--log", tmp_path / "notes")
    assert result.refused("not a watcher's log") and (tmp_path / "notes").read_bytes() == content


def test_a_log_goes_on_from_its_last_whole_line_after_a_power_cut(run, tmp_path):
    for name in ("task-01", "task-02"):
        shutil.copytree(run / "bundles" / name, tmp_path / name)
    expected = verdicts(staer.watch(tmp_path, "digits", samples=2).look())
    log, zeros = tmp_path / "watch.jsonl", bytes(4096)
    first, second = log.read_bytes().splitlines(keepends=True)
    for left, whole in [
        (first + second + zeros, 2),
        (first + zeros, 1),
        (first + second[:4] + zeros, 1),
        (first + second[:90] + zeros, 1),
        (first + second[:90] + b"\n", 1),
        (first + second[:-1], 1),
        (first + bytes(90) + second[90:], 1),  # its end reached the disk, and its start didn't
        (first[:90] + zeros, 0),
        (zeros, 0),
    ]:
        log.write_bytes(left)
        assert verdicts(staer.watch(tmp_path, "digits", samples=2).look()) == expected[whole:]
        assert verdicts(entries(log)) == expected and current(tmp_path) == "task-02"

    log.write_bytes(damaged := first + second[:90] + b"\n" + second)
    with pytest.raises(staer.BundleError, match="line 2 is not an entry"):
        staer.watch(tmp_path, "digits")
    assert log.read_bytes() == damaged
