"""Each format is written here from its specification, or by faery, and must read back the same."""

import struct

import h5py
import numpy as np
import pytest

import staer_neuro as staer
from samples import random_events, read_events
from staer_datasets import DataError

EVENTS = random_events(count=60)
T, X, Y, P = (EVENTS[name].astype(np.int64) for name in "txyp")
WRAPPED = T + 2**32 - 40_000


def assert_reads(path, t=T, **settings):
    np.testing.assert_array_equal(read_events(path, **settings), [t, X, Y, P])


@pytest.mark.parametrize(
    ("name", "events", "first", "last", "width", "height"),
    [
        ("nmnist.bin", 4325, 654, 311_175, 34, 34),
        ("ncars.dat", 2009, 0, 99_952, 78, 42),
        ("dvs320.aedat4", 111_954, 1605537493718345, 1605537494308262, 320, 240),
        ("dvs128.aedat", 70_304, 135_707_767, 144_951_371, 128, 128),
        ("evt2.raw", 521_252, 913_716_224, 913_812_095, 640, 480),
        ("evt3.raw", 219_596, 11_718_656, pytest.approx(11_727_460, abs=10), 1280, 720),
        ("dvs.es", 473_225, 0, 999_000, 320, 240),
        ("nmnist_one_based.csv", 4681, 893, 305_924, 34, 34),
        ("seconds.txt", 17, 0, 5748, 182, 146),
        ("seconds.hdf5", 17, 0, 5748, 146, 182),
    ],
)
def test_real_recordings(real_data, cli, tmp_path, name, events, first, last, width, height):
    path = real_data / "recordings" / name
    found = (described := cli("inspect", path, "--json")).json
    assert "Check" not in described.err and "clock" not in described.err
    keys = ("events", "t_first_us", "t_last_us", "width", "height")
    assert [found[key] for key in keys] == [events, first, last, width, height]
    (tmp_path / name).write_bytes(path.read_bytes()[: path.stat().st_size // 60 * 40 + 3])
    if not name.endswith((".csv", ".txt")):
        assert cli("inspect", tmp_path / name).refused(name, "Copy it again")


def test_bin_with_a_wrapped_clock(tmp_path):
    t = (T + 2**23 - 500) % 2**23
    records = np.stack([X, Y, P << 7 | t >> 16, t >> 8 & 255, t & 255], axis=1).astype("u1")
    (tmp_path / "a.bin").write_bytes(records.tobytes())
    assert_reads(tmp_path / "a.bin", T + 2**23 - 500)


def test_dat_with_a_wrapped_clock(tmp_path):
    header = b"% Version 2\n% Height 48\n% Width 64\n\x0c\x08"
    records = np.stack([WRAPPED, P << 28 | Y << 14 | X], axis=1).astype("<u4")
    (tmp_path / "a.dat").write_bytes(header + records.tobytes())
    assert_reads(tmp_path / "a.dat", WRAPPED)
    assert staer.inspect(tmp_path / "a.dat")["width"] == 64


@pytest.mark.parametrize(
    ("chip", "addresses", "other"),
    [
        ("DVS128", Y << 8 | X << 1 | P, 1 << 15),
        # The first record begins with the header's own mark.
        ("davis.Davis346red", Y << 22 | X << 12 | P << 11, 0x23000400),
        ("davis.DAVIS240C", Y << 22 | X << 12 | P << 11, 1 << 31 | 3 << 10),
    ],
)
def test_aedat_2_passes_over_what_is_not_an_event(tmp_path, chip, addresses, other):
    records = np.stack([np.r_[other, addresses], np.r_[WRAPPED[0], WRAPPED]], axis=1).astype(">u4")
    header = f"#!AER-DAT2.0\r\n# AEChip: eu.{chip}\r\n".encode()
    (tmp_path / "a.aedat").write_bytes(header + records.tobytes())
    assert_reads(tmp_path / "a.aedat", WRAPPED)


def test_aedat_3(tmp_path):
    def packet(kind, size, count, payload):
        return struct.pack("<HHIIIIII", kind, 1, size, 4, 1, count, count, count) + payload

    data = np.r_[X << 17 | Y << 2 | P << 1 | 1, 0]  # the last is not valid
    records = np.stack([data, np.r_[T, 0]], axis=1).astype("<u4").tobytes()
    content = b"#!AER-DAT3.1\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"
    content += packet(3, 36, 2, bytes(72)) + packet(1, 8, 61, records)
    (tmp_path / "a.aedat").write_bytes(content)
    assert_reads(tmp_path / "a.aedat", T + 2**31)
    (tmp_path / "a.aedat").write_bytes(content[:-8])
    with pytest.raises(DataError, match="cut short"):
        read_events(tmp_path / "a.aedat")


@pytest.mark.parametrize(
    ("name", "version"), [("a.raw", "evt2"), ("a.raw", "evt3"), ("a.aedat4", None), ("a.es", None)]
)
def test_what_faery_writes(tmp_path, name, version):
    import faery

    events, t = np.zeros(len(T), faery.EVENTS_DTYPE), T * 300  # past EVT3's 24 bits
    events["t"], events["x"], events["y"], events["on"] = t, X, Y, P
    faery.events_stream_from_array(events, (8, 6)).to_file(tmp_path / name, version=version)
    assert_reads(tmp_path / name, t)


def test_arrays_in_every_arrangement(tmp_path):
    np.save(tmp_path / "fields.npy", np.rec.fromarrays([X, Y, P, T], names="x,y,p,t"))
    np.save(tmp_path / "table.npy", np.stack([T / 1e6, X, Y, 2 * P - 1], axis=1))
    np.savez(tmp_path / "apart.npz", X=X, Y=Y, Timestamp=T.astype("u4"), Polarity=P > 0)
    with h5py.File(tmp_path / "group.h5", "w") as file:
        file.update({"events/t_ms": T / 1e3, "events/x": X, "events/y": Y, "events/p": P})
        file.attrs.update({"width": 20, "height": 10})
    with h5py.File(tmp_path / "compound.hdf5", "w") as file:
        file["CD/events"] = EVENTS
    for path in tmp_path.iterdir():
        assert_reads(path)
    assert staer.inspect(tmp_path / "group.h5")["width"] == 20


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{t} {x} {y} {p}\n"),
        ("8 6\n", "{s:.6f}\t{x}\t{y}\t{p}\n"),
        ("\ufeffX,Y,Polarity,Timestamp\r\n", "{x},{y},{word},{t}\r\n"),
        ("Camera 1;;;;\n;;;;\nTime (ms);x;y;p;\n", "{comma};{x};{y};{signed};\n;;;;\n"),
        ('"","t_us","x","y","p"\n', '"{x}","{t}","{x}","{y}","{p}"\n'),
        ("# recorded at 10 20 30\n# x y t p\n", "  {x}  {y}  {t:.18e}  {p}\n\n"),
    ],
)
def test_text_as_people_save_it(tmp_path, header, row):
    rows = (
        row.format(
            t=t,
            x=x,
            y=y,
            p=p,
            s=t / 1e6,
            word=bool(p),
            signed=2 * p - 1,
            comma=str(t / 1e3).replace(".", ","),
        )
        for t, x, y, p in zip(T, X, Y, P, strict=True)
    )
    (tmp_path / "a.csv").write_bytes((header + "".join(rows)).encode())
    assert_reads(tmp_path / "a.csv")


def test_an_assumed_order_is_said_and_a_contradicted_one_refused(tmp_path, cli):
    np.savetxt(tmp_path / "plain.txt", np.stack([T / 1e6, X, Y, P], axis=1))
    said = cli("inspect", tmp_path / "plain.txt").err
    assert "t x y p" in said and "seconds" in said
    for order in ("xypt", "xytp"):
        np.savetxt(tmp_path / "other.txt", np.stack([EVENTS[name] for name in order], axis=1))
        assert cli("inspect", tmp_path / "other.txt").refused("other.txt", "`columns`")
        assert_reads(tmp_path / "other.txt", columns=order)
    assert_reads(tmp_path / "other.txt", T * 1000, columns="x, y, t, p", time_unit="ms")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.bin", b"", "no events"),
        ("a.bin", bytes(12), "cut short"),
        ("a.raw", b"% evt 3.0\n" + bytes(3), "cut short"),
        ("a.csv", b"t,x,y,p\n1,2,3,1\n2,2", "line 3"),
        ("a.csv", b"x,y,p,t\n" + b"1,1,1,1000\n" * 12 + b"1,1,1,10", "cut short"),
        ("a.csv", "t,x,y,p\n1,2,3,1\n".encode("utf-16"), "UTF-8"),
        ("a.csv", b"t,x,y,p\n#VALUE!,2,3,1\n5,2,3,1\n", "line 2"),
        ("a.csv", b"t,x,y,p\n1,2,3,7\n", "polarity"),
        ("a.csv", b"t,x,y,p\nnan,2,3,1\n", "time"),
        ("a.csv", b"t,x,y,p\n1,999999,3,1\n", "4095"),
        ("a.dat", b"% Width 99999\n% Height 9\n\x0c\x08", "limit"),
        ("a.npy", b"\x93NUMPY", "cut short"),
        ("a.h5", b"nonsense", "HDF5"),
        ("a.es", b"nonsense", "damaged"),
    ],
)
def test_what_is_empty_or_cut_short_is_named(tmp_path, cli, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cli("inspect", tmp_path / name).refused(name, cause)


@pytest.mark.parametrize(("name", "header"), [("a.aedat", "#!AER-DAT2.0"), ("a.csv", "t,x,y,p")])
def test_a_header_with_no_events_is_described_and_never_used(tmp_path, cli, name, header):
    (tmp_path / "class").mkdir()
    (tmp_path / "class" / name).write_text(f"{header}\n")
    described = cli("inspect", tmp_path / "class" / name, "--json")
    assert described.json["events"] == 0 and "no events" in described.err
    assert cli("train", "--data", tmp_path, "--out", tmp_path / "run").refused(name, "no events")


def test_a_file_that_unpacks_past_the_limit_is_refused_unread(tmp_path, cli):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("events", (10**10, 4), "i8", compression="gzip")
    assert cli("inspect", tmp_path / "a.h5").refused("limit is 8 GiB")
