"""AEDAT 2 as v2e and jAER lay it out, and Prophesee's words as OpenEB reads them."""

import numpy as np
import pytest

import staer_neuro as staer
from samples import read_events, sweep
from staer_datasets import DataError
from staer_datasets.settings import ReadingSettings

V2E = "# This is a raw AE data file created by AEDat2Output in v2e\r\n"
SHIFTS = {"dvs128": (1, 8, 0), "dvs640": (1, 11, 0), "davis": (12, 22, 11)}  # of x, y and p


def write_aedat(path, header, layout, events, flags=0):
    t, *parts = events
    address = sum(part << shift for part, shift in zip(parts, SHIFTS[layout], strict=True)) | flags
    records = np.stack([address, t], axis=1).astype(">u4")
    path.write_bytes(f"#!AER-DAT2.0\r\n{header}".encode() + records.tobytes())
    return path


def write_raw(path, header, words, dtype):
    path.write_bytes(f"{header}\n% end\n".encode() + np.array(words, dtype).tobytes())
    return path


@pytest.mark.parametrize(
    ("size", "layout"), [((640, 480), "dvs640"), ((346, 260), "davis"), ((240, 180), "davis")]
)
def test_aedat_2_of_every_size_that_v2e_writes(tmp_path, size, layout):
    noise = (np.arange(1000) % 3 == 0) << 10 if layout == "davis" else 0
    path = write_aedat(tmp_path / "a.aedat", V2E, layout, sweep(*size), noise)
    np.testing.assert_array_equal(read_events(path), sweep(*size))
    found = staer.inspect(path)
    assert [found[key] for key in ("events", "on_events", "width", "height")] == [1000, 400, *size]


@pytest.mark.parametrize("header", ["", "# AEChip: ch.unizh.ini.jaer.chip.cochlea.CochleaLP\r\n"])
@pytest.mark.parametrize("layout", SHIFTS)
def test_an_address_layout_that_nothing_states_is_asked_for(tmp_path, cli, header, layout):
    path = write_aedat(tmp_path / "a.aedat", header, layout, events := sweep(128, 128))
    assert cli("inspect", path).refused("a.aedat", "`address_layout`")
    assert (
        cli("inspect", path, "--set", f"address_layout={layout}", "--json").json["events"] == 1000
    )
    trained = ReadingSettings(address_layout=layout)
    np.testing.assert_array_equal(read_events(path, trained), events)


def test_the_camera_in_a_header_beats_a_models_and_is_held_to_the_addresses(tmp_path):
    chip, events = "# AEChip: ch.unizh.ini.jaer.chip.retina.DVS640\r\n", sweep(640, 480)
    path = write_aedat(tmp_path / "a.aedat", chip, "dvs640", events)
    trained = ReadingSettings(address_layout="dvs128")
    np.testing.assert_array_equal(read_events(path, trained), events)
    for header, layout in ((chip, "davis"), (V2E, "dvs128")):
        with pytest.raises(DataError, match="`address_layout`"):
            read_events(write_aedat(path, header, layout, sweep(128, 128)))


def words_of(path, dtype):
    content = path.read_bytes()
    start = content.index(b"\n", content.rindex(b"\n% ", 0, 300) + 1) + 1
    return content[: start - 1].decode(), np.frombuffer(content, dtype, offset=start).copy()


@pytest.mark.parametrize("name", ["evt2.raw", "evt3.raw"])
def test_real_raw_files_equal_faerys_decoding(real_data, name):
    from faery.file_decoder import Decoder

    path = real_data / "recordings" / name
    events = np.concatenate(list(Decoder(path, dimensions_fallback=(2048, 2048))))
    np.testing.assert_array_equal(read_events(path), [events[key] for key in ("t", "x", "y", "on")])


@pytest.mark.parametrize("version", ["evt2", "evt3"])
def test_state_is_carried_from_chunk_to_chunk(tmp_path, monkeypatch, version):
    import faery

    monkeypatch.setattr("staer_datasets.events.formats.prophesee._WORDS_AT_ONCE", 7)
    lit = np.argwhere(np.random.default_rng(0).random((9, 2, 2, 70)) < 0.6)  # rows of vectors
    events = np.zeros(len(lit), faery.EVENTS_DTYPE)
    events["t"], events["y"], events["on"], events["x"] = 77 + lit[:, 0] * 3_000_001, *lit.T[1:]
    faery.events_stream_from_array(events, (70, 2)).to_file(tmp_path / "a.raw", version=version)
    expected = [events[key] for key in ("t", "x", "y", "on")]
    np.testing.assert_array_equal(read_events(tmp_path / "a.raw"), expected)


@pytest.mark.parametrize(("name", "dtype"), [("evt2.raw", "<u4"), ("evt3.raw", "<u2")])
def test_events_before_the_first_time_word_are_dropped(real_data, tmp_path, name, dtype):
    whole = read_events(real_data / "recordings" / name)
    header, words = words_of(real_data / "recordings" / name, dtype)
    rest = read_events(write_raw(tmp_path / name, header, words[4096:], dtype))
    assert 1000 < whole.shape[1] - rest.shape[1] < 6000
    np.testing.assert_array_equal(rest, whole[:, -rest.shape[1] :])


@pytest.mark.parametrize(("name", "dtype"), [("evt2.raw", "<u4"), ("evt3.raw", "<u2")])
def test_a_time_word_that_is_early_is_no_wrap(real_data, tmp_path, name, dtype):
    whole = read_events(real_data / "recordings" / name)
    header, words = words_of(real_data / "recordings" / name, dtype)
    at = np.flatnonzero(words >> 8 * words.itemsize - 4 == 8)[400:402]
    words[at[1]] = words[at[0]] - 1
    t, *rest = read_events(write_raw(tmp_path / name, header, words, dtype))
    np.testing.assert_array_equal(rest, whole[1:])
    assert (t != whole[0]).mean() < 0.01 and (t.min(), t.max()) == (whole[0, 0], whole[0, -1])


def test_only_a_fall_of_nearly_the_whole_range_is_a_wrap(tmp_path):
    highs = [2**28 - 2, 2**28 - 3, 3, 2**27 + 99, 5]
    words = [1 << 28, *(word for high in highs for word in (8 << 28 | high, 1 << 22))]
    turns = np.array([0, 0, 1, 1, 1])
    t = read_events(write_raw(tmp_path / "a.raw", "% evt 2.0", words, "<u4"))[0]
    np.testing.assert_array_equal(t, 64 * np.array(highs) + 1 + 2**34 * turns)

    times = [2**32 - 9, 2**32 - 70, 3, 3 * 10**9, 5]
    records = np.stack([times, [0] * 5], axis=1).astype("<u4").tobytes()
    (tmp_path / "a.dat").write_bytes(b"% Version 2\n% T0 700\n\x0c\x08" + records)
    np.testing.assert_array_equal(read_events(tmp_path / "a.dat")[0], times + 2**32 * turns + 700)


@pytest.mark.parametrize(
    ("header", "word_first"),
    [
        ("% format EVT21;height=320;width=320", False),
        ("% evt 2.1\n% format EVT21;endianness=legacy;height=320;width=320", True),
        ("% endianness little\n% evt 2.1\n% geometry 320x320", False),
        ("% evt 2.1\n% geometry 320x320", True),
    ],
)
def test_evt_2_1_in_both_orders_of_its_halves(tmp_path, header, word_first):
    t, x, y, p = sweep(320, 320)
    x &= ~1  # each word holds this pixel and the next
    pairs = [(1, 1 << 28)]  # before any time
    for time, column, row, on in zip(t, x, y, p, strict=True):
        word = on << 28 | time % 64 << 22 | column // 32 * 32 << 11 | row
        pairs += [(0, 8 << 28 | time >> 6), (3 << column % 32, word), (1, 10 << 28)]
    path = write_raw(tmp_path / "a.raw", header, np.array(pairs)[:, :: 1 - 2 * word_first], "<u4")
    expected = np.repeat([t, x, y, p], 2, axis=1)
    expected[1, 1::2] += 1
    np.testing.assert_array_equal(read_events(path), expected)
    assert staer.inspect(path)["size_is_stated"]


@pytest.mark.parametrize("encoding", ["EVT4", "HISTO3D"])
def test_an_encoding_that_we_lack_is_named_with_the_conversion(tmp_path, cli, encoding):
    path = write_raw(tmp_path / "a.raw", f"% format {encoding};height=9;width=9", [0], "<u4")
    assert cli("inspect", path).refused("a.raw", encoding, "metavision_file_to_dat")
