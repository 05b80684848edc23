"""One folder for each target. Its `__init__.py` has the record, beside its runtime and its fit."""

from .c import C
from .integer import INTEGER
from .lava import LAVA, NETX
from .nir import NIR
from .onnx import ONNX
from .speck import SINABS, SPECK

BUILT_IN = {target.name: target for target in (ONNX, INTEGER, NIR, LAVA, NETX, C, SPECK, SINABS)}
# A bundle gets these whether they are asked for or not, if they take its network.
IN_EVERY_BUNDLE = (ONNX, INTEGER)
