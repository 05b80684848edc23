import itertools
import multiprocessing
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from staer_files import locked, new_file, new_folder, recover, remove_folder, write_file

FORK = multiprocessing.get_context("fork")
CHANGES = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "ctypes.dlsym"}


def write_version(path, version):
    with new_folder(path) as folder:
        for name in "ab":
            write_file(folder / name, version.encode())


def version_at(path):
    """It fails unless the folder is whole."""
    first, second = ((path / name).read_text() for name in "ab")
    assert first == second and len(list(path.iterdir())) == 2
    return first


def was_stopped(work, changes, hard):
    """Run `work` in a process that is killed, or gets Ctrl-C, after so many changes on disk."""

    def child():
        count = itertools.count()

        def stop(event, _):
            if event in CHANGES and next(count) == changes:
                os.kill(os.getpid(), signal.SIGKILL if hard else signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(stop)
        try:
            work()
        except KeyboardInterrupt:
            os._exit(130)

    (process := FORK.Process(target=child)).start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL if hard else 130)
    return process.exitcode != 0


@pytest.fixture(params=[True, False], ids=["exchange", "two renames"])
def exchanges(request, monkeypatch):
    if not request.param:  # as on a network's file system
        monkeypatch.setattr("staer_files._exchange", lambda *_: False)
    return request.param and sys.platform == "linux"


@pytest.mark.parametrize("cached", [False, True])
def test_a_file_has_ordinary_permissions_and_is_synced_unless_cached(tmp_path, monkeypatch, cached):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_size))
    write_file(tmp_path / "ours", b"ab", memoryview(b"c"), cached=cached)
    (tmp_path / "plain").touch()
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert synced == ([] if cached else [3])


def test_a_failed_write_keeps_what_was_there_and_names_the_file(tmp_path):
    write_file(path := tmp_path / "file", b"old")
    with pytest.raises(KeyboardInterrupt), new_file(path) as partial:
        partial.write_bytes(b"ne")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
    with pytest.raises(FileNotFoundError) as failure:
        write_file(path := tmp_path / "absent/file", b"")
    assert failure.value.filename == str(path)


@pytest.mark.parametrize("hard", [False, True])
def test_a_stop_at_any_change_on_disk_leaves_one_whole_folder(tmp_path, exchanges, hard):
    path, found = tmp_path / "folder", []
    for changes in itertools.count():
        write_version(path, "old")
        assert list(tmp_path.iterdir()) == [path]  # what the last writer left is gone
        if not was_stopped(lambda: write_version(path, "new"), changes, hard):
            break
        if hard and not exchanges:
            recover(path)
        found.append(version_at(path))
    assert found == sorted(found, reverse=True) and set(found) == {"old", "new"}


def test_a_writer_that_fails_brings_back_what_a_killed_one_had_moved(tmp_path, monkeypatch):
    monkeypatch.setattr("staer_files._exchange", lambda *_: False)
    path = tmp_path / "folder"
    for changes in itertools.count():
        write_version(path, "old")
        assert was_stopped(lambda: write_version(path, "new"), changes, hard=True)
        if not path.exists():
            break
    with pytest.raises(ZeroDivisionError), new_folder(path):
        raise ZeroDivisionError
    assert version_at(path) == "old"


def test_a_folder_is_whole_until_it_is_removed_and_never_comes_back(tmp_path):
    path = tmp_path / "folder"
    for changes in itertools.count():
        write_version(path, "old")
        if not was_stopped(lambda: remove_folder(path), changes, hard=True):
            break
        recover(path)
        assert not path.exists() or version_at(path) == "old"
    assert changes > 3 and not list(tmp_path.iterdir())


def test_what_a_killed_writer_of_a_file_left_is_gone_after_the_next(tmp_path):
    path = tmp_path / "file"
    for changes in itertools.count():
        write_file(path, b"old")
        assert list(tmp_path.iterdir()) == [path]
        if not was_stopped(lambda: write_file(path, b"a longer one"), changes, hard=True):
            break
        assert path.read_bytes() in (b"old", b"a longer one")


def test_racing_writers_take_turns_and_no_update_is_lost(tmp_path, exchanges):
    write_version(path := tmp_path / "folder", "0")

    def count_up():
        for _ in range(25):
            with locked(path):
                write_version(path, str(int(version_at(path)) + 1))

    processes = [FORK.Process(target=count_up) for _ in range(2)]
    for process in processes:
        process.start()
    with ThreadPoolExecutor() as pool:
        threads = [pool.submit(count_up) for _ in range(2)]
    for process, thread in zip(processes, threads, strict=True):
        process.join()
        thread.result()
    assert version_at(path) == "100" and list(tmp_path.iterdir()) == [path]


def test_racing_writers_of_a_file_never_mix_their_bytes(tmp_path):
    def write(letter):
        for _ in range(25):
            write_file(tmp_path / "file", *[letter * 10_000] * 20)
            assert (tmp_path / "file").read_bytes() in (b"a" * 200_000, b"b" * 200_000)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, [b"a", b"b"]))


def test_writers_of_a_cache_may_race(tmp_path):
    with new_file(path := tmp_path / "entry", shared=True) as partial:
        partial.write_bytes(b"slow")
        with ThreadPoolExecutor() as pool:
            pool.submit(write_file, path, b"quick", cached=True).result()
        assert path.read_bytes() == b"quick"
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"slow"
