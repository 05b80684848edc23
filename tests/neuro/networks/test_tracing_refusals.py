"""What can't be traced or loaded gets one message, with the user's name for it and a remedy."""

import os
import re
import subprocess
import sys

import norse.torch as snn
import pytest
import torch
from norse.torch.functional.reset import reset_subtract
from torch import nn
from torch.nn import functional as F

from own_modules import Net
from staer_hardware.backends.speck.sinabs import SINABS_ENVIRONMENT
from staer_neuro.networks.tracing import module_from, trace
from staer_neuro.recipe import RecipeError

SHAPE = (2, 6, 6)
T = torch.tensor


def refusal(module):
    with pytest.raises(RecipeError) as caught:
        trace(module, SHAPE, 4)
    assert "\n" not in str(caught.value)
    return str(caught.value)


class Rectified(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).relu()


def box(**constants):
    return snn.LIFBoxCell(snn.LIFBoxParameters(**constants))


def snntorch_cell():
    import snntorch

    return snntorch.Leaky(0.9, init_hidden=True)


def broken():
    conv = nn.Conv2d(2, 2, 1)
    conv.weight.data[0] = torch.nan
    return conv


@pytest.mark.parametrize(
    ("layer", "says"),
    [
        (lambda: nn.ReLU(inplace=True), r"\(ReLU\) calls `relu`.*LIFCell"),
        (lambda: nn.GroupNorm(1, 2), "group_norm.*Use BatchNorm2d"),
        (lambda: nn.LogSoftmax(1), "our head decodes"),
        (lambda: nn.Upsample(scale_factor=2), "Use Conv2d"),
        (lambda: Rectified(2, 2, 1), r"\(Rectified\) calls `relu`"),
        (lambda: nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"), "with zeros"),
        (lambda: nn.ZeroPad2d((0, 1, 0, 1)), "opposite sides alike"),
        (lambda: nn.MaxPool2d(4, ceil_mode=True), "Leave `ceil_mode` out"),
        (lambda: nn.MaxPool2d(2, dilation=2), "Leave `dilation` out"),
        (lambda: nn.AvgPool2d(3, 1, 1, count_include_pad=False), "count_include_pad=True"),
        (lambda: nn.AdaptiveAvgPool2d(4), "uneven"),
        (lambda: nn.BatchNorm2d(2, track_running_stats=False), "track_running_stats=True"),
        (lambda: nn.Linear(6, 4), r"nn.Flatten\(\) before"),
        (lambda: nn.Flatten(0), "mixes the samples"),
        (lambda: nn.Dropout(1.0), "can't drop"),
        (lambda: nn.Conv2d(3, 2, 1), r"fails when the network is given \[batch, 2, 6, 6\]"),
        (broken, "holds NaN"),
        (snn.LIFAdExCell, r"\(LIFAdExCell\).*Use LIFCell"),
        (snn.LSNNCell, r"\(LSNNCell\).*Use LIFCell"),
        (snn.LIFRefracCell, r"\(LIFRefracCell\).*Use LIFCell"),
        (lambda: snn.ConstantCurrentLIFEncoder(4), "Encoder.*Leave it out"),
        (lambda: snn.PoissonEncoder(4), "Encoder.*Leave it out"),
        (snntorch_cell, r"\(Leaky\).*LIFBoxCell.*NIR"),
        (lambda: box(tau_mem_inv=T(2000.0)), "shorter than its step"),
        (lambda: box(v_th=T(-1.0)), "fires at rest"),
        (lambda: box(reset_method=lambda z, v, *_: v), "reset of its own"),
        (lambda: box(reset_method=reset_subtract, v_leak=T(0.5)), "`v_leak` at 0"),
    ],
)
def test_a_layer_that_we_lack_is_refused_by_its_path(layer, says):
    inner = snn.SequentialState(nn.Conv2d(2, 2, 1), layer())
    message = refusal(snn.SequentialState(nn.Identity(), inner, snn.LIFCell()))
    assert "Layer `1.1`" in message and re.search(says, message), message


def changed_behind_a_view(self, x):
    view = (x := self.conv(x))[:]
    x += 1
    return view


def with_feedback(self, x):
    self.last = self.fire("lif", self.conv(x) + getattr(self, "last", 0))
    return self.last


def over_time(self, x):
    return torch.stack([self.fire("lif", self.conv(x)) for _ in range(5)])


def with_a_clock(self, x):
    self.time = getattr(self, "time", 0) + 1
    return self.conv(x) * (1 + self.time)


@pytest.mark.parametrize(
    ("step", "says"),
    [
        (lambda m, x: torch.cat([m.conv(x), x], 2), r"refusals.py:\d+: .* another axis than"),
        (lambda m, x: torch.cat([m.conv(x), torch.ones_like(x)], 1), "concatenates a constant"),
        (lambda m, x: m.conv(x) * x, "multiplies two branches"),
        (lambda m, x: x / x.max(), "our head|divides"),
        (lambda m, x: m.conv(x) + x.mean((2, 3), keepdim=True), "the same shape"),
        (lambda m, x: m.conv(x) * m.conv.bias[0] * m.gain, "by a parameter"),
        (lambda m, x: m.conv(x).mean(1), "over positions alone"),
        (lambda m, x: m.conv(x).permute(0, 2, 3, 1), "calls `permute`"),
        (lambda m, x: m.conv(x.view(-1, 2, 4, 9)), r"`conv` \(Conv2d\) reads .* rearranged"),
        (lambda m, x: m.conv(x) if x.sum() > 0 else x, r"refusals.py:\d+: .*as an `if`"),
        (lambda m, x: m.conv(m.conv(x)), "weights that `conv` has used"),
        (lambda m, x: m.twin(m.conv(x)), r"`twin` \(Conv2d\) uses the weights that `conv`"),
        (lambda m, x: F.conv2d(m.conv(x), m.conv.weight.transpose(0, 1)), "untie"),
        (lambda m, x: m.lif(m.conv(x))[0], r"`lif` \(LIFCell\) is not given the state"),
        (lambda m, x: (m.fire("lif", x), m.states["lif"].v)[1], "has its state read"),
        (lambda m, x: m.lstm(x.flatten(1))[0], r"`lstm` \(LSTM\).*LIFRecurrentCell"),
        (lambda m, x: {"out": m.conv(x)}, "returns no tensor"),
        (lambda m, x: x, "returns no tensor"),
        (lambda m, x: F.relu(m.fire("lif", x) - 0.5), "calls `relu`"),
        (lambda m, x: F.relu(m.conv(m.fire("lif", x))), "calls `relu`"),
        (lambda m, x: (2 * m.fire("lif", x)).clamp(0, 1), "calls `clamp`"),
        (changed_behind_a_view, "gives other values at `conv`"),
        (with_a_clock, "gives other values"),
        (with_feedback, "different steps. Use LIFRecurrentCell"),
        (over_time, r"loop over time. Write one step: `def forward\(self, x, state=None\)`"),
    ],
)
def test_a_forward_that_no_graph_holds_is_refused(step, says):
    conv, twin = nn.Conv2d(2, 2, 1), nn.Conv2d(2, 2, 1)
    twin.weight = nn.Parameter(conv.weight.data)
    others = {"lif": snn.LIFCell(), "lstm": nn.LSTM(72, 2), "gain": nn.Parameter(T(2.0))}
    assert re.search(says, message := refusal(Net(step, conv=conv, twin=twin, **others))), message


SINABS = """
from sinabs.from_torch import from_model
from sinabs.layers import IAFSqueeze, LIF, SumPool2d
from torch import nn

def squeezed(shape):
    return nn.Sequential(nn.Conv2d(2, 2, 3), SumPool2d(2), IAFSqueeze(batch_size=4))

def by_batch_and_time(shape):
    return nn.Sequential(nn.Flatten(2), nn.Linear(72, 4), LIF(10.0))

def converted(shape):
    return from_model(nn.Sequential(nn.Conv2d(2, 2, 3), nn.ReLU()), batch_size=4)
"""
TRY_EACH = """
import sys
from staer_neuro.networks.tracing import module_from, trace
from staer_neuro.recipe import RecipeError

for name in sys.argv[1:]:
    try:
        trace(module_from(f"net.py:{name}", (2, 6, 6), 0), (2, 6, 6), 4)
    except RecipeError as error:
        print(error)
"""


def test_a_sinabs_module_is_pointed_to_nir_however_it_fails(tmp_path):
    (tmp_path / "net.py").write_text(SINABS)
    command = [sys.executable, "-c", TRY_EACH, "squeezed", "by_batch_and_time", "converted"]
    environment = os.environ | {"PYTHONPATH": str(SINABS_ENVIRONMENT.install())}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    said = re.findall(r"^(.*) is Sinabs's.*--network MODEL.nir", done.stdout, re.M)
    assert said == ["Layer `2` (IAFSqueeze)", "Layer `2` (LIF)", "The network (Network)"], done


FILE = """
from dataclasses import dataclass
from torch import nn
from beside import WIDTH

@dataclass
class Sizes:
    width: "int" = WIDTH

print("loaded")

def network(shape):
    return nn.Conv2d(shape[0], Sizes().width, 3)

if __name__ == "__main__":
    raise SystemExit("trained")
"""


def test_a_file_is_run_once_with_its_folder_and_a_seed(tmp_path, capsys):
    (tmp_path / "net.py").write_text(FILE)
    (tmp_path / "beside.py").write_text("WIDTH = 5")
    rng, path = torch.get_rng_state(), sys.path[:]
    first, again, other = (module_from(f"{tmp_path}/net.py:network", SHAPE, s) for s in (1, 1, 2))
    assert first.weight.shape == (5, 2, 3, 3)
    assert torch.equal(first.weight, again.weight) and not torch.equal(first.weight, other.weight)
    assert capsys.readouterr() == ("", "loaded\n" * 3)  # standard output is for JSON
    assert torch.equal(rng, torch.get_rng_state())
    assert sys.path == path and "beside" not in sys.modules
    assert sorted(each.name for each in tmp_path.iterdir()) == ["beside.py", "net.py"]


@pytest.mark.parametrize(
    ("source", "says"),
    [
        (None, "net.py: No such file"),
        ("def other(shape): ...", "net.py: has no function `network`. Name one of: other"),
        ("x = 1\ndef network(:", "net.py:2: SyntaxError"),
        ("\n\nimport not_installed", "net.py:3: ModuleNotFoundError"),
        ("import sys\nsys.exit(3)", "net.py:2: SystemExit: 3"),
        ("import torch\ndef network(shape):\n  torch.nn.Conv2d(*shape[:1])", "net.py:3: TypeError"),
        ("\ndef network(): ...", r"net.py:2: TypeError.*must take the input's shape"),
        ("def network(shape): return [1]", "net.py:1: returned list, not an nn.Module"),
        (
            "import torch\nclass network(torch.nn.Module):\n"
            "  def __init__(self, shape): super().__init__()\n"
            "  def forward(self, x): return x.view(-1, 784)",
            r"net.py:4: .*fails when the network is given \[batch, 2, 6, 6\]",
        ),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(source, says, tmp_path):
    if source:
        (tmp_path / "net.py").write_text(source)
    with pytest.raises(RecipeError, match=says):
        trace(module_from(f"{tmp_path}/net.py:network", SHAPE, 0), SHAPE, 4)
