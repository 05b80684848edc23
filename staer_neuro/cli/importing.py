"""The command that brings a network in."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import staer_neuro as staer

from . import options, show


def import_nir(
    model: Annotated[Path, Argument(metavar="MODEL.nir")],
    out: Annotated[Path, Option(help="The bundle's folder.")],
    data: Annotated[
        str | None, Option(help="For the sensor, the labels, and calibrating the rounding.")
    ] = None,
    steps: Annotated[int | None, Option(metavar="T", help="By default, the data's.")] = None,
    dt: Annotated[float | None, Option(metavar="SECONDS", help="A step's length.")] = None,
    reset: Annotated[
        str | None, Option(metavar="hard|soft|subtract", help="After a spike.")
    ] = None,
    to: Annotated[str | None, Option(help="More formats, between commas.")] = None,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Such as max_spikes=1, or classes=cat,dog."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Write the network of a NIR file as a bundle, and say what had to be assumed."""
    from ..runs.importing import checked_settings

    flags = {"steps": steps, "dt": dt, "reset": reset, "to": to}
    # Checked here, so that `--set` can't name an argument of the function that it goes to.
    settings = checked_settings(options.parse_settings(set_)) | checked_settings(flags)
    bundle = staer.import_nir(model, out, data, **settings)
    manifest = bundle.manifest
    shown = {"classes", "steps", "input", "network", "rounding", *["assumed"] * json}
    content = {"bundle": str(bundle.path), **manifest.model_dump(include=shown)}
    show.result(content | {"files": list(manifest.files)}, json, show.summary)
