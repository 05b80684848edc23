"""How a network's settings ask for it to be rounded."""

from staer_export.passes.rounding import RoundingOptions

from ..recipe import NetworkSettings


def rounding_options(settings: NetworkSettings) -> RoundingOptions:
    return RoundingOptions(settings.weight_bits or 8, settings.round_by)
