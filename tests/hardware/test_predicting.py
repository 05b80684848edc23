"""What `predict` can be given."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import staer_neuro as staer
from samples import gesture
from staer_datasets.preparation import parse_preparation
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
    frames = read_samples(tmp_path / "events.npy", parse_preparation(bundle.manifest.input)).frames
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
