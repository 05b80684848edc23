"""What a version offers its users: names, parameters, flags, recipe keys and JSON keys.

`python tests/surface.py` adds the facts of the version on the path to `stored/surface.txt`. Run it
at each release.
"""

import inspect
import io
import json
import tempfile
from collections.abc import Mapping
from contextlib import chdir, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel
from typer.main import get_command

import staer_neuro as staer
from samples import write_npz, write_recordings
from staer_neuro.cli import app, main

RELEASED = Path(__file__).parent / "stored/surface.txt"
PACKAGES = ["staer_neuro", "staer_neuro.methods", "staer_datasets", "staer_export"]
PACKAGES += ["staer_hardware", "staer_hardware.runtimes"]
SMALL = "--width 2 --steps 2 --epochs 1 --set min_steps=1 --set aligner.iterations=1"
TRAIN = "train --data events --out run --window 30"
COMMANDS = [
    f"{TRAIN} {SMALL}",
    f"train --data old.npz --out elastic --method elastic --deploy none {SMALL}",
    "learn elastic --data new.npz",
    "export run --out bundle",
    "export bundle --to nir --out with-nir",
    "export bundle --to c --set c.prefix=own --out with-c",
    "fit with-c --chip stm32f746",
    "verify bundle --data events",
    "eval bundle --data events",
    "eval run/bundles --data events",
    "predict bundle events/test/up/100.npy",
    "predict bundle events/test/up/100.npy --over-time",
    "predict bundle events/test/up/100.npy --unknown",
    "teach bundle --data events --forget up --out taught",
    "fit bundle --data events",
    *(f"inspect {path}" for path in ("events/test/up/100.npy", "events", "old.npz", "bundle")),
    "inspect run",
    "import with-nir/model.nir --out imported",
    f"train --data events --out chip --network speck --deploy speck {SMALL}",
    "eval chip/bundles/task-02 --data events --runtime speck",
    "fit chip --chip speck --data events",
    "report run",
    "doctor",
    "sweep grid.toml --out sweep --jobs 1",
]
GRID = 'data = "old.npz"\nsettings = {width = 2, epochs = 1, min_steps = 1, deploy = "none"}'


def python_facts():
    described = set()
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            yield package.__name__, name
            if id(value := getattr(package, name)) not in described:
                described.add(id(value))
                yield from _described(name, value)
    yield from (("Recipe keys", key) for key in _keys(staer.Recipe().model_dump()))


def _described(name, value):
    if isinstance(value, Mapping):
        yield from ((name, key) for key in value)
    elif inspect.isclass(value):
        yield from ((f"{name} is", base.__name__) for base in value.__mro__ if _is_builtin(base))
        if issubclass(value, Exception):
            return
        inherited = dir(BaseModel) if issubclass(value, BaseModel) else ()
        for member in {*dir(value), *getattr(value, "model_fields", ())}.difference(inherited):
            if not member.startswith("_"):
                if value is not staer.Recipe or member not in value.model_fields:
                    yield name, member
                if inspect.isroutine(method := getattr(value, member, None)):
                    yield from _parameters(f"{name}.{member}()", method)
        if not inherited:
            yield from _parameters(f"{name}()", value)
    else:
        yield from _parameters(f"{name}()", value)


def _is_builtin(kind):
    return kind.__module__ == "builtins" and kind not in (object, Exception, BaseException)


def _parameters(name, function):
    required = 0
    with suppress(TypeError):  # a cached property passes for a routine
        for place, p in enumerate(inspect.signature(function).parameters.values()):
            if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
                yield name, "*" if p.kind == p.VAR_POSITIONAL else "**"
                continue
            yield name, p.name if p.kind == p.KEYWORD_ONLY else f"{place}:{p.name}"
            required += p.default is p.empty
            if p.default is not None and isinstance(p.default, int | float | str):
                yield name, f"{p.name}={p.default}"
        yield name, f"needs:{required}"


def flag_facts():
    for name, command in get_command(app).commands.items():
        for place, parameter in enumerate(command.params):
            if parameter.param_type_name == "argument":
                yield f"staer {name}", f"argument:{place}"
            else:
                yield from ((f"staer {name}", flag) for flag in parameter.opts)


def json_facts():
    """Of real commands, run in the working folder."""
    write_recordings(Path("events"), count=2)
    write_npz("old.npz", count=4)
    write_npz("new.npz", [4], count=4, first=4)
    Path("grid.toml").write_text(GRID)
    outputs = {}
    for command in COMMANDS:
        with redirect_stdout(io.StringIO()) as out, suppress(SystemExit):
            main([*command.split(), "--json"])
        outputs[command.removesuffix(f" {SMALL}")] = json.loads(out.getvalue())
    # Once is enough for the keys of the metrics.
    metrics = outputs["inspect run"].pop("metrics")
    assert metrics == json.loads(Path("run/metrics.json").read_text()) == outputs[TRAIN]
    outputs["watch"] = list(staer.watch("run/bundles", "events", log="watch.jsonl").look())
    for file in ("bundle/manifest.json", "watch.current.json"):
        outputs[file] = json.loads(Path(file).read_text())
    return [(f"JSON of {name}", key) for name, value in outputs.items() for key in _keys(value)]


def _keys(value, prefix=""):
    """The dotted path of every innermost key, through lists."""
    if isinstance(value, list):
        return {key for item in value for key in _keys(item, prefix)}
    pairs = value.items() if isinstance(value, dict) else ()
    return {path for k, v in pairs for path in _keys(v, f"{prefix}{k}.") or [prefix + k]}


def released():
    lines = (line.split(" | ") for line in RELEASED.read_text().splitlines())
    return {(subject, fact) for subject, *facts in lines for fact in facts}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        facts = sorted({*released(), *python_facts(), *flag_facts(), *json_facts()})
    subjects = {subject: [f for s, f in facts if s == subject] for subject, _ in facts}
    RELEASED.write_text("".join(" | ".join([s, *f]) + "\n" for s, f in subjects.items()))
