"""The built-in targets. Each folder's `__init__.py` defines the `Target` records."""

from .c import C
from .integer import INTEGER
from .lava import LAVA, NETX
from .nir import NIR
from .onnx import ONNX
from .speck import SINABS, SPECK

BUILT_IN = {target.name: target for target in (ONNX, INTEGER, NIR, LAVA, NETX, C, SPECK, SINABS)}
# These targets are exported without being asked for, if they support the network.
IN_EVERY_BUNDLE = (ONNX, INTEGER)
