"""Commands that run or describe what has been exported."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

import staer_neuro as staer

from . import options, show


def verify(
    bundle: options.BundlePath,
    data: options.Data,
    runtime: options.RuntimeName = "onnx",
    samples: options.Samples = None,
    test_limit: options.TestLimit = None,
    json: options.Json = False,
) -> None:
    """Check that a runtime runs the same network as its reference, spike by spike."""
    result = staer.verify(bundle, data, runtime, samples=samples, test_limit=test_limit)
    show.result(asdict(result), json)
    if not result.passed:
        raise Exit(1)


def evaluate(
    bundle: options.BundlePath,
    data: options.Data,
    runtime: options.RuntimeName = "onnx",
    samples: options.Samples = None,
    test_limit: options.TestLimit = None,
    json: options.Json = False,
) -> None:
    """Score a bundle on a runtime; given a folder of bundles, each in turn."""
    from staer_export.bundle import bundles_in

    def scored(path: Path) -> dict[str, object]:
        return asdict(staer.evaluate(path, data, runtime, samples=samples, test_limit=test_limit))

    if paths := bundles_in(bundle):
        show.result([{"bundle": path.name, **scored(path)} for path in paths], json, show.rows)
    else:
        show.result(scored(bundle), json)


def predict(
    bundle: options.BundlePath,
    files: Annotated[list[Path], Argument(metavar="FILE...")],
    runtime: options.RuntimeName = "onnx",
    json: options.Json = False,
) -> None:
    """Label files, preparing each exactly as training did."""
    show.result([asdict(p) for p in staer.predict(bundle, files, runtime)], json, show.rows)


def inspect(
    path: Annotated[str, Argument(help="A data set, a run or a bundle.")],
    set_: options.Set = None,
    json: options.Json = False,
) -> None:
    """Describe a data set, a run or a bundle. A bundle also checks itself."""
    summary = staer.inspect(path, **options.parse_settings(set_))
    show.result(summary, json, show.summary)
    if not all(summary.get("self_check", {}).values()):
        raise Exit(1)
