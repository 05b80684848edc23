import json
import os
import shutil
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

# Before numpy and torch load: test processes run side by side, on a thread each.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Before anything imports Triton: without a GPU, its interpreter runs the kernels.
os.environ.setdefault("TRITON_INTERPRET", "0" if shutil.which("nvidia-smi") else "1")

import pytest
from filelock import FileLock

import staer_neuro as staer
from samples import write_recordings
from staer_neuro.cli import main


@pytest.fixture(scope="session", autouse=True)
def shared(tmp_path_factory):
    """A folder that all test processes share. The cache is in it, so Lava's is made anew."""
    base = tmp_path_factory.getbasetemp()
    folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ |= {"STAER_CACHE": str(folder / "cache"), "STAER_DATA": str(folder / "data")}
    return folder


def made_once(shared, name, make):
    with FileLock(shared / f"{name}.lock"):
        if not (shared / f"{name}.done").exists():
            make(shared / name)
            (shared / f"{name}.done").touch()
    return shared / name


@pytest.fixture(scope="session")
def run(shared):
    """Three tasks of the digits, learnt well enough for accuracies to mean something."""
    settings = {"width": 12, "epochs": 8, "tasks": [[0, 1], [2, 3], [4, 5]], "buffer": 60}
    return made_once(shared, "run", lambda out: staer.train("digits", out, **settings))


@pytest.fixture(scope="session")
def bundle(shared, run):
    return made_once(shared, "bundle", lambda out: staer.export(run, out, "nir,lava,netx"))


@pytest.fixture
def bundle_copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "copy")


@pytest.fixture(scope="session")
def recordings(shared):
    return made_once(shared, "recordings", write_recordings)


@pytest.fixture(scope="session")
def windowed_run(shared, recordings):
    settings = {"width": 8, "steps": 3, "epochs": 15, "window": 30, "augment.shift": 0}
    return made_once(shared, "windowed", lambda out: staer.train(recordings, out, **settings))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("STAER_TEST_DATA"):
        pytest.skip("set STAER_TEST_DATA to the folder of real data")
    return Path(os.environ["STAER_TEST_DATA"])


@pytest.fixture(scope="session")
def raw_nmnist(shared, real_data):
    def unpack(out):
        with tarfile.open(real_data / "nmnist_raw.tar.xz") as archive:
            archive.extractall(out, filter="data")

    return next(made_once(shared, "nmnist", unpack).rglob("Train")).parent


@pytest.fixture
def install_package(tmp_path, monkeypatch):
    """One module with a real dist-info, on the path of this process and of those that it starts."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    modules = []

    def install(group, module, source, *entries):
        modules.append(module)
        (site / f"{module}.py").write_text(source, encoding="utf-8")
        (info := site / f"{module}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text("\n".join([f"[{group}]", *entries]))
        monkeypatch.syspath_prepend(site)  # which empties the caches of the folder's listing
        return info

    yield install
    for module in modules:
        sys.modules.pop(module, None)


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        assert (self.status, self.out) == (2, ""), self.err
        assert self.err.count("error:") == 1 and "Traceback" not in self.err
        return all(str(word) in self.err for word in words)


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        return Result(stopped.value.code, *capsys.readouterr())

    return call
