"""kill -9, and then the same call: every stored byte must be that of an unbroken run."""

import os
import shutil
import time

import numpy as np
import pytest

import staer_neuro as staer
from processes import contents, kill, start, wait_for
from samples import TINY, write_npz
from staer_neuro.methods import METHODS

KILLS = int(os.environ.get("STAER_TEST_KILLS", 10))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("form", ["spiking images", "spiking events", "ANN images", "ANN events"])
def test_every_method_resumes_exactly_and_exports(tmp_path, method, form):
    shape = (4, 2, 6, 6) if "events" in form else (6, 6)
    data, out = write_npz(tmp_path / "data.npz", count=8, shape=shape), tmp_path / "run"
    settings = TINY | {"method": method, "ann": "ANN" in form, "steps": 2, "epochs": 2}
    settings["network"] = "resnet19" if form == "spiking images" else "convnet"  # which is quicker
    settings["hal.anchor_steps"] = 2
    if form == "spiking events":  # these need the previous network, and the head its statistics
        settings |= {"distil": 1, "head": "balanced" if method == "elastic" else "compensated"}
    process = start("train", data, out, **settings, checkpoint_minutes=0)
    if method != "joint":
        wait_for((out / "metrics.json").exists)
    wait_for((out / "checkpoints/partial.safetensors").exists)
    assert kill(process)

    metrics = staer.train(data, out, **settings)
    assert metrics == staer.train(data, tmp_path / "unbroken", **settings)
    for part in ("checkpoints", "bundles"):
        assert contents(out / part) == contents(tmp_path / "unbroken" / part)
    assert all(staer.inspect(out / "bundles/task-02")["self_check"].values())


def test_kills_at_random_moments(tmp_path):
    old = write_npz(tmp_path / "old.npz")
    new = write_npz(tmp_path / "new.npz", [4, 5], first=4)
    settings = TINY | {"checkpoint_minutes": 0}
    works = [
        lambda out: start("train", old, out / "run", **settings),
        lambda out: start("export", out / "run", out / "bundle", "nir,lava,netx"),
        lambda out: start("learn", out / "run", new),
        lambda out: start("learn", out / "run", new, out=out / "copy", from_task=1),
        lambda out: start("learn", out / "run", new, from_task=2, epochs=2),
    ]
    (tmp_path / "0").mkdir()
    durations = []
    for number, work in enumerate(works):
        process = work(shutil.copytree(tmp_path / str(number), tmp_path / str(number + 1)))
        started = time.monotonic()
        process.join()
        durations.append(time.monotonic() - started)

    rng, kills = np.random.default_rng(0), 0
    while kills < KILLS:
        number = kills % len(works)
        out = shutil.copytree(tmp_path / str(number), tmp_path / "killed")
        process = works[number](out)
        time.sleep(rng.uniform(0, durations[number]))
        kills += kill(process)
        for manifest in out.glob("**/[!.]*/manifest.json"):
            staer.open_bundle(manifest.parent)  # whole, or not there
        process = works[number](out)
        process.join()
        assert process.exitcode == 0
        assert contents(out) == contents(tmp_path / str(number + 1))
        shutil.rmtree(out)
