"""What `predict` can be given."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import staer_neuro as staer
from firmware import Library
from samples import TINY, gesture
from staer_datasets.preprocessing import parse_preprocessing
from staer_datasets.samples import read_samples


@pytest.fixture(scope="module")
def digits():
    return staer.load_dataset("digits").test.of_classes("012345").spread(6)


@pytest.fixture
def folder(digits, tmp_path):
    for label, image in zip(digits.labels, digits.read()[:, 0, 0], strict=True):
        (tmp_path / "new" / label).mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / "new" / label / "a.png")
    return tmp_path / "new"


def answers(predictions):
    return [replace(p, file="", confidence=round(p.confidence, 4)) for p in predictions]


def test_a_folder_is_every_file_and_a_run_is_its_latest_bundle(run, folder, cli):
    (folder / ".DS_Store").touch()
    (folder / "sizes.json").touch()
    files = sorted(folder.glob("*/a.png"))
    expected = cli("predict", run / "bundles/task-03", *files, "--json").json
    result = cli("predict", run, folder, "--json")
    assert result.json == expected and len(expected) == 6
    assert "task-03" in result.err and "sizes.json" in result.err
    assert cli("predict", run / "bundles", folder).refused("bundles/task-03")
    assert cli("predict", run, run / "kept").refused("kept", "no images")
    assert staer.fit(run) == staer.fit(run / "bundles/task-03")


def test_a_run_whose_latest_bundle_is_gone_is_not_answered_by_the_one_before(run, folder, cli):
    copy = shutil.copytree(run, folder.parent / "run")
    shutil.rmtree(copy / "bundles/task-03")
    assert cli("predict", copy, folder).refused("task-03")


def test_arrays_of_images_are_labelled_as_their_files_are(run, digits, folder):
    bundle, x = staer.open_bundle(run / "bundles/task-03"), digits.read()[:, 0, 0]
    expected = answers(staer.predict(bundle, [folder / f"{k}/a.png" for k in digits.labels]))
    colour = np.repeat(x[..., None], 3, axis=3)
    for given in (x, list(x), x / 255, torch.tensor(x)[:, None], colour, map(Image.fromarray, x)):
        assert answers(staer.predict(bundle, given)) == expected
    for given in (x[0], [x[0].tolist()], x[:1], colour[0], Image.fromarray(x[0]).convert("P")):
        assert answers(staer.predict(bundle, given)) == expected[:1]
    assert answers(staer.predict(bundle, x[:3])) == expected[:3]
    mixed = staer.predict(bundle, [x[0], folder / "0", colour[2]])
    assert [p.file for p in mixed] == ["array 0", str(folder / "0/a.png"), "array 2"]
    with pytest.raises(staer.DataError, match="Give an image"):
        staer.predict(bundle, gesture(0, 0))


def test_arrays_of_events_and_frames_are_labelled_as_their_files_are(windowed_run, tmp_path):
    bundle, events = staer.open_bundle(windowed_run / "bundles/task-02"), gesture(2, 999)
    np.save(tmp_path / "events.npy", events)
    expected = answers(staer.predict(bundle, tmp_path / "events.npy"))
    for given in (events, [events], {key: events[key] for key in "txyp"}):
        assert answers(staer.predict(bundle, given)) == expected
    frames = read_samples(
        tmp_path / "events.npy", parse_preprocessing(bundle.manifest.input)
    ).frames
    np.savez(tmp_path / "frames.npz", frames=frames[0].astype(float))
    for given in (frames, frames[0], tmp_path / "frames.npz"):
        first = staer.predict(bundle, given)[0]
        assert first.confidence == pytest.approx(expected[0].timeline[0].confidence, abs=1e-5)


def test_blank_images_are_named_without_a_flood(run, folder, cli):
    for i in range(40):
        Image.new("L", (8, 8)).save(folder / f"blank{i}.png")
    result = cli("predict", run, folder, "--json")
    assert len(result.json) == 46 and "blank0.png: is read as one flat" in result.err
    assert result.err.count("\n") < 10


def is_nothing(answer):
    return (answer.label, answer.confidence, answer.nearest) == ("nothing", 0, None)


@pytest.mark.parametrize(
    ("runtime", "unknown"), [("onnx", False), ("onnx", True), ("torch", False), ("c", False)]
)
def test_a_picture_of_one_colour_has_no_class(run, runtime, unknown):
    flat = [np.full((8, 8), level, np.uint8) for level in (0, 1, 128, 255)]
    flat.append(np.full((20, 30, 3), (200, 30, 90), np.uint8))
    faint = flat[2].copy()
    faint[7, 7] += 1
    *blank, other = staer.predict(run, [*flat, faint], runtime, unknown=unknown)
    assert all(map(is_nothing, blank)) and other.label != "nothing" and other.confidence > 0


def test_c_gives_a_picture_of_one_colour_no_class(run, tmp_path):
    library = Library(staer.export(run, tmp_path / "bundle", "c").path / "c", tmp_path)
    for level in (0, 128, 255):
        assert not library.run(bytes([level] * 64), 1) and library.label() == "nothing"
        assert not library.run(bytes([level] * 63 + [7]), 1) and library.label() in "012345"


@pytest.mark.parametrize("unknown", [False, True])
def test_empty_windows_have_no_class_and_no_vote(windowed_run, unknown, tmp_path, cli):
    for kind in range(4):
        burst = gesture(kind, 100)
        burst = burst[burst["t"] < 30_000]
        again = burst.copy()
        again["t"] += 20 * 30_000
        np.save(tmp_path / "pause.npy", np.concatenate([burst, again]))
        alone, paused = staer.predict(
            windowed_run, [burst, tmp_path / "pause.npy"], "integer", unknown=unknown
        )
        assert answers([replace(paused, timeline=alone.timeline)]) == answers([alone])
        assert [is_nothing(each) for each in paused.timeline] == [False, *[True] * 19, False]
    flags = "--over-time", "--json", *["--unknown"] * unknown
    rows = cli("predict", windowed_run, tmp_path / "pause.npy", *flags).json
    assert (rows[1]["label"], rows[1]["confidence"]) == ("nothing", 0)
    assert rows[1].get("novelty") == (1 if unknown else None)


def test_events_outside_the_crop_and_frames_of_zeros_have_no_class(recordings, tmp_path):
    staer.train(recordings, tmp_path / "run", **TINY, network="convnet", crop=[0, 0, 4, 6])
    events, frames = gesture(0, 0), np.zeros((4, 2, 6, 4), np.uint8)
    given = events[events["x"] >= 4], frames, events, frames + 1
    found = staer.predict(tmp_path / "run", given)
    assert list(map(is_nothing, found)) == [True, True, False, False]


def test_an_empty_recording_has_no_class_and_stops_no_other(windowed_run, tmp_path):
    events = gesture(0, 100)
    np.save(tmp_path / "empty.npy", events[:0])
    (tmp_path / "empty.csv").write_text("t,x,y,p\n")
    found = staer.predict(windowed_run, [tmp_path, events[:0], events])
    assert [each.label for each in found] == ["nothing"] * 3 + ["left"]
