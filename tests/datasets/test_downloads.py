"""Named sets come from a local server that answers as figshare's two addresses do."""

import gzip
import hashlib
import io
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import faery
import numpy as np
import pytest
from rich.console import Console
from tonic.datasets import CIFAR10DVS, DVSGesture

from staer_datasets import DataError, load_dataset, progress
from staer_datasets.sources import event_sets
from staer_datasets.storage import download

PACKED = gzip.compress(b"samples")


class Figshare(SimpleHTTPRequestHandler):
    def do_GET(self):
        answers = {
            "challenged": (202, {"Content-Length": 0}, b""),
            "cut": (200, {"Content-Length": 100}, PACKED),
            "encoded": (200, {"Content-Length": len(PACKED), "Content-Encoding": "gzip"}, PACKED),
        }
        if not (answer := answers.get(self.path.split("/")[1])):
            return super().do_GET()
        status, headers, body = answer
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Makes the local server's path stand for figshare's address for programs."""
    (tmp_path / "site").mkdir()
    monkeypatch.setenv("STAER_DATA", str(tmp_path / "data"))
    tonics = event_sets.FIGSHARE[0]
    for url in (DVSGesture.train_url, DVSGesture.test_url, CIFAR10DVS.url):
        assert url.startswith(tonics)
    handler = partial(Figshare, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        yield lambda path: monkeypatch.setattr(event_sets, "FIGSHARE", (tonics, address + path))
        server.shutdown()


@pytest.fixture
def publish(tmp_path, monkeypatch):
    def pack(folder, kind, known, url, md5):
        archive = shutil.make_archive(tmp_path / "packed", kind, folder)
        served = tmp_path / "site" / getattr(known, url).rpartition("/")[2]
        shutil.move(archive, served)
        monkeypatch.setattr(known, md5, hashlib.md5(served.read_bytes()).hexdigest())

    return pack


def test_a_download_is_saved_as_it_was_sent_under_a_bar(tmp_path, serve, monkeypatch):
    terminal = Console(file=io.StringIO(), force_terminal=True)
    monkeypatch.setattr(progress, "console", terminal)
    monkeypatch.setattr(progress._bars.live, "console", terminal)
    serve("encoded/")
    download(event_sets.FIGSHARE[1], saved := tmp_path / "data/a.gz", "a.gz")
    (ordinary := tmp_path / "ordinary").touch()
    assert (saved.read_bytes(), saved.stat().st_mode) == (PACKED, ordinary.stat().st_mode)
    assert "Downloading a.gz" in terminal.file.getvalue() and not progress._bars.tasks


@pytest.mark.parametrize(("path", "cause"), [("cut/", "more expected"), ("absent", "404")])
def test_a_failed_download_names_its_cause_and_leaves_nothing(tmp_path, serve, path, cause):
    serve(path)
    with pytest.raises(DataError, match=f"{cause}.*Put a.gz in"):
        download(event_sets.FIGSHARE[1], tmp_path / "data/a.gz", "a.gz")
    assert not list((tmp_path / "data").iterdir())


def test_dvs_gesture_comes_from_the_address_that_serves_programs(tmp_path, serve, publish, cli):
    for split in ("train", "test"):
        folder = tmp_path / split / f"ibmGesture{split.title()}/user01_led"
        folder.mkdir(parents=True)
        for label in "01":
            np.save(folder / label, np.array([[1.0, 2, 1, 0], [3, 4, 0, 9]]))
        publish(tmp_path / split, "gztar", DVSGesture, f"{split}_url", f"{split}_md5")
    saved = tmp_path / "data/DVSGesture"

    serve("challenged/")
    assert cli("inspect", "dvsgesture").refused("38022171", "202", "ibmGestureTrain.tar.gz", saved)
    assert not list(saved.iterdir())
    serve("")
    assert cli("inspect", "dvsgesture", "--json").json["test"] == {"0": 1, "1": 1}

    shutil.rmtree(saved / "ibmGestureTest")
    (saved / "ibmGestureTest.tar.gz").write_bytes(b"half")
    assert cli("inspect", "dvsgesture").refused("ibmGestureTest.tar.gz is cut short", "38020584")
    (saved / "ibmGestureTest.tar.gz").unlink()
    (tmp_path / "site/38020584").write_bytes(b"<html>")
    assert cli("inspect", "dvsgesture").refused("not the published file")


def test_cifar10dvs_is_unpacked_whole_or_called_incomplete(tmp_path, serve, publish):
    events = faery.events_stream_from_array(np.ones(3, faery.EVENTS_DTYPE), (128, 128))
    events.to_file(tmp_path / "one.aedat4")
    for name in CIFAR10DVS.classes:
        (tmp_path / name).mkdir()
        for i in "01":
            shutil.copy(tmp_path / "one.aedat4", tmp_path / name / f"{i}.aedat4")
        shutil.make_archive(tmp_path / "inner" / name, "zip", tmp_path, name)
    publish(tmp_path / "inner", "zip", CIFAR10DVS, "url", "file_md5")
    serve("")
    assert load_dataset("cifar10dvs").train.classes == list(CIFAR10DVS.classes)
    for name in list(CIFAR10DVS.classes)[2:]:
        shutil.rmtree(tmp_path / "data/CIFAR10DVS" / name)
    with pytest.raises(DataError, match=r"incomplete, with 2 of its 10 classes.*bird\.zip"):
        load_dataset("cifar10dvs")
