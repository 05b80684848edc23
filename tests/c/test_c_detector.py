"""An endless stream goes into the C library, which finds the events that Python finds."""

import ctypes
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from test_c_builds import M7, deepest_stack
from test_c_runtime import SANITISED

from firmware import WARNINGS, Library, call, linked, model_of, needs, written
from front_ends import FRONT_ENDS, graph_for, hard_clips, input_for
from graphs import drawn
from manual import code_in
from staer_datasets import Split
from staer_datasets.events.recording import Events, in_time_order
from staer_datasets.preprocessing import EventInput
from staer_datasets.streams import LongRecording
from staer_export import ExportError
from staer_export.backends import c
from staer_export.backends.c.blob import blob_bytes
from staer_export.backends.c.detector import block_of
from staer_export.bundle.detector import CameraClock, Detector, margins_of
from staer_export.graph import INPUT, Pool
from staer_export.integer import IntegerHead
from staer_export.passes.feature_layer import FeatureLayer, features_graph
from staer_frontend.gate import Gate
from staer_hardware.backends.c.build import Machine, machine_named
from staer_hardware.backends.c.detecting import CDetectingRuntime, CDetectingSignalRuntime
from staer_hardware.backends.c.fit import STACK_BYTES, fit_on_part
from staer_hardware.backends.c.runtime import camera_of, signal_of
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.detect.detector import IS_NOTHING, IS_UNKNOWN, StreamDetector
from staer_hardware.verify import compare

HOUR_US = 3600 * 10**6
UNOPTIMISED = Machine("host", ("cc", "-O0", "-fPIC", "-shared"))
CLOCK = CameraClock(period_us=1009, periods_a_tick=3, ticks_a_share=2)
CROPPED = {"sensor_size": (23, 19), "crop": (2, 1, 18, 15), "downscale": 2, "height": 8, "width": 9}
CROPPED |= {"hot_pixels": [(7, 3), (2, 1), (12, 8), (9, 9)]}
LARGE = {"sensor_size": (300, 131), "downscale": 34, "height": 4, "width": 9}
SPIKES = FRONT_ENDS["spikes"].model_copy(update={"hop": 2, "offsets": (2**24,) + (0,) * 8})
# By name: the preprocessing, the gate's `least`, and the schedule.
CASES = {
    "sound": (input_for(FRONT_ENDS["speech"], 12), 9000, "auto"),
    "short hops": (input_for(FRONT_ENDS["one band"], 12), 1000, "auto"),
    "sensor": (input_for(FRONT_ENDS["motion"], 12), 6, "auto"),
    "spikes": (input_for(SPIKES, 12).model_copy(update={"source": "spikes"}), 5, "auto"),
    "camera by layer": (EventInput(**CROPPED, bins=10, source_bins=7), 6, "layers"),
    "camera by step": (EventInput(**LARGE, bins=10, source_bins=3), 6, "steps"),
}
SIGNALS, CAMERAS = list(CASES)[:4], list(CASES)[4:]


@cache
def model_named(name):
    how, least, schedule = CASES[name]
    is_camera = isinstance(how, EventInput)
    detector = Detector(
        gate=Gate(least=least, ratio=21, fall=4, hangover=4, shortest=2, longest=24),
        group=4,
        clock=CLOCK if is_camera else None,
        false_alarms_per_hour=1,
        typical_margin=1,
        calibration=[(1, 0)],
    )
    if not is_camera:
        return model_of(graph_for(how), signal=signal_of(how), detector=detector)
    layers = ("a", (INPUT, (8, 2, 3, 3), 1, 1)), Pool("p", "a", "sum", 2, 2)
    graph = drawn(how.sample_shape[1:], *layers, ("b", ("p", (16, 8, 3, 3), 1, 1)), steps=how.steps)
    return model_of(graph, camera_of(how), detector=detector, schedule=schedule)


def bundle_of(name, threshold=0):
    model = model_named(name)
    detector = model.detector.model_copy(update={"calibration": ((1, threshold),)})
    manifest = SimpleNamespace(
        detector=detector, classes=model.classes, input=CASES[name][0].model_dump()
    )
    return SimpleNamespace(manifest=manifest, integer_graph=model.graph)


def expected_in(name, stream, threshold=0):
    runtime = IntegerRuntime(model_named(name).graph, compiled=False)
    return StreamDetector(runtime, bundle_of(name, threshold)).found_in(stream)


def runtime_for(name, machine, model=None):
    model, how = model or model_named(name), CASES[name][0]
    if name in SIGNALS:
        return CDetectingSignalRuntime(model, how, machine)
    return CDetectingRuntime(model, machine, preprocessing=how)


sanitised = cache(lambda name: runtime_for(name, SANITISED))


def recording_of(blocks, start_us=0, end_us=0):
    return LongRecording("the stream", start_us, end_us, lambda: iter(blocks), None, None)


def signal_blocks(name, count=40):
    """Bursts of any strength and length over faint noise. The first and the last touch the ends."""
    front_end, rng, blocks = CASES[name][0].front_end, np.random.default_rng(0), []
    loudest = {"sensor": 30_000, "spikes": 9}.get(name, 8000)
    for n in range(count):
        pause, length = rng.integers(1, 32 * front_end.hop, 2)
        sizes = np.repeat(
            [loudest / 500, loudest * 0.02 ** (rng.random() * (0 < n < count - 1))],
            [pause * (n > 0), length if n < count - 1 else 5 * front_end.hop + 1],
        )
        noise = sizes[:, None] * rng.standard_normal((len(sizes), front_end.channels))
        blocks.append((abs(noise) if name == "spikes" else noise).astype(front_end.dtype))
    return blocks


def camera_blocks(name, start_us=0, count=40):
    """The same for a camera. Its bursts lie in patches, and many events on a period's edge."""
    (width, height), rng, blocks = CASES[name][0].sensor, np.random.default_rng(0), []
    for n in range(count):
        pause, length = rng.integers(1, 32 * CLOCK.tick_us, 2) if n else (1, 9 * CLOCK.tick_us)
        size = length * int(60 ** rng.random() if n else 60) // CLOCK.tick_us
        x, y = ((rng.integers(side) + rng.integers(0, 9, size)) % side for side in (width, height))
        t = start_us + pause + rng.integers(0, length, size)
        burst = Events(t, x, y, rng.random(size) < 0.5)
        t = start_us + rng.integers(0, pause + length, 60)
        t[::2] = np.maximum(t[::2] - t[::2] % CLOCK.period_us - t[1::2] % 2, start_us)
        noise = Events(t, *(rng.integers(0, side, 60) for side in (width, height)), t % 2 > 0)
        blocks.append(in_time_order([burst, noise]))
        start_us += pause + length
    return blocks


def stream_for(name, count=40):
    if name in SIGNALS:
        return recording_of(signal_blocks(name, count))
    blocks = camera_blocks(name, count=count)
    return recording_of(blocks, 0, int(blocks[-1].t[-1]) + 1)


def assert_like_python(name, stream, least, **options):
    found = sanitised(name).listen(stream, **options).found
    assert found == expected_in(name, stream, options.get("threshold", 0))
    assert len(found) >= least and len({each.sums for each in found}) > 2
    return found


@pytest.mark.parametrize("name", CASES)
def test_each_event_gets_pythons_times_answer_and_sums(name):
    stream, gate = stream_for(name, 100), model_named(name).detector.gate
    found = assert_like_python(name, stream, 20)
    tick = CLOCK.tick_us if name in CAMERAS else CASES[name][0].front_end.hop
    assert max(each.answered - each.start for each in found) == gate.longest * tick

    margins = np.sort(margins_of(np.array([each.sums for each in found])))
    threshold = int(margins[-len(margins) // 4])
    found = assert_like_python(name, stream, 20, threshold=threshold, idle_us=777)
    assert {min(each.answer, 0) for each in found} == {0, IS_UNKNOWN, IS_NOTHING}


@pytest.mark.parametrize("name", ["sensor", *CAMERAS])
def test_a_head_on_the_first_layers_features_answers_events_as_in_python(name):
    model, stream = model_named(name), stream_for(name)
    layer = FeatureLayer(model.graph.firing[0], 2)
    weight = 2 * np.random.default_rng(0).integers(-99, 99, (3, layer.features(model.graph)), "i2")
    graph = replace(features_graph(model.graph, layer), head=IntegerHead(weight, 1.0))
    learning = c.Learning(model.graph, layer, True)

    def in_python(threshold, taught):
        changes = {"calibration": ((1, threshold),), "taught": taught}
        detector = model.detector.model_copy(update=changes)
        listener = StreamDetector(IntegerRuntime(graph), bundle_of(name), detector)
        return detector, listener.found_in(stream)

    # This threshold is just out of reach for some events, unless their class counts as taught.
    sums = np.array([each.sums for each in in_python(0, 0)[1]])
    threshold = int(margins_of(sums[sums.argmax(axis=1) > 0]).max()) + 1
    detector, expected = in_python(threshold, 2)
    taught = replace(model, graph=graph, classes=list("abc"), learning=learning, detector=detector)
    assert runtime_for(name, SANITISED, taught).listen(stream).found == expected
    assert expected != in_python(threshold, 0)[1] and len(np.unique(sums, axis=0)) > 2


def test_every_setting_of_the_gate_reaches_the_weights():
    """If this fails, add the new setting to `block_of`, staer_blob.h and staer_gate.h."""
    detector = model_named("sound").detector
    for name, value in detector.gate:
        gate = detector.gate.model_copy(update={name: value + 1})
        assert block_of(detector.model_copy(update={"gate": gate})) != block_of(detector), name


@pytest.mark.parametrize("name", SIGNALS)
def test_full_scale_signals_overflow_nothing(name):
    how = CASES[name][0]
    pause = np.zeros((9 * how.length, how.front_end.channels), how.front_end.dtype)
    blocks = [block for clip in hard_clips(how) if len(clip) for block in (clip, clip, pause)]
    assert_like_python(name, recording_of(blocks), 5)


@pytest.mark.parametrize("name", CAMERAS)
def test_a_flood_of_events_saturates_as_in_python(name):
    blocks = [in_time_order([block] * 200) for block in camera_blocks(name, count=8)]
    assert_like_python(name, recording_of(blocks, 0, int(blocks[-1].t[-1])), 3)


@pytest.mark.parametrize("name", ["sound", "sensor", "spikes"])
def test_an_hour_of_a_signal_stays_like_python(name):
    front_end, blocks = CASES[name][0].front_end, signal_blocks(name, 5)
    pause = np.zeros((60 * round(front_end.rate or 100), front_end.channels), front_end.dtype)
    found = assert_like_python(name, recording_of([*blocks, *[pause] * 15] * 4 + blocks), 10)
    assert found[-1].start > 60 * len(pause)


@pytest.mark.parametrize("name", CAMERAS)
def test_a_cameras_clock_may_wrap_within_an_event_and_be_silent_for_a_day(name):
    first = 5 * 2**32 - 4 * CLOCK.tick_us
    starts = [first + n * HOUR_US // 6 for n in (*range(7), 6 + 24 * 6)]
    blocks = [block for start in starts for block in camera_blocks(name, start, 5)]
    found = assert_like_python(name, recording_of(blocks, first, starts[-1] + HOUR_US), 16)
    assert found[0].start < 5 * 2**32 < found[0].end and found[-1].start > first + 25 * HOUR_US


@pytest.mark.parametrize("name", ["sound", "camera by layer"])
def test_on_an_emulated_board_no_call_takes_much_more_than_a_step(name):
    needs("arm-none-eabi-gcc", "qemu-system-arm")
    how, stream = CASES[name][0], stream_for(name, 20)
    board = runtime_for(name, machine_named("cortex-m4"))
    listened = board.listen(stream, counted=True)
    assert listened.found == expected_in(name, stream) and len(listened.found) > 3
    (whole,) = board.instructions(np.full((1, *how.sample_shape), 100, np.uint8))
    frame = 52_000 * (name == "sound")
    assert 0 < listened.longest_call < max(whole / how.steps, frame) < min(listened.by_event)


def test_the_library_names_missing_detectors_and_late_events_and_follows_a_restart(tmp_path):
    model = model_named("camera by layer")
    library = Library(written(model, tmp_path), tmp_path, loaded=False)
    detector = (ctypes.c_int64 * 64)()

    def status(function, *arguments):
        return library.Status(getattr(library.c, f"staer_{function}")(detector, *arguments)).name

    def statuses(t, x=5):
        found = [status("listen_event", x, 5, 1, ctypes.c_uint32(t))]
        while found[-1] in ("AGAIN", "DETECTED"):
            found.append(status("listen_event", x, 5, 1, ctypes.c_uint32(t)))
        return found

    assert status("listen", library.net) == "NO_WEIGHTS"
    assert library.load(replace(model, detector=None).files["weights.bin"]) == "OK"
    assert status("listen", library.net) == status("listen_finish") == "NO_DETECTOR"
    assert statuses(0) == ["NO_DETECTOR"]
    assert library.load(model.files["weights.bin"] + bytes(9)) == status("listen", library.net)

    for start in (HOUR_US, 7):  # the second burst comes after a restart of the clock
        burst = [statuses(start + 100 * n, 5 + n % 2) for n in range(200)]
        assert {each[-1] for each in burst} == {"OK"} and len(burst[0]) < 100
        assert statuses(start) == ["LATE"] and statuses(start + 19_900, 23) == ["OUTSIDE"]
    assert burst[0].count("DETECTED") == statuses(HOUR_US // 2).count("DETECTED") == 1
    assert library.class_name(-2) == b"unknown"


def test_firmware_without_a_detector_reads_weights_that_have_one(tmp_path):
    model = model_named("sensor")
    graph, blob = model.graph, model.files["weights.bin"]
    library = Library(written(replace(model, detector=None), tmp_path), tmp_path)
    sample = np.random.default_rng(0).integers(0, 256, CASES["sensor"][0].sample_shape, np.uint8)
    assert library.load(blob) == "OK" and not library.run(sample.tobytes(), graph.steps)
    np.testing.assert_array_equal(
        library.sums(), IntegerRuntime(graph, compiled=False).sums(sample[None])[0]
    )
    assert len(blob) == blob_bytes(graph, graph.shapes, model.classes, detects=True)
    assert "DETECTOR" not in replace(model, detector=None).sizes


def test_a_detector_that_the_library_has_no_room_for_is_refused():
    model = model_named("sensor")
    longer = model.detector.gate.model_copy(update={"longest": 25})
    with pytest.raises(ExportError, match="room for 24"):
        replace(model, detector=model.detector.model_copy(update={"gate": longer}))
    with pytest.raises(ExportError, match="another kind of sensor"):
        replace(model, detector=model_named("camera by step").detector)


@pytest.mark.parametrize("name", ["sensor", "camera by step"])
def test_the_example_prints_each_detection(name, tmp_path):
    model = replace(model_named(name), settings=c.CSettings(prefix="ear"))
    sources, stream = written(model, tmp_path), stream_for(name, 9)
    call("make", "CFLAGS=-O0 -Werror", cwd=sources)
    if name in SIGNALS:
        given = np.concatenate(list(stream.blocks())).tobytes()
    else:
        e = in_time_order(camera_blocks(name, 10**12, 9) + camera_blocks(name, 10**12 + 10**10, 9))
        given = "".join(map("{} {} {} {:d}\n".format, e.t, e.x, e.y, e.on.tolist())).encode()
        stream = recording_of([e], int(e.t[0]), int(e.t[-1]))
    printed = call(sources / "example", "--detect", input=given).stdout.decode().splitlines()
    expected = [f"{e.answer}\t{e.start}\t{e.end}" for e in expected_in(name, stream)]
    assert printed == expected and len(printed) > 3
    (tmp_path / "plain.bin").write_bytes(replace(model, detector=None).files["weights.bin"])
    command = sources / "example", "--detect", tmp_path / "plain.bin"
    refused = subprocess.run(command, input=b"", capture_output=True)
    assert refused.returncode == 2 and b"has no detector" in refused.stderr


def test_the_manuals_firmware_listens(tmp_path):
    sources, blocks = written(model_named("sound"), tmp_path), signal_blocks("sound", 9)
    blocks.append(np.zeros((9000, 1), np.int16))
    (code,) = code_in("microcontrollers.md", "## The detector", "c")
    (sources / "main.c").write_text(
        code + "#include <stdio.h>\nvoid show(const char *label) { puts(label); }\n"
        "int main(void) {\nstatic int16_t block[1000];\non_start();\n"
        "for (size_t n; (n = fread(block, 2, 1000, stdin));) on_samples(block, (int32_t)n);\n}\n"
    )
    call("cc", *WARNINGS, *sources.glob("*.c"), "-o", tmp_path / "firmware")
    printed = call(tmp_path / "firmware", input=np.concatenate(blocks).tobytes()).stdout.split()
    expected = [each.answer for each in expected_in("sound", recording_of(blocks))]
    assert list(map(int, printed)) == expected and len(expected) > 3


@pytest.mark.parametrize("name", ["sound", "sensor", *CAMERAS])
def test_fit_counts_the_detectors_flash_and_ram(name, tmp_path):
    needs("arm-none-eabi-gcc")
    model = model_named(name)
    sources, flags = written(model, tmp_path), ("-ffunction-sections", "-fcallgraph-info=su")
    call("arm-none-eabi-gcc", *M7, *flags, *WARNINGS, "-c", *sources.glob("*.c"), cwd=sources)
    flash, ram = linked(sources, *sources.glob("*.o"))
    stated, plain = (fit_on_part(m, "stm32f746") for m in (model, replace(model, detector=None)))
    assert flash <= stated.flash_bytes < flash + 3000 and deepest_stack(sources) < STACK_BYTES
    assert ram == stated.ram_bytes == plain.ram_bytes + stated.detector_ram_bytes
    needed = call("arm-none-eabi-nm", "-uj", sources / "staer.o").stdout.decode().split()
    assert set(needed) <= {"memcpy", "memset"}


@pytest.mark.parametrize("name", ["sensor", "camera by step"])
def test_verify_fails_a_detector_that_differs(name, tmp_path, monkeypatch):
    model, rng = model_named(name), np.random.default_rng(0)
    frames = rng.integers(0, 200, (4, *CASES[name][0].sample_shape), np.uint8)
    frames *= rng.random(frames.shape) < (0.01 if name in CAMERAS else 1)
    split = Split.of(frames, "0101")

    def verdict(runtime):
        runtime.bundle = bundle_of(name)
        return compare(runtime, IntegerRuntime(model.graph, compiled=False), split, model.classes)[
            0
        ]

    right = verdict(sanitised(name))
    assert right.passed and right.detection_mismatches == 0
    library = shutil.copytree(c.LIBRARY, tmp_path / "library")
    gate = library / "staer_gate.h"
    gate.write_text(gate.read_text().replace("g->quiet >= (", "g->quiet > ("))
    monkeypatch.setattr(c, "LIBRARY", library)
    wrong = verdict(runtime_for(name, UNOPTIMISED, replace(model)))
    assert not wrong.passed and wrong.detection_mismatches and "detection" in wrong.criterion
