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
RuntimeName = Annotated[str, Option(help="What runs the network.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Samples = Annotated[int | None, Option(min=1, help="At most this many, from each class in turn.")]
TestLimit = Annotated[int | None, Option(min=1, help="At most this many test samples a class.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any recipe setting, such as staer.beta=1e-3."),
]
SetReading = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="What recordings leave open, such as time_unit=ms."),
]
SetFormat = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A format's setting, such as c.prefix=gesture."),
]


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """`--set` pairs as recipe settings."""
    settings = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not equals:
            raise BadParameter(f"{pair!r} is not KEY=VALUE.", param_hint="--set")
        try:
            settings[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:  # a bare word
            settings[key.strip()] = text.strip()
    return settings
