"""Which networks get a detector, and the defaults that train them for a stream."""

from typing import Any

import numpy as np

from staer_datasets import Split
from staer_datasets.preprocessing import EventInput, Preprocessing, SignalInput

from .recipe import Recipe
from .settings import RecipeError

_SAMPLES_EXAMINED = 100
_NEGATIVES = 0.25
_LOWEST_SNR = -5.0  # dB
_NOISE_SHARE = 0.25  # of the events' own mean count


def detects(recipe: Recipe, how: Preprocessing) -> bool:
    if recipe.detect is False or recipe.ann:
        return False
    if isinstance(how, EventInput) and how.channels == 2:
        # A network with a fixed step is often given frames that never were a camera's events.
        is_meant = recipe.detect or how.kind == "events"
        return bool(is_meant and (how.window or recipe.event_ms))
    return isinstance(how, SignalInput)


def usual(recipe: Recipe, how: Preprocessing, train: Split) -> dict[str, Any]:
    """The settings that apply to a network with a detector, unless the recipe states them."""
    chosen: dict[str, Any] = {}
    few = train.spread(_SAMPLES_EXAMINED)
    lacks_time = isinstance(how, EventInput) and not how.window
    if recipe.event_ms and not lacks_time:
        raise RecipeError("`event_ms` is for events without a `window`. Leave it out.")
    if lacks_time and few.clips and not recipe.event_ms and recipe.detect is not False:
        lengths = [clip.length_us for clip in few.event_clips()]
        chosen["event_ms"] = max(1, round(float(np.median(lengths)))) / 1000
    if not detects(recipe.model_copy(update=chosen), how):
        if recipe.detect:
            raise RecipeError(
                "`detect` needs a spiking network for sound, sensors or an event camera. For "
                "frames of events, give a sample's length as `event_ms`."
            )
        return {}
    chosen["augment.negatives"] = _NEGATIVES
    if isinstance(how, EventInput):
        chosen["augment.noise"] = float(f"{_NOISE_SHARE * few.read().mean():.2g}")
    elif isinstance(how, SignalInput) and how.source == "sound":
        chosen["augment.snr"] = _LOWEST_SNR
    return chosen
