"""A file's numbers tell who wrote it, and it then runs as it did there.

SpikingJelly's, Rockpool's and Spyx's files and outputs are those of `record_nir_peers.py`.
"""

import tarfile
from dataclasses import replace
from pathlib import Path

import nir
import numpy as np
import pytest

from staer_export import ExportError
from staer_export.passes import lower, round_graph
from staer_export.readers.nir import read_nir
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_neuro.networks.build import on_norse
from staer_neuro.networks.runtime import TorchRuntime

pytestmark = pytest.mark.filterwarnings("ignore")
ARCHIVE = Path(__file__).with_name("recorded_nir.tar.xz")
with tarfile.open(ARCHIVE) as listed:
    RECORDED = [name.removesuffix(".nir") for name in listed.getnames() if name.endswith(".nir")]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("recorded"), filter="data")
    return folder


@pytest.fixture
def written(tmp_path):
    def write(*nodes, **metadata):
        graph = nir.NIRGraph.from_list(*nodes)
        graph.metadata = metadata
        nir.write(tmp_path / "model.nir", graph)
        return tmp_path / "model.nir"

    return write


def logits_of(model, frames, in_integers=False):
    graph = replace(model.graph, steps=frames.shape[1])
    runtime = (
        IntegerRuntime(round_graph(lower(graph))) if in_integers else TorchRuntime(on_norse(graph))
    )
    return runtime.run(frames.reshape(*frames.shape[:2], *graph.input_shape)).logits


def steps_that_fire(model, steps):
    return np.flatnonzero(logits_of(model, np.ones((1, steps, 1), np.uint8))).tolist()


def one(value):
    return np.full(1, value, np.float32)


@pytest.mark.parametrize("name", RECORDED)
def test_a_file_gives_its_librarys_output_with_no_settings(recorded, name):
    path, theirs = recorded / f"{name}.nir", np.load(recorded / f"{name}.npz")
    frames, expected, library = theirs["frames"], theirs["output"], name.split("-")[0]
    assert expected.std(axis=1).mean() > 0.1
    model = read_nir(path)
    assert model.library == library
    np.testing.assert_allclose(logits_of(model, frames), expected, rtol=1e-4, atol=1e-4)
    named = read_nir(path, library=library)
    np.testing.assert_allclose(logits_of(named, frames), expected, rtol=1e-4, atol=1e-4)
    assert len(named.assumed) == len(model.assumed) - 1


@pytest.mark.parametrize(
    "name", ["spikingjelly-lif", "rockpool-lif", "spyx-clamped", "spyx-current"]
)
def test_each_librarys_neurons_fire_as_often_in_integers(recorded, name):
    theirs, model = np.load(recorded / f"{name}.npz"), read_nir(recorded / f"{name}.nir")
    rates = logits_of(model, theirs["frames"], in_integers=True).mean(axis=(0, 1))
    np.testing.assert_allclose(rates, theirs["output"].mean(axis=(0, 1)), rtol=0.05, atol=0.06)


@pytest.mark.parametrize("name", ["spikingjelly-other_step", "rockpool-other_step", "spyx-current"])
def test_dt_is_only_a_steps_length_where_the_file_shows_its_own(recorded, name):
    theirs, model = np.load(recorded / f"{name}.npz"), read_nir(recorded / f"{name}.nir", dt=0.03)
    assert model.settings["dt"] == 0.03
    np.testing.assert_array_equal(logits_of(model, theirs["frames"]), theirs["output"])


def test_a_step_that_the_numbers_show_is_the_default(recorded):
    found = {name: read_nir(recorded / f"{name}.nir").settings["dt"] for name in RECORDED}
    assert (found["spikingjelly-lif"], found["spikingjelly-other_step"]) == (1e-4, 2e-3)
    assert (found["rockpool-lif"], found["rockpool-other_step"]) == (1e-3, 4e-3)
    assert found["spyx-lif"] == 1e-3  # it counts in steps


def test_spikingjellys_if_adds_its_input_once_a_step(written):
    path = written(nir.Linear(one(0.3)[None]), nir.IF(one(10_000), one(1)))
    for given in ({}, {"dt": 1e-4}, {"library": "SpikingJelly"}):
        assert steps_that_fire(read_nir(path, **given), 12) == [3, 7, 11]


def test_spikingjellys_lif_has_a_step_of_a_tenth_of_a_millisecond(written):
    path = written(nir.Linear(one(1.2)[None]), nir.LIF(one(2e-4), one(1), one(0), one(1)))
    assert steps_that_fire(read_nir(path), 9) == [2, 5, 8]  # 0.6, 0.9, 1.05


def test_spyxs_lif_takes_its_whole_input_and_fires_a_step_later(written):
    v, expected = 0.0, []
    for step in range(40):
        expected += [step] * (spike := v > 1)
        v = 0.8 * v + 0.6 - spike
    path = written(nir.Linear(one(0.6)[None]), nir.LIF(one(5), one(0.8), one(0), one(1)))
    assert len(expected) == 16
    for given in ({}, {"dt": 1}):
        assert steps_that_fire(read_nir(path, **given), 40) == expected


def test_nir_names_the_files_own_equations(written):
    path = written(nir.Linear(one(0.6)[None]), nir.LIF(one(5), one(0.8), one(0), one(1)))
    assert steps_that_fire(read_nir(path, library="nir", dt=1), 40) == []


def test_a_pool_that_spyx_pads_on_one_side_is_refused(written):
    pool = nir.SumPool2d(*(np.full(2, side) for side in (2, 2, 1)))
    path = written(nir.Input(np.array([1, 3, 3])), pool)
    with pytest.raises(ExportError, match=r"sumpool2d \(SumPool2d\) pads one side.*VALID"):
        read_nir(path, library="spyx")


def test_metadata_of_dt_and_steps_doesnt_make_a_file_ours(written, recorded, tmp_path):
    whole = nir.Affine(np.eye(1, dtype=np.float32), one(0)), nir.LIF(*map(one, (0.01, 1, 0, 1)))
    model = read_nir(written(*whole, dt=1e-3, steps=7))
    assert model.stated == {"steps": 7} and "reset" in model.guesses
    graph = nir.read(recorded / "spyx-lif.nir")
    graph.metadata = {"dt": 1.0, "steps": 25}
    nir.write(tmp_path / "stated.nir", graph)
    assert read_nir(tmp_path / "stated.nir").library == "spyx"


def test_the_papers_models_are_told_apart(real_data):
    names = "cnn_sinabs", "braille_noDelay_bias_zero", "lif_norse"
    cnn, braille, lif = (read_nir(real_data / f"nir/{name}.nir") for name in names)
    assert cnn.settings == {"dt": 1e-3, "reset": "subtract", "max_spikes": 255, "floor": None}
    assert braille.settings == {"dt": 1e-4, "reset": "hard", "max_spikes": 1, "floor": None}
    assert [each.library for each in (cnn, braille, lif)] == ["sinabs", "nir", "nir"]


def test_a_library_that_we_lack_is_refused_with_those_that_we_have(written):
    with pytest.raises(ExportError, match=r"model\.nir: .*brian.*--from.*rockpool"):
        read_nir(written(nir.IF(one(1), one(1))), library="brian")
