"""A `.bin` or a `.raw` with no header is read in the encoding that it has, or is refused."""

import numpy as np
import pytest

from samples import random_events, read_events
from staer_datasets import DataError
from staer_datasets.settings import ReadingSettings

EVENTS = random_events(count=2000, size=(320, 320), duration=500_000)
T, X, Y, P = COLUMNS = [EVENTS[name].astype(np.int64) for name in "txyp"]


def written_by_faery(folder, version):
    import faery

    events = np.zeros(len(T), faery.EVENTS_DTYPE)
    events["t"], events["x"], events["y"], events["on"] = COLUMNS
    faery.events_stream_from_array(events, (320, 320)).to_file(folder / "a.raw", version=version)
    return without_header((folder / "a.raw").read_bytes())


def without_header(content):
    while content.startswith(b"% "):
        content = content.partition(b"\n")[2]
    return content


def in_evt_21():
    """Each event is a time word and a vector of one pixel, with the mask in the lower half."""
    event = P << 28 | (T & 63) << 22 | (X & ~31) << 11 | Y
    return np.stack([0 * T, 8 << 28 | T >> 6, 1 << (X & 31), event], axis=1).astype("<u4").tobytes()


@pytest.mark.parametrize("suffix", [".bin", ".raw"])
@pytest.mark.parametrize("encoding", ["evt2", "evt21", "evt3"])
def test_words_with_no_header_give_their_events_at_any_size(tmp_path, cli, encoding, suffix):
    words = in_evt_21() if encoding == "evt21" else written_by_faery(tmp_path, encoding)
    other = {"evt2": b"\0\0\0\xe0", "evt21": b"\0" * 7 + b"\xe0", "evt3": b"\0\xe0"}[encoding]
    path = tmp_path / f"dump{suffix}"
    for count in range(5):  # one of these sizes divides by 5
        path.write_bytes(words + count * other)
        np.testing.assert_array_equal(read_events(path), COLUMNS)
    assert f"`encoding` is taken as {encoding}" in cli("inspect", path).err


@pytest.mark.parametrize("name", ["evt2.raw", "evt3.raw"])
def test_a_real_cameras_words_are_recognised_without_their_header(real_data, tmp_path, name):
    real = real_data / "recordings" / name
    for content in (without_header(real.read_bytes()), real.read_bytes()):
        (tmp_path / "a.bin").write_bytes(content)
        np.testing.assert_array_equal(read_events(tmp_path / "a.bin"), read_events(real))


@pytest.mark.parametrize(
    "content",
    [
        np.random.default_rng(0).bytes(10_000),
        np.stack([P, T // 10**6, T // 1000 % 1000, T % 1000, X, Y], axis=1).astype("<u2").tobytes(),
        (P << 18 | X << 9 | Y).astype("<u4").view("u1").reshape(-1, 4)[:, :3].tobytes(),
        np.stack(COLUMNS, axis=1).astype("<f4").tobytes(),
        np.stack(COLUMNS, axis=1).astype("<i8").tobytes(),
        np.stack([8 << 28 | T >> 6, P << 28 | X << 11 | Y], axis=1).astype(">u4").tobytes(),
    ],
    ids=["noise", "rows of uint16", "AER", "floats", "rows of int64", "big-endian"],
)
def test_other_bytes_are_not_taken_for_nmnist(tmp_path, cli, content):
    assert len(content) % 5 == 0
    (tmp_path / "a.bin").write_bytes(content)
    assert cli("inspect", tmp_path / "a.bin").refused("a.bin", "`encoding`")


def test_the_setting_reads_events_that_are_in_no_order(tmp_path):
    t, x, y = np.random.default_rng(0).permutation(T), X % 34, Y % 34
    records = np.stack([x, y, P << 7 | t >> 16, t >> 8 & 255, t & 255], axis=1).astype("u1")
    (path := tmp_path / "a.bin").write_bytes(records.tobytes())
    with pytest.raises(DataError, match="`encoding`"):
        read_events(path)
    np.testing.assert_array_equal(read_events(path, encoding="nmnist"), [t, x, y, P])
    trained = ReadingSettings(encoding="nmnist")
    np.testing.assert_array_equal(read_events(path, trained), [t, x, y, P])
