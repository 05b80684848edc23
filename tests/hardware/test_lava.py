"""Real Lava. Nothing here skips: without a working environment, these fail."""

import json
import os
import re
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest

import staer_neuro as staer
from graphs import (
    STEM,
    UNUSUAL,
    assert_same,
    drawn,
    graph_of,
    layer,
    random_graph,
    random_samples,
    small_counts,
    with_aligned_head,
    with_neurons,
)
from networks import random_network, samples_for
from samples import TINY, write_npz
from staer_export.backends.lava.writer import write_lava
from staer_export.bundle.manifest import write_manifest
from staer_export.graph import INPUT, Conv, Pool, Skip
from staer_export.passes import lower, round_graph
from staer_hardware.backends.integer import c_kernels
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.backends.lava.environment import (
    LAVA_ENVIRONMENT,
    LavaSettings,
    lava_python,
    ready_python,
)
from staer_hardware.backends.lava.runtime import LavaRuntime, NetxRuntime
from staer_hardware.backends.lava.supervisor import WORKER, supervise

GRAPHS = int(os.environ.get("STAER_TEST_GRAPHS", 6))
ONE = np.full((1, 1, 1, 1), 2)


def everywhere(graph, samples):
    """The spikes, once every runtime is seen to give the same."""
    expected = IntegerRuntime(graph).run(samples, spikes=True)
    others = [IntegerRuntime(graph, compiled=False), LavaRuntime(graph)]
    if all(neuron.reset == "hard" for neuron in graph.neurons.values()):
        others.append(NetxRuntime(graph))
    for runtime in others:
        assert_same(runtime.run(samples, spikes=True), expected)
    return expected.spikes


def recording(values):
    """One pixel's counts at each step, as a sample."""
    return np.stack([values, np.zeros_like(values)], axis=1).reshape(1, -1, 1, 1, 1)


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_random_graphs(seed):
    graph = random_graph(seed)
    everywhere(graph, random_samples(graph, seed))


def assert_as_on_integer(graph, samples, *runtimes):
    expected = IntegerRuntime(graph).run(samples, spikes=True)
    assert all(0 < spikes.mean() < 1 for spikes in expected.spikes.values())
    for runtime in runtimes:
        assert_same(runtime(graph).run(samples, spikes=True), expected)


# Between them: IF, LIF and current-based neurons with both resets, groups, a block, and sum pools
# that fold, that don't, and that the head reads.
@pytest.mark.parametrize(("seed", "conv"), [(4, "fast"), (7, "stock")])
def test_random_networks_run_on_lava(seed, conv, monkeypatch):
    monkeypatch.setenv("STAER_LAVA_CONV", conv)
    graph = round_graph(lower(random_network(seed)))
    assert_as_on_integer(graph, samples_for(graph, seed, 3), LavaRuntime)


def test_a_random_network_runs_on_netx():
    graph = round_graph(lower(random_network(51, ["if", "lif"], ["hard"], readout=False)))
    assert_as_on_integer(graph, samples_for(graph, 51, 3), NetxRuntime)


@pytest.mark.parametrize(
    ("name", "runtimes"),
    [
        ("branches of three lengths", [LavaRuntime]),
        ("dense from the input", [LavaRuntime, NetxRuntime]),
        ("a vector read as a map", [NetxRuntime]),
    ],
)
def test_branches_and_vectors(name, runtimes):
    assert_as_on_integer(UNUSUAL[name], small_counts(UNUSUAL[name]), *runtimes)


def test_an_aligned_head_pools_on_the_host():
    graph = with_aligned_head(UNUSUAL["a pooled input"])
    assert_as_on_integer(graph, small_counts(graph), LavaRuntime)


def test_netx_takes_a_current_with_no_bias_and_more_groups_than_lava_counts():
    stem = ("stem", (INPUT, (130, 1, 1, 1)))
    graph = drawn((1, 2, 4), stem, Pool("most", "stem", "max", 2, 2))
    stem, pool = with_neurons(graph, current_leak=1000).nodes
    graph = replace(graph, nodes=(replace(stem, bias=0 * stem.bias), pool))
    assert_as_on_integer(graph, small_counts(graph), NetxRuntime)


def test_netx_clips_no_weight_of_a_layer_that_only_inhibits():
    graph = graph_of((1, 1, 1), 1, layer("stem", INPUT, [[[[-128]]]], 1, bias=257))
    assert not NetxRuntime(graph).run(recording([2]), spikes=True).spikes["stem"].any()


def test_convnet_deploys_with_relays_and_its_manifest_counts_them(tmp_path):
    data = write_npz(tmp_path / "data.npz", [0, 1], shape=(11, 14))
    settings = TINY | {"network": "convnet", "deploy": "lava,netx", "lava_samples": 3}
    runtimes = staer.train(data, tmp_path / "run", **settings)["runtimes"]
    for name in ("lava", "netx"):
        assert runtimes[name]["spike_mismatches"] == runtimes[name]["max_logit_difference"] == [0]
    bundle = staer.open_bundle(tmp_path / "run/bundles/task-01")
    with h5py.File(bundle.file("model.net")) as file:
        kinds = [entries["type"][0].decode() for entries in file["layer"].values()]
    assert kinds == ["input", "conv", "conv", "conv", "flatten", "dense", "dense"]
    assert bundle.manifest.loihi["depth"] == 5


def test_the_loader_refuses_a_newer_format(tmp_path):
    write_lava(graph := drawn((2, 3, 3), STEM), tmp_path)
    arrays = dict(np.load(model := tmp_path / "model.lava.npz"))
    structure = json.loads(arrays["structure"].item())
    assert structure["format"] == 2
    np.savez(model, **arrays | {"structure": json.dumps(structure | {"format": 3})})
    with pytest.raises(staer.RuntimeFailure, match="has format 3"):
        LavaRuntime(graph, model).run(small_counts(graph))


def test_the_compiled_kernel_equals_numpy_on_wide_graphs():
    assert c_kernels.is_available(), "Without a C compiler, this would compare numpy with itself."
    for seed in range(40):
        graph = random_graph(seed, wide=True)
        samples = random_samples(graph, seed)
        outputs = (IntegerRuntime(graph, 2, c).run(samples, spikes=True) for c in (True, False))
        assert_same(*outputs)


def test_the_fast_conv_model_gives_the_same_spikes(monkeypatch):
    monkeypatch.setenv("STAER_LAVA_CONV", "fast")
    for seed in (0, 1):
        graph = random_graph(seed, "hard", wide=True)
        everywhere(graph, random_samples(graph, seed))


@pytest.mark.parametrize(("channels", "conv"), [(128, "stock"), (131, "stock"), (256, "fast")])
def test_a_shortcut_has_more_channels_than_lava_has_groups(channels, conv, monkeypatch):
    monkeypatch.setenv("STAER_LAVA_CONV", conv)
    some = np.random.default_rng(0).integers(0, 2, (channels, 1, 1, 1))
    silent = np.zeros((channels, channels, 1, 1))
    graph = graph_of(
        (1, 1, 1),
        2,
        layer("stem", INPUT, 2 * some, 1),
        layer("a", "stem", silent, 1),
        layer("b", "a", silent, 1, shortcut=Skip("stem", 2)),
    )
    spikes = LavaRuntime(graph).run(recording([1, 0]), spikes=True).spikes
    assert spikes["b"][0, 0].ravel().tolist() == some.ravel().tolist()


def test_layers_may_reset_in_different_ways():
    graph = random_graph(3, "soft")
    stem, *rest = graph.layers
    stem = replace(stem, neuron=replace(stem.neuron, reset="hard"))
    assert rest and everywhere(replace(graph, nodes=(stem, *rest)), random_samples(graph, 3))


def test_a_lopsided_kernel_is_not_flipped():
    kernel, sample = np.zeros((1, 1, 3, 3)), np.zeros((1, 1, 1, 5, 7))
    kernel[0, 0, 0, 1] = kernel[0, 0, 2, 2] = 2
    sample[..., 2, 4] = 1
    spikes = everywhere(graph_of((1, 5, 7), 1, layer("stem", INPUT, kernel, 1)), sample)
    assert np.argwhere(spikes["stem"][0, 0, 0]).tolist() == [[1, 3], [3, 4]]


@pytest.mark.parametrize(
    "shortcut", [Skip("stem", 2), Conv("conv", "stem", ONE.astype(np.int16), stride=2)]
)
def test_both_branches_land_on_the_same_step(shortcut):
    graph = graph_of(
        (1, 1, 1),
        4,
        layer("stem", INPUT, ONE, 1),
        layer("a", "stem", ONE, 1, stride=getattr(shortcut, "stride", 1)),
        layer("b", "a", ONE, 3, shortcut=shortcut),  # one branch a step late would give just 3
    )
    assert everywhere(graph, recording([0, 1, 0, 0]))["b"].ravel().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(("reset", "expected"), [("hard", [0, 0, 1, 0]), ("soft", [0, 1, 1, 0])])
def test_potentials_around_the_threshold_fire_as_on_lava(reset, expected):
    stem = layer("stem", INPUT, np.zeros((4, 1, 1, 1)), 10, reset=reset, bias=[9, 10, 11, -11])
    spikes = everywhere(graph_of((1, 1, 1), 9, stem), recording([0] * 9))
    assert spikes["stem"][0, 0].ravel().tolist() == expected


@pytest.mark.parametrize(("reset", "expected"), [("hard", [1, 1]), ("soft", [1, 0])])
def test_lava_keeps_a_soft_reset(reset, expected):
    graph = graph_of((1, 1, 1), 2, layer("stem", INPUT, ONE, 20, reset=reset))
    assert everywhere(graph, recording([17, 11]))["stem"].ravel().tolist() == expected


@pytest.mark.parametrize("name", ["lava", "netx"])
def test_a_sample_after_another_is_as_alone(name):
    graph = random_graph(1, "hard")
    runtime, samples = (
        {"lava": LavaRuntime, "netx": NetxRuntime}[name](graph),
        random_samples(graph, 0, 64),
    )
    together, alone = runtime.run(samples, True), runtime.run(samples[1:2], True)
    assert alone.spikes["stem"].any()
    for key, spikes in alone.spikes.items():
        np.testing.assert_array_equal(together.spikes[key][1], spikes[0])


def test_deploying_scores_a_stated_sample(tmp_path, cli):
    data = write_npz(tmp_path / "data.npz", [0, 1])
    settings = TINY | {"deploy": "integer,lava,netx", "lava_samples": 3}
    runtimes = staer.train(data, tmp_path / "run", **settings)["runtimes"]
    assert [runtimes[name]["samples"] for name in runtimes] == [10, 10, 3, 3]
    assert runtimes["lava"]["spike_mismatches"] == runtimes["netx"]["spike_mismatches"] == [0]


@pytest.mark.parametrize("name", ["lava", "netx"])
def test_one_changed_weight_fails_verify_at_its_layer(bundle_copy, cli, name):
    if name == "lava":
        arrays = dict(np.load(bundle_copy / "model.lava.npz"))
        arrays["block3a.weight0"][0, 1, 1, 0] = 254
        np.savez(bundle_copy / "model.lava.npz", **arrays)
    else:
        with h5py.File(bundle_copy / "model.net", "r+") as file:
            file["layer/6/weight"][0, 0, 1, 1] = 254
    (bundle_copy / "load_lava.py").write_text("raise SystemExit('the bundle was run')")
    write_manifest(bundle_copy, json.loads((bundle_copy / "manifest.json").read_text()))
    result = cli("verify", bundle_copy, "--data=digits", "--runtime", name, "--samples=3", "--json")
    assert result.status == 1
    assert json.loads(result.out)["first_mismatch"]["layer"] == "block3a"


@pytest.mark.parametrize("number", [0, 1])
def test_the_manuals_snippets_run_with_no_part_of_ours(bundle_copy, number):
    page = (Path(__file__).parents[2] / "docs/lava.md").read_text()
    samples = staer.load_dataset("digits").test.spread(2).read()
    np.save(bundle_copy / "frames.npy", samples.repeat(2, axis=1))
    code = re.findall(r"```python\n(.*?)```", page, re.S)[number] + "np.save('logits', logits)"
    (bundle_copy / "own.py").write_text(code)
    command = ["bash", "-c", 'ulimit -n 4096; exec "$0" own.py', lava_python(LavaSettings())]
    subprocess.run(command, cwd=bundle_copy, check=True, timeout=300)
    expected = staer.load_runtime(bundle_copy, "integer").run(samples).logits
    np.testing.assert_allclose(np.load(bundle_copy / "logits.npy"), expected, rtol=1e-6)


def use_faulty_worker(folder, monkeypatch, fault):
    """Make the runtime start the real worker after the code `fault`, and return that script."""
    script = folder / "faulty.py"
    start = f"runpy.run_path({str(WORKER)!r}, run_name='__main__')"
    script.write_text(f"import runpy, sys, time\n{fault}\n{start}")
    monkeypatch.setattr("staer_hardware.backends.lava.runtime.WORKER", script)
    return script


def processes_of(script):
    return [p for p in psutil.process_iter(["cmdline"]) if str(script) in (p.info["cmdline"] or ())]


FAULTY_CONV = """
from lava.proc.conv.models import AbstractPyConvModel
def run_spk(self):
    open(sys.argv[1] + "/../../shared", "w").write(open("/proc/self/maps").read())
    {fault}
AbstractPyConvModel.run_spk = run_spk
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("1 / 0", r"failed \(ZeroDivisionError.*while running"),
        ("time.sleep(999)", "timed out.*running"),
    ],
)
def test_a_broken_worker_is_named_and_leaves_nothing(tmp_path, monkeypatch, fault, message):
    script = use_faulty_worker(tmp_path, monkeypatch, FAULTY_CONV.format(fault=fault))
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    monkeypatch.setenv("STAER_LAVA_TIMEOUT", "12")
    graph = graph_of((1, 2, 2), 1, layer("stem", INPUT, ONE, 1))  # one pixel would make it a Dense
    with pytest.raises(staer.RuntimeFailure, match=message):
        LavaRuntime(graph).run(np.ones((1, 1, 1, 2, 2)))
    segments = re.findall(r"/dev/shm/psm_\w+", (tmp_path / "shared").read_text())
    assert segments and not any(map(os.path.exists, segments))
    assert not processes_of(script)
    assert not list((tmp_path / "temporary").iterdir())


HANGS_ON_STOP = """
from lava.magma.core.model.py.model import PyLoihiProcessModel
PyLoihiProcessModel._stop = lambda model: time.sleep(999)
"""
# A message arrives while a process is still busy with the one before, and is queued only later.
LATE_MESSAGES = """
from lava.magma.compiler.channels.pypychannel import CspRecvQueue
put, get = CspRecvQueue.put_nowait, CspRecvQueue.get
CspRecvQueue.put_nowait = lambda queue, item: (time.sleep(0.1 * queue.qsize()), put(queue, item))
CspRecvQueue.get = lambda queue, **options: (time.sleep(0.02), get(queue, **options))[1]
"""


@pytest.mark.parametrize("fault", [HANGS_ON_STOP, LATE_MESSAGES], ids=["stop", "late"])
def test_a_stall_inside_lava_loses_no_answer(tmp_path, monkeypatch, fault):
    script = use_faulty_worker(tmp_path, monkeypatch, fault)
    monkeypatch.setattr("staer_hardware.backends.lava.supervisor._GRACE_SECONDS", 2)
    monkeypatch.setenv("STAER_LAVA_TIMEOUT", "30")
    graph = graph_of((1, 1, 1), 2, layer("stem", INPUT, ONE, 20, reset="soft"))
    output = LavaRuntime(graph).run(recording([17, 11]), spikes=True)
    assert output.spikes["stem"].ravel().tolist() == [1, 0]
    assert not processes_of(script)


def test_a_worker_that_dies_at_once_is_named():
    with pytest.raises(staer.RuntimeFailure, match=r"ended early \(gone\) while starting"):
        supervise([sys.executable, "-c", "print('gone')"], 30, 1, "")


def test_a_chip_is_never_quietly_simulated(monkeypatch):
    monkeypatch.setenv("STAER_LAVA_TARGET", "loihi2")
    with pytest.raises(staer.RuntimeFailure, match="Loihi extension"):
        LavaRuntime(graph_of((1, 1, 1), 1, layer("stem", INPUT, ONE, 1))).run(recording([1]))


def test_repeated_runs_leak_no_file_descriptors(bundle):
    graph, process = graph_of((1, 1, 1), 1, layer("stem", INPUT, ONE, 1)), psutil.Process()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        assert staer.verify(bundle, "digits", "lava", samples=2).passed  # it needs more than 1,024
        descriptors, memory = process.num_fds(), process.memory_info().rss
        for _ in range(19):
            assert LavaRuntime(graph).run(recording([1])).logits.tolist() == [[[2, -4]]]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert process.num_fds() <= descriptors and process.memory_info().rss < memory + (20 << 20)


def test_two_first_uses_after_an_interrupted_one(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("STAER_CACHE", str(tmp_path))
    (LAVA_ENVIRONMENT.folder / "bin").mkdir(parents=True)
    (LAVA_ENVIRONMENT.folder / "bin/python").write_text("left by an interrupted attempt")
    assert ready_python(LavaSettings()) is None
    with caplog.at_level("INFO", "staer"), ThreadPoolExecutor() as pool:
        first, second = pool.map(lava_python, [LavaSettings()] * 2)
    assert first == second and caplog.text.count("Installing Lava") == 1
    monkeypatch.setenv("STAER_CACHE", str(tmp_path / "unused"))
    assert lava_python(LavaSettings(python=str(first.parent.parent))) == first


def test_doctor_gives_a_state_and_a_remedy(cli, monkeypatch):
    assert {row["state"] for row in cli("doctor", "--setup", "--json").json} == {"ready"}
    monkeypatch.setenv("STAER_LAVA_PYTHON", sys.executable)
    lava = cli("doctor", "--json").json[3]
    assert lava["state"] == "unavailable" and "Python 3.10" in lava["remedy"]
