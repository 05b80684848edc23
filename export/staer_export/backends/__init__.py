"""One folder for each export format, with the nodes that it refuses, its passes and its writer."""

from ..graph import Graph
from ..quantize import QuantizationOptions
from ..quantize.options import NumberFormat
from .lava.support import LOIHI_FORMAT

# The narrowest comes first. A bundle keeps no samples to calibrate on, so its one integer network
# has to suit every target that it may be exported to later.
NUMBER_FORMATS = (LOIHI_FORMAT, NumberFormat())


def number_formats(graph: Graph, options: QuantizationOptions) -> list[NumberFormat]:
    """The formats that the quantizer should try for a lowered graph, in order."""
    known = *options.formats, *NUMBER_FORMATS
    if options.by:
        return [next(each for each in known if each.by == options.by)]
    return [each for each in known if not any(each.refusal(node, graph) for node in graph.nodes)]
