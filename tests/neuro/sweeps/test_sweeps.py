import csv
import json
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil
import pytest
from scipy import stats

import staer_neuro as staer
from processes import wait_for
from samples import TINY, write_npz
from staer_neuro.sweeps.grid import read_grid
from staer_neuro.sweeps.rows import NUMERICS, summarise
from staer_neuro.sweeps.workers import Capacity, run_on_ray

GRID = """
data = "data.npz"
seeds = [0, 1]
settings = { width = 2, epochs = 6, buffer = 8, deploy = "none" }
[variants]
plain = { method = "sgd" }
"=1+1 <b>|" = { method = "er" }
"""


def without_times(summary):
    return [{k: v for k, v in row.items() if "seconds" not in k} for row in summary["table"]]


@pytest.fixture
def grid(tmp_path):
    write_npz(tmp_path / "data.npz")
    (tmp_path / "grid.toml").write_text(GRID)
    return tmp_path / "grid.toml"


def test_a_failure_stops_nothing_and_rows_are_enough_to_skip(grid, tmp_path, cli):
    grid.write_text(GRID.replace("[0, 1]", "[0]") + 'broken = { tasks = [["none"]] }')
    result = cli("sweep", grid, "--out", tmp_path / "out", "--json")
    summary = json.loads(result.out)
    assert result.status == 1 and "['none']" in summary["failed"][0]["error"]
    with (tmp_path / "out/summary.csv").open(encoding="utf-8-sig") as file:
        assert [row["variant"] for row in csv.DictReader(file)] == ["plain", "'=1+1 <b>|"]
    assert "&lt;b&gt;" in (tmp_path / "out/report.html").read_text()

    shutil.rmtree(tmp_path / "out/runs")
    grid.write_text(GRID.replace("[0, 1]", "[0]"))
    assert staer.sweep(grid, tmp_path / "out")["table"] == summary["table"]
    assert not list((tmp_path / "out/runs").iterdir())


def test_a_killed_sweep_leaves_no_run_training(grid, tmp_path):
    grid.write_text(GRID.replace("epochs = 6", "epochs = 10000").replace("[0, 1]", "[0]"))
    program = "import sys, staer_neuro; staer_neuro.sweep(*sys.argv[1:], jobs=1)"
    with subprocess.Popen([sys.executable, "-c", program, grid, tmp_path / "out"]) as sweep:
        wait_for(lambda: list(tmp_path.glob("out/runs/*")))
        workers = psutil.Process(sweep.pid).children()
        sweep.kill()

    def has_ended(worker):
        with suppress(psutil.NoSuchProcess):
            return worker.status() == psutil.STATUS_ZOMBIE
        return True

    assert workers
    wait_for(lambda: all(map(has_ended, workers)))


@pytest.fixture
def swept(grid, tmp_path, monkeypatch):
    """A grid with its row. Later runs fail at once, since only their being asked for matters."""
    grid.write_text(GRID.replace("[0, 1]", "[0]").rpartition('"=1+1')[0])
    assert not staer.sweep(grid, tmp_path / "out")["stale"]
    monkeypatch.setattr("sys.executable", shutil.which("false"))
    return grid


def test_a_row_is_stale_once_what_it_followed_from_has_changed(swept, tmp_path, monkeypatch, cli):
    rows = (tmp_path / "out/rows.jsonl").read_text()

    def reason():
        result = cli("sweep", swept, "--out", tmp_path / "out", "--json")
        summary = json.loads(result.out)
        (stale,) = summary["stale"]
        assert not summary["table"] and len(summary["failed"]) == 1
        assert "plain, seed 0, has a stale row" in result.err and stale["reason"] in result.err
        return stale["reason"]

    with monkeypatch.context() as patch:
        patch.setattr("staer_neuro.recipe.defaults.IMAGE_STEPS", 3)
        assert reason() == "`steps` was 2 and is now 3"
    with monkeypatch.context() as patch:
        patch.setattr("staer_neuro.sweeps.rows.NUMERICS", NUMERICS + 1)
        assert "numerics" in reason()
    write_npz(tmp_path / "data.npz", count=11)
    assert "other samples" in reason()
    assert (tmp_path / "out/rows.jsonl").read_text() == rows

    write_npz(tmp_path / "data.npz")
    swept.write_text(swept.read_text().replace("width = 2", "width = 2, steps = 2, threads = 2"))
    assert staer.sweep(swept, tmp_path / "out")["table"], "stating a default changes nothing"

    released = {k: v for k, v in json.loads(rows).items() if k != "basis"} | {"key": "0" * 12}
    released["settings"]["steps"] = 2
    (tmp_path / "out/rows.jsonl").write_text(json.dumps(released))
    assert "numerics" in reason()


def test_paired_differences_agree_with_scipy(grid):
    grid.write_text(GRID.replace("[0, 1]", "[0, 1, 2]"))
    values = [50, 61, 70, 83, 40, 49]
    rows = [{"seconds": 1, "scores": {"torch": {"faa": value}}} for value in values]
    entry = summarise(list(zip(read_grid(grid)[1], rows, strict=True)))[1]
    interval = stats.ttest_rel(values[1::2], values[::2]).confidence_interval()
    assert entry["difference"] + entry["difference_ci95"] == pytest.approx(interval.high)
    assert entry["faa_sd"] == pytest.approx(stats.tstd(values[1::2]))


def test_a_mistake_in_a_grid_is_refused_before_anything_runs(grid, tmp_path, cli):
    grid.write_text(GRID + "other = { widht = 3 }")
    assert cli("sweep", grid, "--out", tmp_path / "out").refused("grid.toml", "`width`?")
    assert not (tmp_path / "out").exists()


def test_shipped_grids_are_valid():
    grids = list((Path(__file__).parents[3] / "recipes/grids").glob("*.toml"))
    assert grids and all(read_grid(path)[1] for path in grids)


@pytest.mark.parametrize(
    ("devices", "jobs", "gpus", "started"),
    [
        (["auto"] * 5, None, 0, ["auto"] * 4),
        (["auto"] * 5, None, 1, ["cuda:0"]),
        (["auto", "cuda", "auto"], None, 2, ["cuda:0", "cuda:1"]),
        (["cuda:1", "cuda:1", "auto", "cpu"], None, 2, ["cuda:1", "cuda:0", "cpu"]),
        (["auto"] * 5, 3, 2, ["cuda:0", "cuda:1", "cuda:0"]),
        (["cuda"] * 2, 1, 2, ["cuda:0"]),
    ],
)
def test_four_cores_start_one_run_a_gpu_unless_jobs_says_more(devices, jobs, gpus, started):
    room, running = Capacity.of([staer.Recipe()], jobs, cores=4, gpus=gpus), []
    for asked in devices:
        running += filter(None, [room.device_for(asked, running)])
    assert running == started


SWEEP = "import sys, staer_neuro; staer_neuro.sweep(*sys.argv[1:3], ray=sys.argv[3])"


NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}


@pytest.fixture
def ray_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback only
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Without this file, Ray asks cloud providers' metadata addresses where it is running.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def cluster(ray_offline):
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False})
    yield cluster
    cluster.shutdown()


def occupy_gpu(cluster):
    import ray

    with ray.init(cluster.address):
        assert ray.util.placement_group([{"GPU": 1}], lifetime="detached").wait(60)


def test_an_address_with_no_cluster_is_refused_at_once(grid, tmp_path, ray_offline, cli):
    with socket.socket() as ours:  # holds a port, and doesn't listen
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        result = cli("sweep", grid, "--out", tmp_path / "out", "--ray", address)
    assert result.refused(address, "no Ray cluster answers", "refused")


def test_ray_gives_a_run_a_gpu_or_says_what_it_lacks(grid, tmp_path, cluster, monkeypatch, cli):
    def sweep(setting):
        grid.write_text(GRID.replace("width = 2", f"width = 2, {setting}"))
        return cli("sweep", grid, "--out", tmp_path / "out", "--ray", cluster.address)

    assert sweep('device = "cuda"').refused(cluster.address, "no node has a GPU")
    assert sweep("threads = 2").refused("no node has 2 CPUs", "`threads`")
    with monkeypatch.context() as patch:
        patch.setattr("ray.__version__", "2.0.0")
        assert sweep("threads = 1").refused(f"cluster runs Ray {version('ray')}", "is Ray 2.0.0")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")  # a GPU in name only, on any machine
    node = cluster.add_node(**NODE | {"num_cpus": 2, "num_gpus": 1})
    dataset = staer.load_dataset(tmp_path / "data.npz")

    def outcomes_on(*devices):
        runs = {
            tmp_path / f"run-{index}": (staer.Recipe.load(**TINY, device=device), dataset)
            for index, device in enumerate(devices)
        }
        return closing(run_on_ray(cluster.address, runs))

    with outcomes_on("cuda:1") as outcomes:
        (outcome,) = outcomes
    assert outcome.error.startswith("`device` is cuda, which torch can't find")

    # Ray starts runs in no fixed order, so it is no run of ours that keeps the GPU busy.
    occupy_gpu(cluster)
    with outcomes_on("auto", "cpu") as outcomes:
        finished = next(outcomes)
        assert (finished.folder.name, finished.error) == ("run-1", None)
        # The other has had to wait for the one GPU, though CPUs were free.
        cluster.remove_node(node)
        (waiting,) = outcomes
    assert "A node has left, and now no node has a GPU" in waiting.error


def test_two_ray_nodes_and_a_killed_worker_give_the_table_of_arrays_swept_here(
    grid, tmp_path, cluster
):
    def training():
        ours = psutil.Process().children(recursive=True)
        return [
            p
            for p in ours
            if p.is_running() and p.name().startswith("ray::") and "_train" in " ".join(p.cmdline())
        ]

    cluster.add_node(**NODE)
    command = [sys.executable, "-c", SWEEP, grid, tmp_path / "ray", cluster.address]
    with ThreadPoolExecutor() as pool:
        driver = pool.submit(subprocess.run, command, check=True, timeout=400)
        wait_for(training)
        training()[0].kill()
        driver.result()
    on_ray = json.loads((tmp_path / "ray/summary.json").read_text())
    assert not on_ray["failed"] and len(on_ray["table"]) == 2
    arrays = np.load(tmp_path / "data.npz")
    data = tuple((arrays[f"x_{split}"], arrays[f"y_{split}"]) for split in ("train", "test"))
    (tmp_path / "data.npz").unlink()
    assert without_times(on_ray) == without_times(staer.sweep(grid, tmp_path / "local", data=data))
    bundles = list(tmp_path.glob("ray/runs/*/bundles/task-02"))
    assert len(bundles) == 4 and all(map(staer.open_bundle, bundles))
