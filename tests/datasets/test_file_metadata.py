"""The columns, units and size that a file declares are used, and what it omits is asked for."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from scipy.io import savemat

import staer_neuro as staer
from samples import gesture, read_events, sweep
from staer_datasets import DataError, DataSettings, load_dataset
from staer_datasets.preprocessing import parse_preprocessing
from staer_datasets.samples import read_samples
from staer_datasets.settings import ReadingSettings

EVENTS = T, X, Y, P = sweep(240, 180)


def write_text(path, above, row, events=EVENTS, marks=",."):
    lines = (
        row.format(t=t, x=x, y=y, p=p, s=t / 1e6, ms=t / 1e3).translate(str.maketrans(",.", marks))
        for t, x, y, p in zip(*events, strict=True)
    )
    path.write_text(above + "\n".join(lines) + "\n", encoding="utf-8")
    return path


def assert_reads(path, events=EVENTS, **settings):
    np.testing.assert_array_equal(read_events(path, **settings), events)


@pytest.mark.parametrize(
    ("comment", "row"),
    [
        ("# Layout is time (seconds), x, y, polarity (0 or 1)", "{s} {x} {y} {p}"),
        (
            "# Format is time (float s), x, y, polarity (0=off, 1=on), noise (1/0)",
            "{s} {x} {y} {p} 1",
        ),
        ("# Each line has x, y, polarity and time in ms", "{x} {y} {p} {ms}"),
        ("# y coordinate, x coordinate, time, polarity", "{y},{x},{t},{p}"),
        ("% events as (y, x, t, p)", "{y},{x},{t},{p}"),
        ("# columns: x y t p\n# timestamps are in nanoseconds", "{x} {y} {t}000 {p}"),
        ("# x and y flipped\n# exposure time (ms): 5", "{t} {x} {y} {p}"),
        ("# time_unit = ms\n# t is 0 at the start, and x runs right", "{ms} {x} {y} {p}"),
        ("x,y,t,p\n# unlike the t x y p of the original", "{x},{y},{t},{p}"),
        ("x,y,p,timems", "{x},{y},{p},{ms}"),
        ("time,x,y,p\nms,px,px,", "{ms},{x},{y},{p}"),
    ],
)
def test_a_comment_in_a_listed_form_states_the_columns_and_the_unit(tmp_path, comment, row):
    assert_reads(write_text(tmp_path / "a.txt", f"{comment}\n", row))


@pytest.mark.parametrize(
    ("above", "row"),
    [
        ("%geometry:1280,720", "{x},{y},{p},{t}"),
        ("%geometry:1280,720", "{t},{x},{y},{p}"),
        ("%geometry:1280,720\nx,y,t,p", "{x},{y},{t},{p}"),
        ("# height: 720\n# width: 1280\n# pixel size 15x15 um", "{t} {x} {y} {p}"),
        ("# file size 20, 30\n# Sensor resolution = 1280 x 720", "{t} {x} {y} {p}"),
        ("t,x@1280,y@720,on", "{t},{x},{y},{p}"),
    ],
)
def test_a_size_above_a_table_is_the_sensors(tmp_path, above, row):
    assert_reads(path := write_text(tmp_path / "a.csv", f"{above}\n", row))
    found = staer.inspect(path)
    assert (found["width"], found["height"], found["size_is_stated"]) == (1280, 720, True)


def test_a_size_that_is_set_overrides_a_wrong_one_in_the_file(tmp_path):
    (tmp_path / "a").mkdir()
    for name in "12":
        path = write_text(tmp_path / f"a/{name}.txt", "# resolution 180x240\n", "{t} {x} {y} {p}")
    with pytest.raises(DataError, match=r"outside the sensor of 180×240.*`sensor_size`"):
        load_dataset(tmp_path)
    preprocessing = load_dataset(tmp_path, DataSettings(sensor_size="240x180")).preprocessing
    assert read_samples(path, preprocessing).frames.sum() == 1000


@pytest.mark.parametrize(
    ("header", "row", "marks"),
    [
        ("t_us,x,y,p", '"{t:,}",{x},{y},{p}', ",."),
        ("t_us;x;y;p", "{t:,};{x};{y};{p}", ".,"),
        ("t_us\tx\ty\tp", "{t:,}\t{x}\t{y}\t{p}", ",."),
    ],
)
def test_thousands_are_read_where_the_file_or_a_setting_proves_them(tmp_path, header, row, marks):
    path = write_text(tmp_path / "a.csv", f"{header}\n", row, marks=marks)
    with pytest.raises(DataError, match=r"line 2: 1.000 may be 1 or 1000.*`decimal_mark`"):
        read_events(path)
    assert_reads(path, decimal_mark=marks[1])
    longer = (3 * T, X, Y, P)  # past a million, the mark comes twice
    assert_reads(write_text(path, f"{header}\n", row, longer, marks), longer)


@pytest.mark.parametrize(("delimiter", "marks"), [(",", ",."), (";", ".,"), ("\t", ",.")])
def test_three_fixed_decimals_are_not_thousands(tmp_path, delimiter, marks):
    header, row = (delimiter.join(text.split()) for text in ("t_ms x y p", "{ms:.3f} {x} {y} {p}"))
    assert_reads(write_text(tmp_path / "a.csv", f"{header}\n", row, marks=marks))


def test_a_number_split_by_its_own_comma_is_refused(tmp_path):
    for above in ("x,y,p,t\n", "x,y,p,t\n1,1,1,999\n"):
        with pytest.raises(DataError, match="more than 4 columns"):
            read_events(write_text(tmp_path / "a.csv", above, "{x},{y},{p},{t:,}"))


def test_hdf5_as_dsec_compresses_it(tmp_path):
    import hdf5plugin

    with h5py.File(tmp_path / "events.h5", "w") as file:
        for name, values, dtype in zip("txyp", EVENTS, ("u4", "u2", "u2", "u1"), strict=True):
            blosc = hdf5plugin.Blosc(cname="zstd", clevel=1, shuffle=1)
            file.create_dataset(f"events/{name}", data=values.astype(dtype), **blosc)
        file.update({"ms_to_idx": np.arange(500, dtype="u8"), "t_offset": 49_599_300_523})
    # In a process that has not loaded the filters already.
    command = [sys.executable, "-m", "staer_neuro", "inspect", tmp_path / "events.h5", "--json"]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (found["events"], found["t_first_us"]) == (1000, 49_599_301_523)
    assert_reads(tmp_path / "events.h5", (T + 49_599_300_523, X, Y, P))


@pytest.mark.parametrize(
    "size",
    [
        {"geometry": "346x260"},
        {"sensor_resolution": (260, 346)},
        {"resolution": (346, 260)},
        {"Width": "346", "Height": np.bytes_("260")},
    ],
)
def test_the_attributes_of_the_events_count_and_those_of_other_arrays_do_not(tmp_path, size):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"events/t": T / 1e3, "events/x": X, "events/y": Y, "events/p": P})
        file.create_dataset("frames", (2, 9, 9), "u1").attrs.update(width=9, height=9, units="s")
        file["events/t"].attrs["units"], file["events/x"].attrs["units"] = "milliseconds", "px"
        file.attrs.update(size)
    assert_reads(tmp_path / "a.h5")
    assert [staer.inspect(tmp_path / "a.h5")[side] for side in ("width", "height")] == [346, 260]


def test_a_setting_chooses_one_of_mvsecs_cameras(tmp_path, cli):
    path, t = tmp_path / "indoor_flying1_data.hdf5", T + 1_504_645_177_000_000
    with h5py.File(path, "w") as file:
        for side, x in (("left", X), ("right", 239 - X)):
            file[f"davis/{side}/events"] = np.stack([x, Y, t / 1e6, 2 * P - 1], axis=1)
            file[f"davis/{side}/imu"] = np.zeros((50, 6))
    assert cli("inspect", path).refused("davis/left/events, davis/right/events", "`array`")
    assert cli("inspect", path, "--set", "array=middle").refused("davis/left/events", "`array`")
    assert_reads(path, (t, X, Y, P), array="davis/left/events")
    assert_reads(path, (t, 239 - X, Y, P), array="right")
    assert_reads(path, (t, 239 - X, Y, P), trained=ReadingSettings(array="right"))


def test_matlab_files_of_columns_structs_and_matrices(tmp_path, cli):
    columns = {
        "ts": T.astype("i4"),
        "x": X.astype("u1"),
        "y": Y.astype("u1"),
        "pol": P.astype("u1"),
    }
    matrix = np.stack([T, X, Y, P], axis=1).astype(float)
    savemat(tmp_path / "asl.mat", columns, oned_as="column", do_compression=True)
    savemat(tmp_path / "struct.mat", {"TD": {"ts": T, "x": X + 1, "y": Y + 1, "p": P + 1}})
    savemat(tmp_path / "matrix.mat", {"events": matrix, "about": "a test"})
    for name, arrays in {
        "new_columns": {key: column[None] for key, column in columns.items()},
        "new_rows": {key: column[:, None] for key, column in columns.items()},
        "new_matrix": {"events": matrix.T},
    }.items():
        with h5py.File(tmp_path / f"{name}.mat", "w", userblock_size=512) as file:  # as -v7.3
            file.update(arrays)
    for path in tmp_path.iterdir():
        assert_reads(path)
    (tmp_path / "cut.mat").write_bytes((tmp_path / "asl.mat").read_bytes()[:-99])
    assert cli("inspect", tmp_path / "cut.mat").refused("cut.mat", "cut short")


def in_other_layouts(folder, events=EVENTS):
    """Files that each say how they are to be read, or that can't be x y p t."""
    folder.mkdir(exist_ok=True, parents=True)
    t, x, y, p = events
    write_text(folder / "named.csv", "t_us,x,y,p\n", "{t},{x},{y},{p}", events)
    write_text(folder / "seconds.csv", "y,x,p,time (s)\n", "{y},{x},{p},{s}", events)
    write_text(folder / "plain.txt", "", "{s:.6f} {x} {y} {p}", events)
    write_text(folder / "metavision.csv", "%geometry:240,180\n", "{x},{y},{p},{t}", events)
    np.save(folder / "tonic.npy", np.rec.fromarrays([x, y, p, t], names="x,y,p,t"))
    np.savez(folder / "apart.npz", t=t, x=x, y=y, p=p)
    return sorted(folder.iterdir())


def test_a_models_reading_fills_in_only_what_a_file_leaves_open(tmp_path, caplog):
    stored = {"kind": "events", "height": 45, "width": 60, "bins": 4, "downscale": 4, "window": 100}
    stored |= {"sensor_size": [240, 180]}
    gestures = {"columns": "xypt", "time_unit": "ms", "one_based": None}  # as format 1 has it
    model = parse_preprocessing({**stored, "reading": gestures})
    files = in_other_layouts(tmp_path / "a")
    expected = read_samples(tmp_path / "a/named.csv", parse_preprocessing(stored)).frames
    np.save(tmp_path / "a/gesture.npy", np.stack([X, Y, P, T / 1e3], axis=1))
    for path in (*files, tmp_path / "a/gesture.npy"):
        np.testing.assert_array_equal(read_samples(path, model).frames, expected, str(path))
    assert "gesture.npy: times are taken as ms, as in training" in caplog.text
    asked = ReadingSettings(time_unit="ms", columns="tyxp")
    with pytest.raises(DataError, match="y = 239"):
        read_samples(tmp_path / "a/named.csv", model, asked)


def test_columns_that_only_repeat_the_names_leave_the_unit_in_force(tmp_path):
    (tmp_path / "a").mkdir()
    for name in "12":
        write_text(tmp_path / f"a/{name}.csv", "x,y,p,t\n", "{x},{y},{p},{ms}")
    dataset = load_dataset(tmp_path, DataSettings(columns="xypt", time_unit="ms", window=100))
    frames = read_samples(tmp_path / "a/1.csv", dataset.preprocessing).frames
    np.testing.assert_array_equal(frames, dataset.train.read())


def test_learn_eval_and_predict_read_each_file_by_its_own_header(tmp_path):
    for split, label, i in np.ndindex(2, 4, 2):
        folder = tmp_path / ("old", "new")[label // 2] / ("train", "test")[split] / str(label)
        folder.mkdir(parents=True, exist_ok=True)
        events = [gesture(label, i + 2 * split)[name] for name in "txyp"]
        layouts = ("", "{x} {y} {p} {ms}"), ("t,x,y,p\n", "{t},{x},{y},{p}")
        write_text(folder / f"{i}.csv", *layouts[label // 2], events)
    reading = {"columns": "xypt", "time_unit": "ms", "window": 30}
    staer.train(tmp_path / "old", tmp_path / "run", width=2, epochs=1, steps=2, **reading)
    staer.learn(tmp_path / "run", tmp_path / "new", epochs=1)
    bundle = tmp_path / "run/bundles/task-02"
    for data, label in (("old", 0), ("new", 2)):
        assert staer.evaluate(bundle, tmp_path / data).samples == 2 * 2 * 3
        assert len(staer.predict(bundle, tmp_path / data / f"test/{label}/0.csv")[0].timeline) == 3


def test_eval_and_fit_can_be_told_how_other_files_are_read(windowed_run, tmp_path, cli):
    (folder := tmp_path / "test/right").mkdir(parents=True)
    events = [gesture(1, 100)[name] for name in "txyp"]
    write_text(folder / "0.csv", "", "{x} {y} {p} {ms}", events)
    told = ["--set", "columns=xypt", "--set", "time_unit=ms", "--json"]
    command = [windowed_run / "bundles/task-02", "--data", tmp_path]
    assert cli("eval", *command).refused("columns")
    assert cli("eval", *command, *told).json["per_class"] == {"right": 100}
    assert cli("fit", *command, *told).json["activity"]["samples"] == 3
    assert cli("eval", *command, "--set", "samples=1").refused("`samples` can't be set here")


PROSE = [
    "# the unit's lens is 6 mm",
    "# the time's right, says the lab",
    "# exposure time in ms is below",
    "# the start is s-shaped",
    "# in the original, times are in ms",
    "# times are not in ms",
    "# converted from a file whose timestamps are in seconds",
    "# unlike the y x t p of the original",
    "# old format: y x t p",
    "# x y axes flipped",
    "# the stimulus has width 20 and height 10",
    "# shown on a monitor of resolution 1920x1080",
    "# cropped from 640x480 pixels",
    "# image size 20 x 10",
    "# recorded on\n# 12 2023",
    "Recorded with the unit's own clock",
    "A plot of y x t p, turned",
]


@pytest.mark.parametrize("prose", PROSE)
@pytest.mark.parametrize("header", ["", "t,x,y,p\n"])
def test_prose_states_nothing(tmp_path, prose, header):
    assert_reads(path := write_text(tmp_path / "a.csv", f"{prose}\n{header}", "{t},{x},{y},{p}"))
    assert not staer.inspect(path)["size_is_stated"]


@pytest.mark.parametrize("key", ["description", "units"])
def test_prose_in_an_attribute_or_a_name_states_nothing(tmp_path, key):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"time (camera's clock)": T, "x": X, "y": Y, "p": P})
        file.attrs[key] = "the unit's own"
    assert_reads(tmp_path / "a.h5")


LATER = T * 131 + 65_000_000  # so that every part changes
PARTS = LATER // 10**6, LATER // 1000 % 1000, LATER % 1000
OPENMV = np.stack([P, *PARTS, X, Y], axis=1).astype("u2")


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("type,sec,ms,us,x,y", OPENMV.T),
        ("# type sec msec usec x y", np.insert(OPENMV, [0, 9], [3, 65, 0, 0, 0, 0], axis=0).T),
        ("x,y,secs,nsecs,polarity", (X, Y, PARTS[0], LATER % 10**6 * 1000, P)),
        ("t_s,t_us,x,y,p", (PARTS[0], LATER % 10**6, X, Y, P)),
        ("t_us,t_ms,x,y,p", (LATER, LATER // 1000, X, Y, P)),  # each is the whole time
    ],
)
def test_a_time_in_several_columns_is_their_sum(tmp_path, header, columns):
    np.savetxt(tmp_path / "a.csv", np.transpose(columns), "%d", ",", header=header, comments="")
    names = header.strip("# ").replace(" ", ",").split(",")
    np.savez(tmp_path / "a.npz", **dict(zip(names, columns, strict=True)))
    for path in tmp_path.iterdir():
        assert_reads(path, (LATER, X, Y, P))


def test_columns_can_name_the_parts_of_a_time_and_a_model_keeps_them(tmp_path, cli):
    (tmp_path / "a").mkdir()
    for name in "12":
        np.save(path := tmp_path / f"a/{name}.npy", OPENMV)
    assert cli("inspect", path).refused("6 columns", "`columns`", "p,s,ms,us,x,y")
    assert_reads(path, (LATER, X, Y, P), columns="type, sec, ms, us, x, y")
    with pytest.raises(DataError, match="can't be the parts of one time"):
        read_events(write_text(tmp_path / "b.csv", "", "{p},0,{t},{x},{y}"), columns="p,s,ms,x,y")
    dataset = load_dataset(tmp_path, DataSettings(columns="p,s,ms,us,x,y"))
    model = parse_preprocessing(dataset.preprocessing.model_dump())
    plain = write_text(tmp_path / "plain.txt", "", "{t} {x} {y} {p}", (LATER, X, Y, P))
    for file in (path, plain):
        np.testing.assert_array_equal(read_samples(file, model).frames, dataset.train.read())


@pytest.mark.parametrize("header", ["stamp,u,v,sign", "time_ms,u,v,sign", "Zeit,x,y,Vorzeichen"])
def test_a_header_of_other_names_is_quoted_with_the_way_on(tmp_path, cli, header):
    row = "{ms},{x},{y},{p}" if "ms" in header else "{t},{x},{y},{p}"
    path = write_text(tmp_path / "a.csv", f"Take 1\n{header}\n", row)
    refusal = cli("inspect", path)
    assert (
        refusal.refused(header.replace(",", ", "), "`columns`") and "no header" not in refusal.err
    )
    assert_reads(path, columns="t,x,y,p")


def test_matlabs_structs_and_cells_are_searched_at_any_depth(tmp_path, cli):
    def structs(names, rows):
        return np.array(list(rows), [(name, object) for name in names])

    savemat(tmp_path / "each.mat", {"rec": {"events": structs("txyp", zip(*EVENTS, strict=True))}})
    assert_reads(tmp_path / "each.mat")
    takes = [(dict(zip("txyp", (T + i, X, Y, P), strict=True)),) for i in range(2)]
    savemat(tmp_path / "takes.mat", {"takes": structs(["TD"], takes)})
    assert cli("inspect", tmp_path / "takes.mat").refused("takes/1/TD, takes/2/TD", "`array`")
    assert_reads(tmp_path / "takes.mat", (T + 1, X, Y, P), array="takes/2/TD")
    cells = np.empty((2, 2), object)
    cells[:] = [[{"u": X}, {"v": Y}], [T, "note"]]
    savemat(tmp_path / "cells.mat", {"data": cells})
    assert cli("inspect", tmp_path / "cells.mat").refused("data/1/2/v [1000]", "named t, x, y")
