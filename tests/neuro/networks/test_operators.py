import os
import subprocess
import sys

NARROW_GRADIENTS = """
import torch
from staer_export.graph import Conv
from staer_neuro.networks.operators import module_for

torch.manual_seed(0)
for channels in (2, 4, 7, 12, 16):
    weight = torch.randn(2 * channels, channels, 1, 1).numpy()
    layer = module_for(Conv("shortcut", "input", weight, stride=2), torch.float32)
    x = torch.randn(20, channels, 28, 28).to(memory_format=torch.channels_last)
    exact = torch.nn.functional.conv2d(x.double(), layer.weight.double(), stride=2)
    (expected,) = torch.autograd.grad(exact.square().mean(), layer.weight)
    (found,) = torch.autograd.grad(layer(x).square().mean(), layer.weight)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
"""


def test_narrow_shortcuts_get_true_gradients_on_avx2():
    # A process of its own: oneDNN reads this setting once, and the failure is a corrupted heap.
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    done = subprocess.run([sys.executable, "-c", NARROW_GRADIENTS], env=environment, timeout=120)
    assert done.returncode == 0
