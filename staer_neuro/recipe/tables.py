"""The tables that every recipe has, whatever its method.

Each stored recipe and each sweep row's key holds all of them, and a device reads them without
torch. A new method's table doesn't go here: see `Method.settings`.
"""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from staer_datasets.settings import Settings, setting


class Augmentation(Settings):
    shift: NonNegativeInt | None = setting(
        None, "The largest random shift, in pixels", chosen="1/14 of the side"
    )
    rotate: float | None = setting(
        None,
        "The largest random rotation, in degrees",
        chosen="10 for images, 0 for events",
        ge=0,
        le=180,
    )
    zoom: float | None = setting(
        None,
        "The largest random zoom, as a share of the side",
        chosen="0.1 for images, 0 for events",
        ge=0,
        lt=1,
    )
    flip: bool = setting(False, "Randomly mirror samples left to right")
    drop: float | None = setting(
        None, "The largest share of a sample's events to drop", chosen="0.3 for events", ge=0, lt=1
    )
    replayed: Literal["flip", "none"] | None = setting(
        None, "Limit the augmentation of replayed samples", chosen="same as new samples"
    )


class StaerSettings(Settings):
    beta: NonNegativeFloat = setting(0.01, "β, the weight of the alignment loss")
    alpha_contract: NonNegativeFloat = setting(0.5, "α₁, the weight of the trace with T/2 steps")
    alpha_expand: NonNegativeFloat = setting(0.5, "α₂, the weight of the trace with 2T steps")
    gamma: PositiveFloat = setting(1.0, "Soft-DTW's smoothing")


class DerSettings(Settings):
    alpha: NonNegativeFloat = setting(0.2, "The weight of the loss on stored logits")
    beta: NonNegativeFloat = setting(1.0, "The weight of the loss on replayed labels, in `derpp`")


class InfluenceSettings(Settings):
    nu: NonNegativeFloat = setting(
        0.01, "The weight of second-order influence; 0 gives the paper's vanilla form"
    )
    mu: NonNegativeFloat = setting(0.5, "The paper's μ, within the second-order term")
    ridge: PositiveFloat = setting(1e-3, "The proxy model's ridge penalty")
    new_weight: Literal["equal", "share", "authors"] = setting(
        "authors", "How the proxy model weights new samples"
    )
    kernel: Literal["dense", "resnet"] | None = setting(
        None, "The proxy model's neural tangent kernel", chosen="`dense`"
    )


class AlignerSettings(Settings):
    iterations: NonNegativeInt = setting(1500, "The aligner's training steps after each task")
    batch_size: PositiveInt = setting(128, "Feature vectors per training step")
    learning_rate: PositiveFloat = setting(1e-4, "The aligner's learning rate")
    descent_steps: int = setting(
        30, "Steps of energy descent that align a feature vector", ge=0, le=1000
    )
    step_size: PositiveFloat = setting(0.1, "The size of each descent step")
    average_decay: float = setting(
        0.89, "The decay of the moving average of the aligner's weights", ge=0, lt=1
    )
