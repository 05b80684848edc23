"""python -m benchmarks.front_end DATA RUN...: what the integer mel bank costs against floats.

Each run, which has one task, is trained again on features in floats, with its own recipe and seed.
A linear classifier on the integer features gives a baseline.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from staer_datasets import load_dataset
from staer_frontend import padded
from staer_frontend.mel import WINDOW
from staer_neuro.learning import augment, augment_signals, machine
from staer_neuro.learning.learner import Learner, learn_task
from staer_neuro.methods import method_named
from staer_neuro.networks.architectures import graph_for
from staer_neuro.networks.build import latents_of, reference_network
from staer_neuro.recipe import Resolved
from staer_neuro.runs.export import deployed_weights
from staer_neuro.runs.store import Run, read_checkpoint


def in_floats(split, how):
    """The same bands on the same scale, with nothing rounded or clipped."""
    bank, frames = how.front_end, []
    bins = np.log1p(np.fft.rfftfreq(WINDOW, 1 / bank.rate) / 700)
    edges = np.linspace(*np.log1p(np.array([bank.low, bank.high]) / 700), bank.bands + 2)
    triangles = np.maximum(1 - abs(bins[:, None] - edges[1:-1]) / (edges[1] - edges[0]), 0)
    for clip in split.raw_signals():
        sound = np.concatenate([np.zeros(WINDOW), padded(bank, clip, how.steps)[:, 0]])
        windows = np.lib.stride_tricks.sliding_window_view(sound, WINDOW)[bank.hop :: bank.hop]
        energy = abs(np.fft.rfft(windows * np.hanning(WINDOW + 1)[:-1])) ** 2 @ triangles
        frames.append(8 * np.log2(1 + energy / 2 ** (bank.floor_bits - 12)))
    frames = np.array(frames, np.float32)[..., None, None]
    return replace(split, frames=frames, rows=np.arange(len(split)))


def accuracy(network, head, split, classes):
    logits = latents_of(network, split.read()).mean(axis=1) @ head.T
    return 100 * np.mean(logits.argmax(axis=1) == split.targets(classes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("runs", nargs="+", type=lambda path: Run(Path(path)))
    options = parser.parse_args()
    how, classes = options.runs[0].plan.input, options.runs[0].plan.classes(1)
    dataset = load_dataset(options.data, preprocessing=how)
    train, test = (in_floats(split, how) for split in (dataset.train, dataset.test))

    for name, reduce in (("in order", lambda x: x), ("averaged", lambda x: x.mean(axis=1))):
        x, y = (reduce(s.read()).reshape(len(s), -1) for s in (dataset.train, dataset.test))
        linear = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=300))
        score = linear.fit(x, dataset.train.labels).score(y, dataset.test.labels)
        print(f"logistic regression on the frames, {name}: {100 * score:.2f}")

    augment.augment_signals = augment_signals.unrounded
    machine.keep_freed_memory()
    print("| seed | integers | trained on integers, given floats | floats |\n|---|---|---|---|")
    for run in options.runs:
        weights = deployed_weights(read_checkpoint(run, 1))
        trained, recipe = reference_network(run.graph, weights), Resolved.of(run.recipe)
        scores = [accuracy(trained, weights["head"], s, classes) for s in (dataset.test, test)]
        graph = graph_for(recipe, how.sample_shape[1:], recipe.seed)
        learner = Learner(recipe, graph, method_named(recipe.method))
        for _ in learn_task(learner, train, classes):
            pass
        head = learner.readout.get("head", learner.average.head.detach().numpy())
        scores.append(accuracy(learner.average, head, test, classes))
        print(f"| {recipe.seed} | {' | '.join(f'{each:.2f}' for each in scores)} |", flush=True)


if __name__ == "__main__":
    main()
