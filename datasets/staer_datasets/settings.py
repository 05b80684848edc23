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


def _column_order(text: str) -> str:
    """Normalise `columns` to a form such as "xypt", or "p,s,ms,us,x,y" for a split time."""
    spelt = text.lower().replace("sec", "s").replace("type", "p")
    columns = re.findall(r"[mun]s|[^\s,;]", spelt)
    named = [column for column in columns if column != "_"]
    times = set(named) - set("xyp")
    is_split = len(times) > 1 and times <= {"s", "ms", "us", "ns"}
    if not (is_split or times == {"t"}) or sorted(named) != sorted([*times, *"xyp"]):
        raise ValueError(
            "name t, x, y and p once each, with _ for a column to pass over. In place of t, name "
            "two or more of s, ms, us and ns, whose sum is the time"
        )
    return ("," if is_split else "").join(columns)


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
        None, "`[width, height]`", "fixed", chosen="the commonest, at most 64 a side"
    )
    channels: Literal[1, 3] | None = setting(None, "Of images", "fixed", chosen="the images' own")
    sensor_size: Size | None = setting(
        None,
        "Width and height, where recordings don't say",
        "fixed",
        flag_on="train inspect",
        metavar="WxH",
    )
    crop: tuple[NonNegativeInt, NonNegativeInt, Side, Side] | None = setting(
        None, "`[x, y, width, height]`", "fixed"
    )
    downscale: PositiveInt | None = setting(
        None,
        "So many pixels a side are added together, in ready-made frames too",
        "fixed",
        chosen="enough for 64 a side",
    )
    window: Milliseconds | None = setting(
        None,
        "Cut recordings into samples of so many ms",
        "fixed",
        flag_on="train inspect",
        metavar="MS",
    )
    stride: Milliseconds | None = setting(
        None,
        "From one window to the next, in ms",
        chosen="the window",
        flag_on="train inspect",
        metavar="MS",
    )
    hot_pixels: float | None = setting(
        None, "Ignore pixels with this many times the events of the busiest 1%", "fixed", gt=1
    )


class ReadingSettings(Settings):
    """How to read a recording whose file does not describe itself fully."""

    columns: Annotated[str, AfterValidator(_column_order)] | None = setting(
        None, 'The order of a table of events, as "x,y,p,t"', flag_on="train inspect predict teach"
    )
    time_unit: Literal["s", "ms", "us", "ns"] | None = setting(
        None, "Of a table of events", flag_on="train inspect predict teach"
    )
    one_based: bool | None = setting(None, "Whether x and y count from 1")
    decimal_mark: Literal[".", ","] | None = setting(None, "In text; the other groups thousands")
    array: str | None = setting(None, "Which events, where a file holds several sets")
    address_layout: Literal["dvs128", "davis", "dvs640"] | None = setting(None, "Of AEDAT 2.0")
    encoding: Literal["nmnist", "evt2", "evt21", "evt3"] | None = setting(
        None, "Of a `.bin` or `.raw` file", chosen="from its header or its first bytes"
    )

    @property
    def reading(self) -> "ReadingSettings":
        return ReadingSettings(**self.model_dump(include=set(ReadingSettings.model_fields)))


class DataSettings(PreprocessingSettings, ReadingSettings):
    limit: PositiveInt | None = setting(
        None,
        "At most this many training samples a class, the first ones",
        flag_on="train learn teach",
    )
    test_limit: PositiveInt | None = setting(
        None, "At most this many test samples a class", flag_on="train learn"
    )
    holdout: float = setting(
        0.2, "The share held out of each class that has no test samples", "split", gt=0, lt=1
    )
    min_train: PositiveInt | None = setting(
        None,
        "Nothing is held out of a class that would be left with fewer recordings or images",
        chosen="none; 20 in `learn`",
    )
    validation: float = setting(
        0.0, "Score on this share of the training data, and leave the test split alone", ge=0, lt=1
    )
    split_seed: int = setting(
        0, "Apart from `seed`, so that runs of different seeds share test samples", "split", ge=0
    )
    classes_per_task: PositiveInt | None = setting(
        None,
        "How many classes arrive together, in natural order: 2 before 10",
        "tasks",
        chosen="2, or enough for ten tasks",
        flag_on="train learn",
    )
    tasks: list[Annotated[list[Label], Field(min_length=1)]] | None = setting(
        None, "Lists of labels, in place of `classes_per_task`", "tasks", min_length=1
    )
    domains: Literal["rotated", "permuted", "folders"] | None = setting(None, "Domain-IL", "split")
    domain_count: int = setting(5, "Of rotations or permutations", "split", ge=1, le=100)
