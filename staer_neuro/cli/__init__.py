"""The `staer` command. Each command imports what it needs when it runs, so that help is quick."""

import io
import logging
import sys
from typing import NoReturn

import typer

from . import deploy, describe, learn

app = typer.Typer(
    help="Continual learning for spiking networks, checked on neuromorphic runtimes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(learn.demo)
app.command()(learn.train)
app.command()(learn.learn)
app.command()(learn.sweep)
app.command()(learn.export)
app.command()(deploy.verify)
app.command("eval")(deploy.evaluate)
app.command()(deploy.predict)
app.command()(deploy.fit)
app.command()(describe.inspect)
app.command()(describe.report)
app.command()(describe.doctor)

# The extra that brings each optional package.
_EXTRAS = {
    **dict.fromkeys(("torch", "torchvision", "norse", "sklearn", "scipy", "tonic", "nir"), "all"),
    **dict.fromkeys(("uv", "matplotlib", "jinja2"), "all"),
    "ray": "ray",
    "tensorboard": "tensorboard",
}


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time: a progress bar swaps it, to print above itself.
        print(record.getMessage(), file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that the terminal lacks is no error
        sys.stdout.reconfigure(errors="backslashreplace")
    log, notes = logging.getLogger("staer"), _Notes()
    log.addHandler(notes)
    # Some libraries give the root logger a handler as they load, and it would repeat each note.
    propagated, log.propagate = log.propagate, False
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="staer")
    except Exception as error:
        _explain(error)
    finally:
        log.removeHandler(notes)
        log.propagate = propagated


def _explain(error: Exception) -> NoReturn:
    """One message and no traceback for whatever a user can mend. Our own faults keep theirs."""
    import staer_neuro as staer

    status, message = 2, str(error)
    if (
        isinstance(error, ModuleNotFoundError)
        and (name := str(error.name).split(".")[0]) in _EXTRAS
    ):
        message = (
            f"This needs {name}, which is not installed. In the staer-neuro source folder, "
            f'run: pip install ".[{_EXTRAS[name]}]"'
        )
    elif isinstance(error, OSError):
        message = f"{error.filename}: {error.strerror}." if error.filename else message
    elif isinstance(error, MemoryError):
        message = "Out of memory. Lower the width, the batch size, the buffer or the input's size."
    elif isinstance(error, staer.TrainingDiverged):
        status = 1
    elif not isinstance(
        error,
        staer.DataError
        | staer.BundleError
        | staer.ExportError
        | staer.RecipeError
        | staer.RunError
        | staer.RuntimeFailure,
    ):
        raise error
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
