"""What Loihi's cores hold."""

from dataclasses import dataclass

SOURCE = (
    "The chips' figures are from secondary sources that quote Davies et al. 2018 and Intel's "
    "Loihi 2 brief. Cores are an estimate with shared convolution weights; no chip was used."
)


@dataclass(frozen=True)
class Energy:
    """In picojoules, from simulation before the chip was made."""

    synaptic_operation: float
    active_update: float
    idle_update: float


@dataclass(frozen=True)
class Chip:
    cores: int
    neurons_per_core: int
    bytes_per_core: int
    bytes_per_neuron: int  # of the memory that it shares with synapses
    axons_per_core: int | None
    graded_spikes: bool


CHIPS = {
    "loihi1": Chip(128, 1024, 128 << 10, 0, 4096, graded_spikes=False),
    # A neuron's current and potential are 24 bits each, and its bias 16.
    "loihi2": Chip(128, 8192, 192 << 10, 8, None, graded_spikes=True),
}
# None has been published for Loihi 2, so these stand for both.
LOIHI1_ENERGY = Energy(23.6, 81.0, 52.0)
