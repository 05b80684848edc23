"""Arguments that several commands share."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

Data = Annotated[str, Option(help="A data set's name, or a folder or .npz file.")]
BundlePath = Annotated[
    Path, Argument(metavar="BUNDLE", help="Such as RUN/bundles/task-05, or a run.")
]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A folder that `staer train` wrote.")]
RuntimeName = Annotated[str, Option(help="torch, onnx, integer, lava or netx.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Samples = Annotated[int | None, Option(min=1, help="At most this many, from each class in turn.")]
Limit = Annotated[int | None, Option(help="At most this many training samples a class.")]
TestLimit = Annotated[int | None, Option(min=1, help="At most this many test samples a class.")]
Epochs = Annotated[int | None, Option(help="Passes over each task.")]
BatchSize = Annotated[int | None, Option(help="New samples in each step.")]
ClassesPerTask = Annotated[int | None, Option(help="How many classes arrive together.")]
Device = Annotated[str | None, Option(help="auto, cpu or cuda.")]
Window = Annotated[float | None, Option(metavar="MS", help="Cut recordings into such samples.")]
Stride = Annotated[float | None, Option(metavar="MS", help="From one window to the next.")]
Deploy = Annotated[str | None, Option(help="Runtimes to score beside torch, or none.")]
Columns = Annotated[str | None, Option(help='The order of a table of events, as "x,y,p,t".')]
TimeUnit = Annotated[str | None, Option(help="Of a table of events: s, ms, us or ns.")]
SensorSize = Annotated[str | None, Option(metavar="WxH", help="Where recordings don't say.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any recipe setting, such as staer.beta=1e-3."),
]
SetReading = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="What recordings leave open, such as time_unit=ms."),
]


def parse_settings(pairs: list[str] | None, **flags: Any) -> dict[str, Any]:
    """`--set` pairs and the flags that were given, as recipe settings."""
    settings = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not equals:
            raise BadParameter(f"{pair!r} is not KEY=VALUE.", param_hint="--set")
        try:
            settings[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:  # a bare word
            settings[key.strip()] = text.strip()
    return settings | {key: value for key, value in flags.items() if value is not None}
