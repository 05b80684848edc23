import numpy as np
import pytest

import staer_neuro as staer
from samples import gesture
from staer_datasets.preprocessing import parse_preprocessing
from staer_datasets.samples import read_samples


@pytest.fixture
def model(windowed_run):
    return staer.open_bundle(windowed_run / "bundles/task-02")


@pytest.fixture
def long_recording(tmp_path):
    first, second = gesture(0, 7), gesture(3, 7)
    second["t"] += 90_000
    np.save(tmp_path / "long.npy", np.concatenate([first, second]))
    return tmp_path / "long.npy"


@pytest.mark.parametrize("runtime", ["onnx", "integer"])
@pytest.mark.parametrize("packets", [1, 37])
def test_a_stream_gives_the_logits_of_whole_windows(model, long_recording, runtime, packets):
    frames = read_samples(long_recording, parse_preprocessing(model.manifest.input)).frames
    expected = staer.load_runtime(model, runtime).run(frames).logits
    stream, steps = staer.stream(model, runtime), []
    state = stream.start()
    for packet in np.array_split(np.load(long_recording), packets):
        taken, state = stream.feed_events(state, *(packet[name] for name in "txyp"))
        steps += taken
    steps += stream.advance(state, 180_000)[0]
    assert [step.end_us for step in steps] == list(range(10_000, 180_001, 10_000))
    np.testing.assert_allclose([s.logits for s in steps], np.concatenate(expected), atol=1e-3)
    timeline = staer.predict(model, long_recording, runtime)[0].timeline
    assert [s.label for s in steps if s.ends_window] == [window.label for window in timeline]


def test_a_window_has_no_class_until_it_has_an_event(model):
    stream = staer.stream(model, "integer")
    steps, state = stream.feed_events(stream.start(0), [45_000], [1], [1], [1])
    steps += stream.advance(state, 90_000)[0]
    has_class = [step.label in model.manifest.classes for step in steps]
    assert has_class == [False] * 4 + [True] * 2 + [False] * 3
    assert {(s.label, s.confidence) for s in steps[:4] + steps[6:]} == {("nothing", 0)}


@pytest.mark.parametrize("packets", [1, 2])
def test_a_stream_goes_on_after_a_long_silence(model, packets):
    first, second, silence = gesture(0, 7), gesture(3, 7), 40 * 60_000_000
    second["t"] += silence
    stream, steps = staer.stream(model, "integer"), []
    state = stream.start()
    for packet in np.split(np.concatenate([first, second]), packets):
        taken, state = stream.feed_events(state, *(packet[name] for name in "txyp"))
        steps += taken
    steps += stream.advance(state, silence + 90_000)[0]
    ends = [30_000, 60_000, 90_000]
    expected = [(end, "left") for end in ends] + [(silence + end, "down") for end in ends]
    assert [(step.end_us, step.label) for step in steps if step.ends_window] == expected


def test_state_is_explicit(model):
    stream, frame = staer.stream(model, "integer"), np.full((2, 6, 8), 1)
    _, state = stream.feed_frame(stream.start(0), frame)
    first, again = (stream.feed_frame(state, frame)[0].logits for _ in range(2))
    np.testing.assert_array_equal(first, again)
    with pytest.raises(staer.DataError, match="in order of time"):
        stream.feed_events(state, [5], [0], [0], [1])


def test_predict_labels_a_long_recording_over_time(model, long_recording, cli):
    rows = cli("predict", model.path, long_recording, "--over-time", "--json").json
    assert [row["start_us"] for row in rows] == list(range(0, 180_000, 30_000))
    assert [row["label"] for row in rows] == ["left"] * 3 + ["down"] * 3


def test_other_models_are_refused_with_the_remedy(bundle):
    with pytest.raises(staer.DataError, match="--window"):
        staer.stream(bundle)


def test_only_the_detector_runs_on_integer_by_default(model, recordings):
    assert staer.evaluate(model, recordings).runtime == "onnx"
    assert staer.stream(model, detect=True).runtime.name == "integer"
    frame = np.full((2, 6, 8), 3)

    def logits(*runtime):
        stream = staer.stream(model, *runtime)
        return [stream.feed_frame(stream.start(), frame * k)[0].logits.tolist() for k in (1, 9)]

    assert logits() == logits("onnx") != logits("integer")
