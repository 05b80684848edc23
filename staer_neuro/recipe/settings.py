"""Every setting of a run. None means "choose from the data or the machine": see `defaults`."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from staer_datasets.limits import MAX_STEPS
from staer_datasets.progress import log
from staer_datasets.settings import DataSettings, Settings
from staer_export.files import Format

from .errors import RecipeError

_FORMAT = Format(1)

# These change where and how often, not what is learnt, so a resumed run may be given others.
FREE_ON_RESUME = ("device", "threads", "checkpoint_minutes", "keep_checkpoints", "tensorboard")


def split_names(names: Any) -> Any:
    """ "onnx,integer" as a list. `torch` is always scored, so naming it changes nothing."""
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",")]
    if not isinstance(names, list | tuple):
        return names
    return list(dict.fromkeys(name for name in names if name not in ("", "none", "torch")))


class NetworkSettings(Settings):
    network: Literal["resnet19", "resnet18", "convnet"] = "resnet19"
    ann: bool = False  # ReLU for the neurons, and no time
    width: int = Field(16, ge=1, le=512)
    steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    stem_stride: int = Field(1, ge=1, le=8)
    reset: Literal["hard", "soft"] = "hard"
    decay: float = Field(0.5, gt=0, lt=1)
    threshold: PositiveFloat = 1.0
    surrogate: Literal["arctan", "sigmoid", "triangle", "straight-through"] = "arctan"
    surrogate_slope: PositiveFloat | None = None
    init: Literal["identity", "plain"] = "identity"  # how a spiking block starts
    # For each channel, in the samples' own units: 0 to 255 for pixels, counts for events.
    mean: list[float] | None = None
    std: list[PositiveFloat] | None = None


class Augmentation(Settings):
    shift: NonNegativeInt | None = None  # pixels
    rotate: float | None = Field(None, ge=0, le=180)  # degrees
    zoom: float | None = Field(None, ge=0, lt=1)
    flip: bool = False
    drop: float | None = Field(None, ge=0, lt=1)  # at most this share of events


class StaerSettings(Settings):
    beta: NonNegativeFloat = 0.01
    alpha_contract: NonNegativeFloat = 0.5
    alpha_expand: NonNegativeFloat = 0.5
    gamma: PositiveFloat = 1.0


class DerSettings(Settings):
    alpha: NonNegativeFloat = 0.2
    beta: NonNegativeFloat = 1.0


class InfluenceSettings(Settings):
    nu: NonNegativeFloat = 0.01  # 0 is first-order influence alone
    mu: NonNegativeFloat = 0.5
    ridge: PositiveFloat = 1e-3
    new_weight: Literal["equal", "share"] = "equal"


class AlignerSettings(Settings):
    iterations: NonNegativeInt = 1500
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 1e-4
    descent_steps: int = Field(30, ge=0, le=1000)
    step_size: PositiveFloat = 0.1
    average_decay: float = Field(0.89, ge=0, lt=1)


RuntimeNames = Annotated[
    list[Literal["onnx", "integer", "lava", "netx"]], BeforeValidator(split_names)
]


class Recipe(NetworkSettings, DataSettings):
    method: str = "staer"
    seed: int = Field(0, ge=0, lt=2**63)

    buffer: NonNegativeInt = 200
    selection: Literal["reservoir", "balanced", "influence"] | None = None
    admit: Literal["last-epoch", "every-epoch"] = "last-epoch"
    epochs: PositiveInt | None = None
    min_steps: PositiveInt | None = None  # a task of few samples gets more epochs, to reach this
    batch_size: PositiveInt = 10
    replay_batch_size: PositiveInt | None = None
    optimiser: Literal["adam", "sgd"] = "adam"
    learning_rate: PositiveFloat = 3e-3
    schedule: Literal["cosine", "constant"] = "cosine"
    # How far back the moving average of the weights reaches, as a share of a task; 0 is off.
    average: NonNegativeFloat = 0.5
    head: Literal["balanced", "trained"] = "balanced"

    deploy: RuntimeNames | None = None
    to: Annotated[list[str], BeforeValidator(split_names)] | None = None  # written, not scored
    lava_samples: PositiveInt = 20
    keep_test: NonNegativeInt = 100  # of each class, for scoring after `learn`
    tensorboard: bool = False
    checkpoint_minutes: NonNegativeFloat = 3.0
    keep_checkpoints: PositiveInt | None = None  # a stored recipe without it keeps them all

    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    kernel: Literal["auto", "plain", "fast"] = "auto"
    compiled: bool | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    threads: PositiveInt | None = None

    augment: Augmentation = Augmentation()
    staer: StaerSettings = StaerSettings()
    der: DerSettings = DerSettings()
    influence: InfluenceSettings = InfluenceSettings()
    aligner: AlignerSettings = AlignerSettings()

    @classmethod
    def load(cls, source: "Recipe | str | os.PathLike[str] | None" = None, **settings: Any) -> Self:
        """A recipe from a TOML file or another recipe, with `settings` overriding it."""
        stated: dict[str, Any] = {}
        if isinstance(source, Recipe):
            stated = source.model_dump(exclude_unset=True)
        elif source is not None:
            if not (stated := read_toml(Path(source))):
                log.warning(f"{source}: holds no settings, so the defaults are used.")
            _FORMAT.check(Path(source), {"format": stated.pop("format", _FORMAT.number)})
        overrides = flatten({key: value for key, value in settings.items() if value is not None})
        try:
            return cls.model_validate(nest(flatten(stated) | overrides))
        except ValidationError as error:
            file = None if isinstance(source, Recipe) else source
            problems = (_explain(problem, file, overrides) for problem in error.errors())
            raise RecipeError(" ".join(problems)) from None

    def stated(self) -> dict[str, Any]:
        """What was asked for and not left to a default, by dotted key."""
        return flatten(self.model_dump(mode="json", exclude_unset=True, exclude_none=True))

    def flat(self) -> dict[str, Any]:
        return flatten(self.model_dump(mode="json"))

    def to_toml(self) -> str:
        return tomli_w.dumps(
            {"format": _FORMAT.number, **self.model_dump(mode="json", exclude_none=True)}
        )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise RecipeError(f"{path}: can't be read as TOML in UTF-8 ({error}).") from error


def flatten(settings: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in value.items()}
        else:
            flat[key] = value
    return flat


def nest(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        table, _, inner = key.partition(".")
        if inner and table not in flat:
            nested.setdefault(table, {})[inner] = value
        else:
            nested[key] = value
    return nested


def _explain(problem: Any, file: object, overrides: dict[str, Any]) -> str:
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    place = f"{file}: " if file and key not in overrides else ""
    if problem["type"] != "extra_forbidden":
        cause = problem["msg"].removeprefix("Value error, ")
        if not key:
            return f"{place}{cause}."
        return f"{place}`{key}` can't be {problem['input']!r}: {cause[0].lower()}{cause[1:]}."
    known = Recipe().flat()
    near = [name for name in known if name.split(".")[-1] == problem["loc"][-1]]
    near = near or difflib.get_close_matches(key, known, 1)
    remedy = f"Did you mean `{near[0]}`?" if near else "docs/recipes.md lists them."
    return f"{place}`{key}` is not a setting. {remedy}"
