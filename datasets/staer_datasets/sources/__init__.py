"""The sources of data sets. Each one takes a `Request` and returns a `Dataset`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from ..dataset import Dataset
from ..errors import DataError
from ..images.pixels import choose_image_preprocessing
from ..network_input import NetworkInput, Shape, fits
from ..preprocessing import EventInput, ImageInput, Preprocessing, SignalInput
from ..settings import DataSettings
from ..splits import TEST, VALIDATION

EVENT_STEPS = 4
Kind = TypeVar("Kind", ImageInput, EventInput, SignalInput)
_HOLDS = {ImageInput: "images", EventInput: "event recordings", SignalInput: "signals"}


@dataclass(frozen=True)
class Request:
    """The samples that the caller wants from a source.

    A trained model gives its `preprocessing`. Without one, the source chooses the preprocessing
    from the data and the settings.
    """

    name: str
    settings: DataSettings
    steps: int | None  # None is `usual_event_steps` for events, and for signals what the clips need
    preprocessing: Preprocessing | None
    network: NetworkInput | None = None  # an existing network that the samples must fit
    usual_event_steps: int = EVENT_STEPS

    @property
    def event_steps(self) -> int:
        return self.steps or self.usual_event_steps

    @property
    def scored_splits(self) -> tuple[str, str]:
        """The source's own splits that may be scored on, best first."""
        return (VALIDATION, TEST) if self.settings.score_on == VALIDATION else (TEST, VALIDATION)

    @property
    def asks_for_signals(self) -> bool:
        """Whether the model or the settings say that tables and plain arrays are signals."""
        if self.preprocessing:
            return isinstance(self.preprocessing, SignalInput)
        if kind := self.settings.kind:
            return kind != "events"
        return bool(self.settings.rate) or self.settings.time_axis is not None

    @property
    def has_fixed_step(self) -> bool:
        return self.preprocessing.kind == "steps" if self.preprocessing else bool(self.network)

    def is_sequence(self, sample: tuple[int, ...]) -> bool:
        """Whether a sample of this shape is a sequence, such as `[T, features]`, not an image."""
        if not self.has_fixed_step or len(sample) not in (2, 3):
            return False
        is_picture = not self.preprocessing and len(sample) == 3 and min(sample[1:]) > 1
        return fits(sample[1:], self._step_shape) and not (is_picture and sample[0] in (1, 3))

    def as_frames(self, samples: np.ndarray) -> np.ndarray:
        """Reshape sequences to `[N, T, C, H, W]`. Other samples are returned unchanged."""
        if not self.is_sequence(samples.shape[1:]):
            return samples
        return samples.reshape(*samples.shape[:2], *self._step_shape)

    @property
    def _step_shape(self) -> Shape:
        if self.preprocessing:
            return self.preprocessing.sample_shape[1:]
        assert self.network
        return self.network.shape

    def for_images(self, width: int, height: int, channels: int) -> ImageInput:
        if self.network:
            return self.network.for_images(self.name, (width, height), channels, self.settings)
        return choose_image_preprocessing(width, height, channels, self.settings)

    def with_defaults(self, known: dict[str, Any]) -> Self:
        """Use the values in `known` for the settings that the user left unset."""
        unset = {key: value for key, value in known.items() if getattr(self.settings, key) is None}
        return replace(self, settings=self.settings.model_copy(update=unset))

    def fixed_preprocessing(self, kind: type[Kind]) -> Kind | None:
        """The trained model's preprocessing, if any. Data of another kind is refused."""
        if self.preprocessing is None or isinstance(self.preprocessing, kind):
            return self.preprocessing
        if self.has_fixed_step and kind is not SignalInput:
            raise DataError(
                f"{self.name}: holds images, or sequences of another size, but the model takes "
                f"{self._step_shape} at each step. Give recordings or [N, T, ...] of that size, or "
                "import the model again with this as `--data`."
            )
        raise DataError(
            f"{self.name}: holds {_HOLDS[kind]}, but the model was trained on "
            f"{_HOLDS[type(self.preprocessing)]}. Give it data of that kind."
        )


Loader = Callable[[Path, Request], Dataset]
