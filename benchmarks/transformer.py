"""The transformer beside a ResNet of about as many weights, on a fifth of MNIST.

    python -m benchmarks.transformer --data mnist

It prints a row of JSON for each run. The networks take turns, and need an idle machine.
"""

import argparse
import json
import tempfile
from itertools import product
from pathlib import Path

import staer_neuro as staer
from staer_export.graph import Conv

from .whole import timed_run

RECIPES = Path(__file__).parents[1] / "recipes"
NETWORKS = {
    "transformer": {"recipe": RECIPES / "mnist-transformer.toml", "depth": 3},
    "resnet19": {"recipe": RECIPES / "mnist-resnet.toml"},
}
REDUCED = {"limit": 1200, "test_limit": 400, "deploy": "integer", "precision": "fp32"}


def measured(data, **settings):
    with tempfile.TemporaryDirectory() as run:
        metrics, seconds = timed_run(data, run, **settings | REDUCED)
        graph, activity = (
            staer.open_bundle(f"{run}/bundles/task-05").graph,
            staer.fit(run, data=data).activity,
        )
    convs = (s for layer in graph.layers for s in layer.synapses if isinstance(s, Conv))
    scores = {name: each["class_il"] for name, each in metrics["runtimes"].items()}
    counted = "effective_acs", "effective_macs", "shortcut_additions", "mask_operations"
    return {
        "weights": sum(conv.weight.size for conv in convs) + graph.head.weight.size,
        "faa": {name: each["faa"] for name, each in scores.items()},
        "forgetting": scores["integer"]["forgetting"],
        **{key: round(getattr(activity, key)) for key in counted},
        "training_seconds": round(seconds["training"], 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="mnist", help="MNIST's name or folder")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    for seed, method, network in product(options.seeds, ("er", "staer"), NETWORKS):
        row = measured(options.data, method=method, seed=seed, **NETWORKS[network])
        print(json.dumps({"network": network, "method": method, "seed": seed, **row}), flush=True)
