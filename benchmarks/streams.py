"""python -m benchmarks.streams CASE SEED DATA RUNS: train a detector, and score it on streams.

Each result is added to results/streams.jsonl. The folder DATA holds `words` (with train/, val/ and
test/), `noise` (the machines), `gestures`, `gesture_streams`, `nmnist_frames.npz` and `nmnist_raw`.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

import staer_neuro as staer
from staer_datasets.settings import ReadingSettings
from staer_datasets.streams import noise_alone, open_recordings
from staer_hardware.detect.detector import times_of
from staer_hardware.detect.evaluate import score_detector, streams_to_score
from staer_hardware.detect.scoring import Answer, score_streams
from staer_hardware.evaluate import load_test_split

ROOT = Path(__file__).parents[1]
KEYS = [
    "recall",
    "f1",
    "false_alarms",
    "unknown_per_hour",
    "latency_ms",
    "others_accepted",
    "events",
    "hours",
]
READING = ReadingSettings()
# N-MNIST's first 1,000 training recordings are raw files, and are left out of training. The first
# 400 of them were used for tuning, and the rest join the 100 raw test recordings.
RAW, TUNED_ON = 1000, 400


def scored(detector, recordings):
    scores = score_detector(detector, recordings)
    return {key: getattr(scores, key) for key in KEYS}


def baseline(detector, recordings, train):
    """The recall of the same gate, with the nearest class mean in place of the network."""
    means = [train.of_classes([label]).read().mean(axis=0) for label in detector.classes]
    steps = detector.how.steps
    means = np.reshape(means, (len(means), steps, -1, *means[0].shape[1:])).sum(axis=2)

    def answer(heard, recording):
        nearest = np.square(means - heard.sample).sum(axis=(1, 2, 3, 4)).argmin()
        times = times_of(heard, recording.rate, recording.start_us)
        return Answer(*times, detector.classes[nearest], 1)

    results = [
        (each, [answer(heard, each) for part in detector.heard_in(each) for heard in part])
        for each in recordings
    ]
    scores = score_streams(results, detector.classes, 0)
    return {"recall": scores.recall, "f1": scores.f1}


def trained(data, out, recipe=None, **settings):
    metrics = staer.train(data, out, recipe, deploy="integer", threads=1, **settings)
    bundle = staer.open_bundle(max(out.glob("bundles/task-*")))
    train = staer.load_dataset(data, preprocessing=staer.stream(bundle).how).train
    return bundle, train, {"faa": metrics["runtimes"]["integer"]["class_il"]["faa"]}


def words(data, out, seed, recipe=ROOT / "recipes/keywords.toml", size=6):
    folder = data / "words"
    learnt = sorted(path.name for path in (folder / "train").iterdir())[:30]
    tasks = [learnt[start : start + size] for start in range(0, 30, size)]
    bundle, train, row = trained(folder, out, recipe, tasks=tasks, seed=seed)
    # A finished run is scored again without training, at the rate that the recipe has now.
    rate = staer.Recipe.load(recipe).false_alarms_per_hour
    detector = staer.stream(bundle, false_alarms_per_hour=rate)
    quiet = streams_to_score(bundle, folder, READING)
    row |= {"quiet": scored(detector, quiet), "baseline": baseline(detector, quiet, train)}
    test = load_test_split(bundle, folder)
    for path in sorted((data / "noise").glob("*.wav")):
        row[f"{path.stem} at 10 dB"] = scored(
            detector, streams_to_score(bundle, folder, READING, 10, path)
        )
        noise = open_recordings(path, detector.how, READING)
        levels = (30, 20, 10, 0, -10)
        alone = [noise_alone(test, detector.how, 120, noise=n, background=noise) for n in levels]
        row[f"{path.stem} alone"] = scored(detector, alone)
    return row


def gestures(data, out, seed):
    bundle, train, row = trained(data / "gestures", out, seed=seed)
    detector, uncut = (
        staer.stream(bundle),
        streams_to_score(bundle, data / "gesture_streams", READING),
    )
    # The files have no times, so only the figures that need none are kept.
    timeless = {k: v for k, v in scored(detector, uncut).items() if k in KEYS[:3] or k == "events"}
    return row | {"uncut": timeless, "baseline": baseline(detector, uncut, train)}


def digits(data, out, seed):
    frames, raw = dict(np.load(data / "nmnist_frames.npz")), out.with_name(f"{out.name}-test")
    frames |= {key: frames[key][RAW:] for key in ("x_train", "y_train")}
    for path in (data / "nmnist_raw").glob("*/*/*.bin"):
        if (split := path.parts[-3]) == "Test" or int(path.stem) > TUNED_ON:
            (folder := raw / "test" / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / f"{split}-{path.name}")
    recipe = ROOT / "recipes/nmnist-stream.toml"
    bundle, train, row = trained(frames, out, recipe, seed=seed, test_limit=100)
    detector = staer.stream(bundle)
    row["baseline"] = baseline(detector, streams_to_score(bundle, raw, READING), train)
    for noise in (0, 1, 5):
        row[f"noise {noise}"] = scored(detector, streams_to_score(bundle, raw, READING, noise))
    alone = noise_alone(load_test_split(bundle, raw), detector.how, 600, noise=5)
    return row | {"noise 5 alone": scored(detector, [alone])}


CASES = {
    "words": words,
    "words-defaults": lambda *given: words(*given, recipe=None, size=3),
    "gestures": gestures,
    "digits": digits,
}

if __name__ == "__main__":
    case, seed, data, runs = sys.argv[1:]
    row = CASES[case](Path(data), Path(runs, f"{case}-{seed}"), int(seed))
    with (ROOT / "results/streams.jsonl").open("a", encoding="utf-8") as file:
        print(json.dumps({"case": case, "seed": int(seed), **row}), file=file)
