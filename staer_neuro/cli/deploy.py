"""Commands that run what has been exported."""

import json as json_module
import math
from contextlib import nullcontext, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option

import staer_neuro as staer

from . import options, show


def verify(
    bundle: options.BundlePath,
    data: options.Data,
    runtime: options.RuntimeName = "onnx",
    samples: options.Samples = None,
    test_limit: options.TestLimit = None,
    set_: options.SetReading = None,
    json: options.Json = False,
) -> None:
    """Check that a runtime runs the same network as its reference, spike by spike."""
    reading = _reading(set_)
    result = staer.verify(bundle, data, runtime, samples=samples, test_limit=test_limit, **reading)
    verdict = asdict(result)
    if json and math.isinf(result.max_logit_difference):  # JSON has no infinity
        verdict["max_logit_difference"] = None
    show.result(verdict, json)
    if not result.passed:
        raise Exit(1)


def evaluate(
    bundle: options.BundlePath,
    data: options.Data,
    runtime: options.RuntimeName = "onnx",
    samples: options.Samples = None,
    test_limit: options.TestLimit = None,
    watch: Annotated[bool, Option("--watch", help="Check each bundle as it arrives.")] = False,
    log: Annotated[Path | None, Option(help="The watcher's log, of JSON lines.")] = None,
    max_drop: Annotated[
        float | None, Option(min=0, help="Reject an update that loses more points than this.")
    ] = None,
    interval: Annotated[float, Option(min=0.01, help="Seconds between two looks.")] = 2.0,
    set_: options.SetReading = None,
    json: options.Json = False,
) -> None:
    """Score a bundle on a runtime; given a folder of bundles, each in turn."""
    from staer_export.bundle import bundles_in
    from staer_hardware.evaluate import NoKnownClass

    limits: dict[str, Any] = {"samples": samples, "test_limit": test_limit, **_reading(set_)}
    if watch:
        watcher = staer.watch(bundle, data, runtime, log=log, max_drop=max_drop, **limits)
        with suppress(KeyboardInterrupt):
            for entry in watcher.follow(interval):
                print(json_module.dumps(entry) if json else show.log_line(entry), flush=True)
    elif log is not None or max_drop is not None:
        raise BadParameter("--log and --max-drop belong to --watch.")
    elif paths := bundles_in(bundle):
        named = []
        for path in paths:
            # The data of a later task says nothing of the bundles before it.
            with suppress(NoKnownClass) if path != paths[-1] else nullcontext():
                scores = staer.evaluate(path, data, runtime, **limits)
                named.append({"bundle": path.name, **asdict(scores)})
        show.result(named, json, show.rows)
    else:
        show.result(asdict(staer.evaluate(bundle, data, runtime, **limits)), json)


def predict(
    bundle: options.BundlePath,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Files, or folders of them.")],
    runtime: options.RuntimeName = "onnx",
    over_time: Annotated[bool, Option("--over-time", help="A label for each window.")] = False,
    unknown: Annotated[
        bool, Option("--unknown", help='Answer "unknown" for what is far from every class.')
    ] = False,
    false_alarms: Annotated[
        float | None,
        Option(metavar="PERCENT", help="Of known samples that may be called unknown; 5 if unsaid."),
    ] = None,
    set_: options.SetReading = None,
    json: options.Json = False,
) -> None:
    """Label files, preparing each exactly as training did."""
    asked: dict[str, Any] = {"unknown": unknown, "false_alarms": false_alarms, **_reading(set_)}
    rows = []
    for prediction in staer.predict(bundle, files, runtime, over_time=over_time, **asked):
        whole = asdict(prediction, dict_factory=_without_nones)
        if over_time:
            rows += [{"file": prediction.file, **window} for window in whole.get("timeline", ())]
        else:
            rows.append(whole if json else {**whole, "timeline": {}})
    show.result(rows, json, show.rows)


def fit(
    bundle: options.BundlePath,
    chip: Annotated[str, Option(help="The chip to fit.")] = "loihi2",
    data: Annotated[
        str | None, Option(help="For operations; on Loihi, firing rates and energy too.")
    ] = None,
    samples: options.Samples = 200,
    set_: options.SetReading = None,
    json: options.Json = False,
) -> None:
    """Estimate the cores, or the flash and RAM, needed on a chip, and name what doesn't fit."""
    result = staer.fit(bundle, chip, data, samples=samples, **_reading(set_))
    show.result(result.as_json(), json, show.fit)
    if not result.fits:
        raise Exit(1)


def _without_nones(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in pairs if value is not None}


def _reading(pairs: list[str] | None) -> dict[str, Any]:
    """Checked here, so that `--set` can't name an argument of the function that it goes to."""
    from ..runs.bundles import checked_reading

    return checked_reading(options.parse_settings(pairs)).model_dump(exclude_none=True)
