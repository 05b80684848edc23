"""A sensor's tables: their columns, times, labels and scaling, and telling them from events."""

import re
import tarfile

import numpy as np
import pytest

from staer_datasets import DataError, DataSettings, load_dataset
from staer_datasets.samples import read_samples
from staer_datasets.settings import ReadingSettings

ROWS = np.arange(40)


def readings(seed=0, rows=40):
    x, y, z = np.random.default_rng(seed).integers(-900, 900, (3, rows))
    return {"ax": x, "ay": y, "az": z}


def write(path, columns, header=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [list(columns)] * header + list(zip(*columns.values(), strict=True))
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def load(source, steps=None, **settings):
    return load_dataset(source, DataSettings(**settings), steps=steps)


def raw(data):
    return np.concatenate(list(data.train.raw_signals()))


def table(columns):
    return np.column_stack(list(columns.values()))


def test_whole_readings_are_passed_raw_and_columns_are_matched_by_name(tmp_path):
    write(tmp_path / "a/1.csv", readings(0))
    later = write(tmp_path / "b/1.csv", dict(reversed(readings(1).items())))
    data = load(tmp_path)
    how = data.preprocessing
    assert (how.front_end.rate, how.front_end.units, how.steps) == (None, (1, 1, 1), 40)
    assert np.array_equal(raw(data), np.vstack([table(readings(0)), table(readings(1))]))
    assert np.array_equal(read_samples(later, how).frames[0], data.train.read()[1])
    with pytest.raises(DataError, match="one column named az"):
        read_samples(write(later, {"ax": ROWS, "ay": ROWS, "gz": ROWS}), how)
    write(later, readings(1))
    with pytest.raises(DataError, match=r"`window` is in ms.*`rate`"):
        load(tmp_path, window=100)


def test_features_are_32_for_each_deviation_and_a_constant_channel_is_128(tmp_path):
    pressure = (1013 + np.random.default_rng(0).normal(0, 0.2, 300)).round(3)
    write(tmp_path / "a/1.csv", {"pressure": pressure, "volts": [3.3] * 300})
    data = load(tmp_path)
    means = pressure.reshape(60, 5).mean(axis=1)
    features = data.train.read()[0, :, :, 0, 0].astype(int)
    assert np.abs(features[:, 0] - 128 - 32 * (means - means.mean()) / means.std()).max() < 0.51
    assert set(features[:, 1]) == {128}
    assert np.allclose(raw(data)[:, 0] * data.preprocessing.front_end.units[0], pressure, 0, 1e-6)
    assert load(tmp_path, 30).preprocessing.front_end.hop == 10


@pytest.mark.parametrize(("part", "settings"), [("", {}), ("train", {"validation": 0.3})])
def test_held_out_samples_have_no_part_in_the_scaling(tmp_path, part, settings):
    for number in range(6):
        louder = {name: (number + 1) * values for name, values in readings(number).items()}
        write(tmp_path / part / f"a/{number}.csv", louder)
    if part:
        write(tmp_path / "test/a/1.csv", readings(9))
    data = load(tmp_path, **settings)
    trained, held = raw(data), np.concatenate(list(data.test.raw_signals()))
    assert 0 < len(held) == 240 - len(trained)
    for split, values in (data.train, trained), (data.test, held):
        expected = (128 + 32 * (values - trained.mean(axis=0)) / trained.std(axis=0)).clip(0, 255)
        assert np.abs(split.read().reshape(-1, 3) - expected).max() < 0.6


def test_uneven_times_are_interpolated_across_blocks(tmp_path):
    rng = np.random.default_rng(0)
    ms, values = np.r_[0, rng.integers(17, 24, 40_000).cumsum()], rng.integers(-900, 900, 40_001)
    write(tmp_path / "a/1.csv", {"timestamp": 1762436540298 + ms, "ax": values})
    for stated, rate in ((None, 50), (80, 80)):
        data = load(tmp_path, window=10_000, rate=stated)
        found = raw(data)[:, 0]
        assert data.preprocessing.front_end.rate == rate and len(found) > 0.99 * 800 * rate
        assert (
            np.abs(found - np.interp(np.arange(len(found)) * 1000 / rate, ms, values)).max() < 0.51
        )


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("Time (ms)", 20 * ROWS),
        ("t", (ROWS / 50).round(2)),
        ("timestamp", 1_700_000_000 * 10**9 + 20_000_000 * ROWS),
        ("datetime", [f"2024-03-04T12:00:00.{20 * i:03}" for i in ROWS]),
        ("time", [f"12:00:00.{20 * i:03}" for i in ROWS]),
    ],
)
def test_times_give_the_rate(tmp_path, name, times):
    write(tmp_path / "a/1.csv", {name: times} | readings())
    data = load(tmp_path)
    assert data.preprocessing.front_end.rate == 50 and np.array_equal(raw(data), table(readings()))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"time": 20 * ROWS}, "`time_unit`"),
        ({"time": 45355.5 + ROWS / 86400}, "`time_unit`"),
        ({"time": ["1.76244E+12"] * 40}, "repeat.*`rate`"),
        ({"t_ms": 20 * (ROWS % 30)}, "falls back in row 31"),
        ({"t_ms": np.r_[20 * ROWS[:-1], 10**9]}, "gap"),
        ({"Zeit": ROWS / 50}, 'Zeit only rises.*`columns`, as in "ax,ay,az"'),
        ({"state": ROWS // 20}, "state seldom changes.*`columns`"),
        ({"g": [f"({i % 7}.5)" for i in ROWS]}, "line 2"),
        ({"who": ["ann"] * 39 + ["Total"]}, "totals"),
    ],
)
def test_what_is_ambiguous_or_faulty_is_refused(tmp_path, extra, message):
    write(tmp_path / "a/1.csv", extra | readings())
    with pytest.raises(DataError, match=message):
        load(tmp_path)


def test_no_label_id_or_text_becomes_a_channel(tmp_path):
    for digit in (3, 4):
        extra = {"": ROWS, "subject": [digit] * 40, "label": [digit] * 40, "phone": ["A"] * 40}
        write(tmp_path / f"flat/{digit}.csv", extra | readings(digit))
        write(tmp_path / f"filed/digit {digit}/1.csv", extra | readings(digit))
        write(tmp_path / f"leaky/{digit}/1.csv", {"digit": [digit] * 40} | readings(digit))
    for folder, classes in (("flat", ["3", "4"]), ("filed", ["digit 3", "digit 4"])):
        data = load(tmp_path / folder)
        assert (data.preprocessing.columns, data.train.classes) == (("ax", "ay", "az"), classes)
    with pytest.raises(DataError, match="digit seldom changes"):
        load(tmp_path / "leaky")
    assert load(tmp_path / "leaky", columns=["az", "ax"]).preprocessing.columns == ("az", "ax")


@pytest.mark.parametrize(
    "names", [("train.csv", "test.csv"), ("train/ann/1.csv", "test/bob/1.csv")]
)
def test_each_run_of_a_label_is_a_clip(tmp_path, names):
    for name in names:
        write(tmp_path / name, readings() | {"label": np.repeat(["", "on", "off", ""], 10)})
    data = load(tmp_path)
    assert list(data.train.labels) == list(data.test.labels) == ["on", "off"]
    assert np.array_equal(raw(data), table(readings())[10:30])


def test_spans_and_untimed_files_beside_timed_ones_ask_for_the_rate(tmp_path):
    write(tmp_path / "spans/1.csv", readings())
    (tmp_path / "spans/1_labels.csv").write_text("label,start_s,end_s\nwave,1,2.5\n")
    write(tmp_path / "mixed/a/1.csv", {"t_ms": 100 * ROWS} | readings())
    write(tmp_path / "mixed/b/1.csv", readings())
    for folder, rows in (("spans", ROWS[10:25]), ("mixed", np.r_[ROWS, ROWS])):
        with pytest.raises(DataError, match="`rate`"):
            load(tmp_path / folder)
        assert np.array_equal(raw(load(tmp_path / folder, rate=10)), table(readings())[rows])


def test_a_table_without_a_header_is_named_by_columns(tmp_path):
    columns = {"t": 20 * ROWS} | readings() | {"label": [7] * 40}
    path = write(tmp_path / "1.csv", columns, header=False)
    data = load(tmp_path, columns="t_ms,ax,_,az,label")
    assert data.train.classes == ["7"] and np.array_equal(raw(data), table(readings())[:, ::2])
    assert np.array_equal(read_samples(path, data.preprocessing).frames, data.train.read())


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
        lambda text: "Logger 2,,\nRate,50,\n\n" + text + ",,\n",
        lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text.replace(".", "_")).replace("_", ","),
        lambda text: text.replace("\n", "\n[ms],[g],[g]\n", 1).replace("t (ms)", "time"),
        lambda text: "# " + text.replace(",", "  "),
    ],
)
def test_a_table_reads_the_same_as_spreadsheets_save_it(tmp_path, saved):
    columns = {"t (ms)": 20 * ROWS, "a": readings()["ax"] / 100, "b": readings()["ay"] / 100}
    path = write(tmp_path / "a/1.csv", columns)
    plain = load(tmp_path)
    path.write_bytes(saved(path.read_text()).encode())
    data = load(tmp_path)
    assert data.preprocessing == plain.preprocessing and np.array_equal(raw(data), raw(plain))


def test_nans_gaps_clipping_and_silence_are_named_by_file(tmp_path, caplog):
    fine = {"t_ms": 20 * ROWS} | readings()
    write(tmp_path / "a/fine.csv", fine)
    write(tmp_path / "b/holes.csv", fine | {"ay": [10, "", "NaN", 40, *fine["ay"][4:]]})
    write(tmp_path / "c/paused.csv", fine | {"t_ms": 20 * ROWS + 200 * (ROWS > 20)})
    write(tmp_path / "d/hard.csv", fine | {"ax": (3000 * np.sin(ROWS / 4)).clip(-2500, 2500)})
    write(tmp_path / "e/still.csv", fine | dict.fromkeys(readings(), [5] * 40))
    assert list(raw(load(tmp_path))[40:44, 1]) == [10, 20, 30, 40]
    assert "holes.csv: has NaNs or empty values in ay" in caplog.text
    assert "paused.csv: has gaps" in caplog.text and "hard.csv: is clipped in ax" in caplog.text
    assert "still.csv: is silent" in caplog.text and "fine.csv" not in caplog.text


def test_readings_in_other_units_than_the_models_get_a_note(tmp_path):
    path = write(tmp_path / "a/1.csv", {key: v / 900 for key, v in readings().items()})
    how = load(tmp_path).preprocessing
    assert not read_samples(path, how).notes
    write(path, {key: v / 90 for key, v in readings().items()})
    assert "units" in read_samples(path, how, ReadingSettings()).notes[0]


@pytest.mark.parametrize(
    ("names", "message"),
    [("t x y p", None), (None, None), ("t x y sign", "known as p"), ("a b c d", "`kind`")],
)
def test_a_table_of_events_never_becomes_a_signal_unless_kind_says_so(tmp_path, names, message):
    x, y = np.abs(table(readings())[:, :2].T) % 30
    columns = dict(zip((names or "t x y p").split(), (100 * ROWS, x, y, x % 2), strict=True))
    write(tmp_path / "a/1.csv", columns, header=bool(names))
    if not message:
        assert load(tmp_path).preprocessing.kind == "events"
        return
    with pytest.raises(DataError, match=message):
        load(tmp_path)
    write(tmp_path / "a/1.csv", dict(list(columns.items())[1:]) | {"e": y})
    assert load(tmp_path, kind="sensor").preprocessing.channels == 4


def test_real_gestures_are_the_same_cut_or_uncut_and_a_phones_log_loads(real_data, tmp_path):
    with tarfile.open(real_data / "motion.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    cut, uncut = (load(next(tmp_path.rglob(name))).test for name in ("gestures", "gesture_streams"))
    assert len(cut) == 200
    assert sorted(map(bytes, cut.read())) == sorted(map(bytes, uncut.read()))
    with pytest.raises(DataError, match="`columns`"):
        load(phone := next(tmp_path.rglob("phone_digits")))
    data = load(phone, columns="accelerometer_x,accelerometer_y,accelerometer_z")
    assert data.train.classes == list("0123456789") and data.preprocessing.front_end.rate == 52
