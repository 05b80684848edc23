"""The settings of a recipe that say how data is read, preprocessed and split."""

import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
)

from .errors import MAX_SIDE
from .labels import label_text

Label = Annotated[str, BeforeValidator(label_text)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Milliseconds = Annotated[float, Field(ge=0.001, le=1e9)]


def _size(value: object) -> object:
    return re.split(r"\s*[x×,]\s*", value.strip().lower()) if isinstance(value, str) else value


Size = Annotated[tuple[Side, Side], BeforeValidator(_size)]  # width and height, or "640x480"


EVENT_ORDER_RULE = (
    "name t, x, y and p once each, with _ for a column to pass over. In place of t, name two or "
    "more of s, ms, us and ns, whose sum is the time"
)


def _event_order(text: str) -> str | None:
    """Normalise the columns of events to a form such as "xypt", or "p,s,ms,us,x,y"."""
    spelt = text.lower().replace("sec", "s").replace("type", "p")
    columns = re.findall(r"[mun]s|[^\s,;]", spelt)
    named = [column for column in columns if column != "_"]
    times = set(named) - set("xyp")
    is_split = len(times) > 1 and times <= {"s", "ms", "us", "ns"}
    if not (is_split or times == {"t"}) or sorted(named) != sorted([*times, *"xyp"]):
        return None
    return ("," if is_split else "").join(columns)


def is_event_order(columns: str) -> bool:
    """Whether `columns` is the order of a table of events, and not the names of channels."""
    return _event_order(columns) is not None


def _columns(text: str) -> str:
    if order := _event_order(text):
        return order
    if re.fullmatch(r"(sec|type|[mun]s|[txyps_\s,;])*", text, re.I) and "p" in text.lower():
        raise ValueError(EVENT_ORDER_RULE)
    if not text.strip(" ,"):
        raise ValueError("name at least one column")
    return text


def _joined(value: object) -> object:
    is_names = isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
    return ",".join(value) if is_names else value  # type: ignore[arg-type]


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error})") from error
    return text


Role = Literal[
    "",  # `learn` may change the setting, but a resumed run must be given the same value
    "fixed",  # the checkpoint and the replay memory depend on it, so `learn` can't change it
    "chosen once",  # like "fixed", but a resumed run that omits it keeps the earlier value
    "free",  # it does not affect what is learnt, so a resumed run may change it
    "split",  # it decides the test split, so a bundle records it to find the same samples again
    "tasks",  # it groups samples into tasks, and changes no sample
]


class About(NamedTuple):
    """A setting's metadata, for the command line, the manual and the checks on resuming."""

    meaning: str
    role: Role
    chosen: str  # the default in words, if it is chosen at run time
    flag_on: tuple[str, ...]  # the commands that have a flag for it
    metavar: str | None


def setting(
    default: Any,
    meaning: str,
    role: Role = "",
    *,
    chosen: str = "",
    flag_on: str = "",
    metavar: str | None = None,
    **limits: Any,
) -> Any:
    """Declare a setting, with its default and metadata. `limits` go to pydantic's `Field`."""
    about: Any = About(meaning, role, chosen, tuple(flag_on.split()), metavar)
    return Field(default, json_schema_extra={"about": about}, **limits)


class Settings(BaseModel):
    """The base of all settings. They are immutable, and an unknown key is an error."""

    # Most of these classes are only ever bases, so their validators are built on first use.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class PreprocessingSettings(Settings):
    """How a file becomes a sample."""

    image_size: Size | None = setting(
        None,
        "The size that images are resized to, as `[width, height]`",
        "fixed",
        chosen="the commonest, at most 64 per side",
    )
    channels: Literal[1, 3] | None = setting(
        None, "The images' colour channels", "fixed", chosen="the images' own"
    )
    sensor_size: Size | None = setting(
        None,
        "The sensor's width and height",
        "fixed",
        chosen="from the files, or their largest coordinates",
        flag_on="train inspect",
        metavar="WxH",
    )
    crop: tuple[NonNegativeInt, NonNegativeInt, Side, Side] | None = setting(
        None, "The part of the sensor to keep, as `[x, y, width, height]`", "fixed"
    )
    downscale: PositiveInt | None = setting(
        None,
        "Sum blocks of this many pixels per side, or groups of this many spiking channels",
        "fixed",
        chosen="enough for at most 64 per side, or 140 channels",
    )
    window: Milliseconds | None = setting(
        None,
        "Cut recordings into samples of this many milliseconds",
        "fixed",
        flag_on="train inspect",
        metavar="MS",
    )
    stride: Milliseconds | None = setting(
        None,
        "Milliseconds from one window's start to the next",
        chosen="the window",
        flag_on="train inspect",
        metavar="MS",
    )
    hot_pixels: float | None = setting(
        None,
        "Ignore pixels with this many times the events of the 99th-percentile active pixel",
        "fixed",
        gt=1,
    )


class ReadingSettings(Settings):
    """How to read a recording whose file does not describe itself fully."""

    columns: Annotated[str, BeforeValidator(_joined), AfterValidator(_columns)] | None = setting(
        None,
        'The channels of a sensor, as in "ax,ay,az", or the columns of events, as in "x,y,p,t"',
        flag_on="train inspect predict detect teach",
    )
    time_unit: Literal["s", "ms", "us", "ns"] | None = setting(
        None, "The unit of the times in a table", flag_on="train inspect predict detect teach"
    )
    one_based: bool | None = setting(None, "Whether x and y count from 1")
    decimal_mark: Literal[".", ","] | None = setting(None, "The decimal mark in text files")
    array: str | None = setting(None, "Which events to read from a file with several sets")
    address_layout: Literal["dvs128", "davis", "dvs640"] | None = setting(
        None, "The address layout of AEDAT 2.0 files"
    )
    encoding: Literal["nmnist", "evt2", "evt21", "evt3"] | None = setting(
        None, "The encoding of `.bin` and `.raw` files", chosen="detected"
    )
    kind: Literal["events", "sound", "sensor"] | None = setting(
        None, "What tables and arrays hold", chosen="detected", flag_on="train inspect"
    )
    rate: float | None = setting(
        None,
        "Samples a second of signals without times; a sensor with times is resampled to it",
        chosen="from the times",
        flag_on="train learn inspect predict detect eval teach",
        metavar="HZ",
        ge=1e-6,
        le=1e7,
    )
    time_axis: Literal[0, 1] | None = setting(
        None, "The axis of time in an array that holds one clip", chosen="a much longer axis"
    )

    @property
    def reading(self) -> "ReadingSettings":
        return ReadingSettings(**self.model_dump(include=set(ReadingSettings.model_fields)))


class DataSettings(PreprocessingSettings, ReadingSettings):
    limit: PositiveInt | None = setting(
        None,
        "Use only the first N training samples of each class",
        flag_on="train learn teach",
    )
    test_limit: PositiveInt | None = setting(
        None, "Use at most N test samples of each class", flag_on="train learn"
    )
    holdout: float = setting(
        0.2, "The share held out of a class that has no test samples", "split", gt=0, lt=1
    )
    holdout_by: Annotated[str, AfterValidator(_pattern)] | None = setting(
        None,
        "A regular expression that finds the person in a file's name, to hold out whole people",
        "split",
        flag_on="train learn inspect",
        metavar="REGEX",
    )
    min_train: PositiveInt | None = setting(
        None,
        "Hold nothing out of a class if fewer training samples would remain",
        chosen="none; 20 in `learn`",
    )
    validation: float = setting(
        0.0, "Score on this share of the training data instead of the test split", ge=0, lt=1
    )
    score_on: Literal["test", "validation"] | None = setting(
        None, "The data set's own split to score on", chosen="test", flag_on="train learn"
    )
    split_seed: int = setting(
        0, "The seed for held-out samples, which `seed` does not affect", "split", ge=0
    )
    classes_per_task: PositiveInt | None = setting(
        None,
        "Classes per task, taken in natural order (2 before 10)",
        "tasks",
        chosen="2, or more to stay within ten tasks",
        flag_on="train learn",
    )
    tasks: list[Annotated[list[Label], Field(min_length=1)]] | None = setting(
        None, "Each task's labels, in place of `classes_per_task`", "tasks", min_length=1
    )
    domains: Literal["rotated", "permuted", "folders"] | None = setting(
        None, "The kind of Domain-IL", "split"
    )
    domain_count: int = setting(5, "The number of rotations or permutations", "split", ge=1, le=100)
