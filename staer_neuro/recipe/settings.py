"""The declaration of every setting. None and "auto" leave a setting to `defaults.py`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    NonNegativeFloat,
    NonNegativeInt,
    NonPositiveFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_serializer,
)

from staer_datasets.errors import MAX_STEPS
from staer_datasets.playback import Playback, parse_playbacks
from staer_datasets.settings import Milliseconds, Settings, setting

from . import network_names
from .network_names import BUILT_IN_NETWORKS, FRESH_INITS, is_module, short_name


class RecipeError(ValueError):
    """Settings that can't be used. The message names the key, the cause and the remedy."""


class Augmentation(Settings):
    shift: NonNegativeInt | None = setting(
        None,
        "The largest random shift, in pixels or in a signal's steps",
        chosen="1/14 of the side; 1/10 of a sound, 1/32 for sensors, 1/20 for spikes",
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
    colour: float | None = setting(
        None,
        "The largest change of an image's brightness, contrast and saturation, as a share",
        chosen="none",
        ge=0,
        lt=1,
    )
    drop: float | None = setting(
        None, "The largest share of a sample's events to drop", chosen="0.3 for events", ge=0, lt=1
    )
    signal: Literal["sound", "sensor", "spikes"] | None = setting(
        None, "The kind of signal, which decides how `gain` and `noise` act", chosen="the data's"
    )
    stretch: float | None = setting(
        None,
        "The largest change of a signal's speed, as its logarithm",
        chosen="0.3 for sound, else 0.2",
        ge=0,
        le=2,
    )
    gain: float | None = setting(
        None,
        "The largest change of a signal's gain, in dB",
        chosen="6 for sound, 8 for sensors, 2 for spikes",
        ge=0,
        le=60,
    )
    noise: float | None = setting(
        None,
        "The strongest noise added to a signal, in the features' units, or to events, in counts a "
        "cell and bin",
        chosen="45 dB below a sound's peak; 4 for sensors, 0.02 for spikes; with a detector, a "
        "quarter of the events' own mean",
        ge=0,
        le=255,
    )
    snr: float | None = setting(
        None,
        "The lowest signal-to-noise ratio at which steady background is mixed into a sound, in dB",
        chosen="−5 with a detector",
        ge=-20,
        le=60,
    )
    negatives: float | None = setting(
        None,
        "Samples of no class that join each batch, as a share of it",
        chosen="0.25 with a detector",
        ge=0,
        le=4,
    )
    mask: NonNegativeInt | None = setting(
        None, "The most neighbouring features of a signal that are blanked", chosen="6 for sound"
    )
    replayed: Literal["flip", "none"] | None = setting(
        None, "Limit the augmentation of replayed samples", chosen="same as new samples"
    )


class StaerSettings(Settings):
    beta: NonNegativeFloat = setting(
        0.01, "β, the weight of the alignment loss (0.002 for signals)"
    )
    alpha_contract: NonNegativeFloat = setting(0.5, "α₁, the weight of the trace with T/2 steps")
    alpha_expand: NonNegativeFloat = setting(0.5, "α₂, the weight of the trace with 2T steps")
    gamma: PositiveFloat = setting(1.0, "Soft-DTW's smoothing (10 for signals)")
    beta_previous: NonNegativeFloat | None = setting(
        None, "The weight of our alignment with the previous network's traces", chosen="none"
    )
    distance: Literal["soft-dtw", "stepwise"] | None = setting(
        None, "How two traces are compared", chosen="`soft-dtw`"
    )


class DerSettings(Settings):
    alpha: NonNegativeFloat = setting(
        0.2, "The weight of the loss on stored logits (0.05 for signals)"
    )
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


def split_names(names: Any) -> Any:
    """Split text such as "onnx,integer" into names. `torch` is dropped, as it is always scored."""
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",")]
    if not isinstance(names, list | tuple):
        return names
    return list(dict.fromkeys(name for name in names if name not in ("", "none", "torch")))


TargetNames = Annotated[list[str], BeforeValidator(split_names)]
SelectionName = Literal["reservoir", "balanced", "influence"]
HeadName = Literal["compensated", "balanced", "trained", "lda"]
LibraryName = Literal["snntorch", "norse", "sinabs", "spikingjelly", "rockpool", "spyx", "nir"]
Place = Annotated[str, BeforeValidator(network_names.as_text)]
MAX_QUANTIZATION_LOSS = 3.0  # points of accuracy
_FOR_BUILDING = {
    *("ann", "width", "depth", "neuron", "stem_stride", "stem_padding", "decay", "threshold")
}
_FOR_NEURONS = {"reset", "max_spikes", "floor"}
# The settings that have no effect on each built-in network.
_NOT_IN = {name: {"depth", "neuron"} for name in BUILT_IN_NETWORKS} | {
    "speck": {"depth", "neuron", "decay", "stem_stride", "stem_padding", "train_rounded"},
    "vgg": {"neuron"},
    "transformer": {"neuron", "max_spikes"},  # its attention masks take single spikes
    "temporal": {"decay", "stem_stride", "stem_padding", "train_rounded", *_FOR_NEURONS},
}


class NetworkSettings(Settings):
    """The settings of the network. Checkpoints and bundles record them, and `train` fixes them."""

    network: Place = setting(
        "resnet19",
        "The network: `resnet19`, `resnet18`, `convnet`, `vgg`, `speck`, `transformer`, `temporal` "
        "(the default for signals), your own as `MODEL.nir` or `FILE.py:FUNCTION`, or a trained "
        "ANN as `MODEL.onnx` or `timm:NAME`",
        flag_on="train",
    )
    ann: bool = setting(
        False, "Build the network with ReLU units and no time steps", flag_on="train"
    )
    width: int = setting(
        16,
        "Channels in the first stage, or neurons in each layer of `temporal` (default 128)",
        flag_on="train",
        ge=1,
        le=512,
    )
    depth: int | None = setting(
        None,
        "Blocks in the transformer, convolutions in a stage of `vgg`, or layers in `temporal`",
        chosen="2; 3 for `temporal`",
        flag_on="train",
        ge=1,
        le=32,
    )
    neuron: Literal["adaptive", "lif"] | None = setting(
        None,
        "The neurons of `temporal`",
        chosen="`adaptive`",
        flag_on="train",
    )
    steps: int | None = setting(
        None,
        "Time steps per sample, T",
        chosen="2 for images, 4 for events, 8 for your own module, 1 for a converted ANN; from the "
        "length of signals",
        flag_on="train",
        ge=1,
        le=MAX_STEPS,
    )
    stem_stride: int = setting(1, "The first layer's stride; raise it for large input", ge=1, le=8)
    stem_padding: bool | None = setting(
        None, "Pad the input with zeros", chosen="true, unless the background is bright"
    )
    reset: Literal["hard", "soft", "subtract"] = setting(
        "hard",
        "The reset after a spike (`speck` and converted counts default to `subtract`)",
        flag_on="train",
    )
    max_spikes: int | None = setting(
        None,
        "The most spikes that a neuron sends per step",
        chosen="1; 255 in `speck`, 63 for a converted ANN",
        ge=1,
        le=255,
    )
    floor: NonPositiveFloat | None = setting(
        None, "The lowest potential, in thresholds", chosen="none; −1 in `speck`"
    )
    dt: PositiveFloat | None = setting(
        None, "The time step of a NIR file, in seconds", chosen="from the file"
    )
    library: LibraryName | None = setting(
        None, "The library that wrote a NIR file", chosen="from the file"
    )
    decay: float = setting(
        0.5, "The share of a neuron's potential that remains after a step", gt=0, lt=1
    )
    threshold: PositiveFloat = setting(1.0, "The potential above which a neuron spikes")
    surrogate: Literal["arctan", "sigmoid", "triangle", "straight-through"] = setting(
        "arctan", "The surrogate gradient of a spike"
    )
    surrogate_slope: PositiveFloat | None = setting(
        None,
        "The surrogate gradient's steepness",
        chosen="2 for `arctan`, 4 for `sigmoid`, 1 for `triangle`",
    )
    init: Place = setting(
        "identity",
        "The initial weights: a run, a bundle, `identity` (residual blocks start by passing "
        "their input on) or `plain` (torch's default)",
        flag_on="train",
    )
    mean: list[float] | None = setting(
        None,
        "Each input channel's mean, in pixel values 0–255 or counts",
        chosen="from the first task",
    )
    std: list[PositiveFloat] | None = setting(
        None, "Each input channel's standard deviation", chosen="from the first task"
    )
    freeze: NonNegativeInt | None = setting(
        None,
        "How many of the first layers keep their weights",
        chosen="none; all in a converted ANN",
    )
    weight_bits: int | None = setting(None, "Bits per quantized weight", chosen="8", ge=2, le=8)
    round_by: Literal["layer", "channel"] | None = setting(
        None, "What shares a quantization scale", chosen="`layer` if Lava supports the network"
    )
    train_rounded: bool | None = setting(None, "Use quantization-aware training", chosen="false")

    @property
    def is_own(self) -> bool:
        """Whether the network comes from the user, so that settings alone can't build it."""
        return self.network not in BUILT_IN_NETWORKS or self.init not in FRESH_INITS

    @property
    def origin(self) -> tuple[str, str]:
        """The setting that names the network's source, `network` or `init`, and its value."""
        return ("network", self.network) if self.init in FRESH_INITS else ("init", self.init)

    @property
    def unused_keys(self) -> set[str]:
        """The settings that have no effect on this network."""
        if self.network in BUILT_IN_NETWORKS:
            return {"dt", "library", *_NOT_IN[self.network]}
        unused = _FOR_BUILDING | ({"init"} if self.init in FRESH_INITS else set())
        if is_module(self.network) and self.max_spikes is None:  # conversion always sets that
            return unused | {"dt", "library", *_FOR_NEURONS}
        is_ann = network_names.is_onnx(self.network) or network_names.is_timm(self.network)
        return unused | {"dt", "library"} if is_ann or is_module(self.network) else unused

    def named_short(self) -> Self:
        """A copy in which the paths in `network` and `init` are cut down to their last part."""
        names = self.model_fields_set.intersection(network_names.BUILT_IN_NAMES)
        short = {key: short_name(key, getattr(self, key)) for key in names}
        return self.model_copy(update=short)

    @field_validator("network")
    @classmethod
    def _names_a_network(cls, network: str) -> str:
        if network not in BUILT_IN_NETWORKS and not network_names.is_path(network):
            raise ValueError(f"give {network_names.CHOICES['network']}")
        return network

    @model_serializer(mode="wrap")
    def _without_false_claims(self, dump: Any) -> dict[str, Any]:
        """Leave out the defaults that don't describe this network, such as `width` for a file."""
        untrue = {*_FOR_BUILDING, "reset", "init"}
        if self.network in BUILT_IN_NETWORKS:
            untrue = _NOT_IN[self.network]
        untrue = untrue - self.model_fields_set
        return {key: value for key, value in dump(self).items() if key not in untrue}


class LearningSettings(Settings):
    method: str = setting(
        "staer",
        "The continual learning method (`er` for signals, `slda` for a frozen, converted ANN)",
        "fixed",
        flag_on="train",
    )
    seed: int = setting(0, "The random seed", "fixed", flag_on="train", ge=0, lt=2**63)
    buffer: NonNegativeInt = setting(
        200,
        "Samples in the replay memory (for signals, 10 per class if that is more)",
        "fixed",
        flag_on="train",
    )
    selection: SelectionName | None = setting(
        None, "How the memory chooses its samples", chosen="the method's"
    )
    admit: Literal["last-epoch", "every-epoch"] = setting(
        "last-epoch", "When samples are offered to the memory"
    )
    epochs: PositiveInt | None = setting(
        None,
        "Passes over each task",
        chosen="1 to 30, for about 250 training steps; up to 200 for signals",
        flag_on="train learn",
    )
    min_steps: PositiveInt | None = setting(
        None,
        "Add epochs until each task has this many training steps",
        chosen="none; 250 in `learn`",
    )
    batch_size: PositiveInt = setting(
        10, "New samples per training step (32 for signals)", flag_on="train learn"
    )
    replay_batch_size: PositiveInt | None = setting(
        None, "Samples per draw from the memory", chosen="`batch_size`"
    )
    optimiser: Literal["adam", "sgd"] = setting(
        "adam", "The optimiser, which restarts for each task"
    )
    learning_rate: PositiveFloat = setting(
        3e-3, "The learning rate at the start of each task (0.02 for `temporal`)"
    )
    schedule: Literal["cosine", "constant"] = setting(
        "cosine", "The learning rate's schedule, updated once per epoch"
    )
    label_smoothing: float | None = setting(
        None,
        "The share of each label that is spread over all classes",
        chosen="0.1 for signals",
        ge=0,
        lt=1,
    )
    distil: NonNegativeFloat | None = setting(
        None, "The weight of distillation from the previous task's network", chosen="none"
    )
    synops_penalty: NonNegativeFloat | None = setting(
        None, "The loss added per million synaptic operations of a sample", chosen="none"
    )
    average: NonNegativeFloat = setting(
        0.5, "The span of the deployed weights' moving average, in tasks; 0 turns it off"
    )
    head: HeadName | None = setting(
        None,
        "The deployed head",
        chosen="`compensated`; `lda` with few samples",
    )
    head_layer: str | None = setting(
        None,
        "The feature layer that a taught or `lda` head reads",
        chosen="the end of the second-last stage",
    )
    head_grid: int | None = setting(
        None,
        "Cells per side into which the feature layer is pooled",
        chosen="at most 4",
        ge=1,
        le=64,
    )

    # Every recipe has these tables, whatever its method, so stored recipes and the keys of sweep
    # rows hold them all. A new method's table doesn't go here: see `Method.settings`.
    augment: Augmentation = Augmentation()
    staer: StaerSettings = StaerSettings()
    der: DerSettings = DerSettings()
    influence: InfluenceSettings = InfluenceSettings()
    aligner: AlignerSettings = AlignerSettings()


class RunningSettings(Settings):
    deploy: TargetNames | None = setting(
        None,
        "Runtimes to score after each task besides `torch`, or `none`",
        chosen="`onnx` and `integer`, where possible",
        flag_on="train learn",
    )
    to: TargetNames | None = setting(
        None,
        "Formats to write into each task's bundle, without scoring them",
        "free",
        flag_on="train learn",
    )
    play: Annotated[list[Playback], BeforeValidator(parse_playbacks)] | None = setting(
        None,
        "Also score the last task with the test data played at these speeds, `reversed` or "
        "`shuffled`",
        chosen="none",
    )
    max_quantization_loss: NonNegativeFloat = setting(
        MAX_QUANTIZATION_LOSS, "The points of accuracy that quantization may cost", "free"
    )
    detect: bool | None = setting(
        None,
        "Train for a stream, and give each bundle a detector",
        "free",
        chosen="true for signals, and for events whose length in time is known",
    )
    event_ms: Milliseconds | None = setting(
        None,
        "For the detector of a camera without a `window`, a sample's length in milliseconds",
        "free",
        chosen="the median of the first task's recordings",
    )
    false_alarms_per_hour: PositiveFloat | None = setting(
        None,
        "The rate that the detector's threshold is set for; a higher one misses less",
        "free",
        chosen="1",
    )
    lava_samples: PositiveInt = setting(
        20, "Samples scored on slow runtimes such as `lava`, taken from each class in turn"
    )
    keep_test: NonNegativeInt = setting(
        100,
        "Test samples per class that the run keeps for `learn`; also caps the training samples "
        "kept for `teach`",
    )
    tensorboard: bool = setting(
        False, "Log to `RUN/tensorboard`; needs the `tensorboard` extra", "free"
    )
    checkpoint_minutes: NonNegativeFloat = setting(
        3.0, "Minutes between checkpoints within a task", "free"
    )
    # New runs store a number. Runs from before this setting have None, and keep every checkpoint.
    keep_checkpoints: PositiveInt | None = setting(
        None, "How many of the latest checkpoints are kept", "free", chosen="10"
    )
    device: str = setting(
        "auto",
        "Where to train: `auto`, `cpu`, `cuda` or `cuda:N`",
        "free",
        flag_on="train learn",
        pattern=r"^(auto|cpu|cuda(:\d+)?)$",
    )
    kernel: Literal["auto", "plain", "fast"] = setting(
        "auto",
        "The neuron's implementation (`plain` is Norse's cell)",
        "chosen once",
        flag_on="train",
    )
    compiled: bool | None = setting(
        None,
        "Train with the C kernels, or on a GPU with the Triton kernels",
        "chosen once",
        chosen="true for spiking runs that are long or on a GPU",
    )
    precision: Literal["auto", "fp32", "bf16"] = setting(
        "auto", "The number format for training", "chosen once"
    )
    threads: PositiveInt | None = setting(
        None,
        "Threads for torch and the runtimes",
        "free",
        chosen="torch's count; 1 for tiny training steps",
    )
