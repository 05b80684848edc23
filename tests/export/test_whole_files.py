import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from staer_files import new_file, new_folder, write_file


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


def test_what_a_killed_writer_left_is_gone_after_the_next(tmp_path):
    killed = new_file(tmp_path / "file"), new_folder(tmp_path / "folder")
    killed[0].__enter__().write_bytes(b"half of a longer file")
    (killed[1].__enter__() / "stale").touch()
    write_file(tmp_path / "file", b"whole")
    with new_folder(tmp_path / "folder"):
        pass
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "folder"]
    assert (tmp_path / "file").read_bytes() == b"whole"


def test_writers_of_a_cache_may_race(tmp_path):
    with new_file(path := tmp_path / "entry", shared=True) as partial:
        partial.write_bytes(b"slow")
        with ThreadPoolExecutor() as pool:
            pool.submit(write_file, path, b"quick", cached=True).result()
        assert path.read_bytes() == b"quick"
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"slow"
