"""Commands that train, or that read a run's checkpoints."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import staer_neuro as staer

from . import options, show

Out = Annotated[Path, Option(help="The run's folder.")]


def demo(out: Out = Path("staer-demo"), json: options.Json = False) -> None:
    """The whole loop on embedded data, with no download."""
    _run(lambda: staer.demo(out), out, json)


def train(
    data: options.Data,
    out: Out,
    recipe: Annotated[Path | None, Option(help="A TOML file of settings.")] = None,
    method: Annotated[str | None, Option(help="staer, er or sgd.")] = None,
    width: Annotated[int | None, Option(help="Channels in the first stage.")] = None,
    steps: Annotated[int | None, Option(help="Time steps, T.")] = None,
    buffer: Annotated[int | None, Option(help="Samples in the memory.")] = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    classes_per_task: options.ClassesPerTask = None,
    reset: Annotated[str | None, Option(help="hard or soft.")] = None,
    seed: Annotated[int | None, Option(help="Fixes everything random.")] = None,
    device: options.Device = None,
    kernel: Annotated[str | None, Option(help="auto, plain (Norse's cell) or fast.")] = None,
    limit: options.Limit = None,
    test_limit: options.TestLimit = None,
    deploy: Annotated[str | None, Option(help="Runtimes to score beside torch, or none.")] = None,
    set_: options.Set = None,
    json: options.Json = False,
) -> None:
    """Learn a data set task by task, exporting and scoring each. The same command resumes."""
    settings = options.parse_settings(
        set_,
        method=method,
        width=width,
        steps=steps,
        buffer=buffer,
        epochs=epochs,
        batch_size=batch_size,
        classes_per_task=classes_per_task,
        reset=reset,
        seed=seed,
        device=device,
        kernel=kernel,
        limit=limit,
        test_limit=test_limit,
        deploy=deploy,
    )
    asked = staer.Recipe.load(recipe, **settings)  # a mistake is reported before torch loads
    _run(lambda: staer.train(data, out, asked), out, json)


def export(
    run: options.RunPath,
    out: Annotated[Path, Option(help="The bundle's folder.")],
    to: Annotated[str, Option(help="Formats, separated by commas.")] = "onnx",
    task: Annotated[int | None, Option(help="The network after this task, not the last.")] = None,
    json: options.Json = False,
) -> None:
    """Write a run's network as a bundle."""
    bundle = staer.export(run, out, to, task)
    show.result({"bundle": str(bundle.path), "files": list(bundle.manifest.files)}, json)


def _run(work: Callable[[], dict[str, Any]], out: Path, json: bool) -> None:
    try:
        metrics = work()
    except KeyboardInterrupt:
        print(f"Stopped. The same command resumes {out}.", file=sys.stderr)
        raise Exit(130) from None
    show.result(metrics, json, show.metrics)
