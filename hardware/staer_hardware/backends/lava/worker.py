"""Runs one job on Lava. This script runs on Python 3.10, and imports none of our packages.

Lines that start with "@" tell the supervisor how far it is.
"""

import json
import multiprocessing
import os
import resource
import runpy
import signal
import sys
import threading
import traceback
import types
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import numpy as np
from lava.magma.compiler.channels import pypychannel
from lava.magma.core import run_configs
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.conv.models import PyConvModelFixed
from lava.proc.conv.process import Conv
from lava.proc.io.source import RingBuffer
from lava.utils import loihi
from numpy.lib.stride_tricks import sliding_window_view

RUN_CONFIGS = {"simulator": "Loihi2SimCfg", "loihi1": "Loihi1HwCfg", "loihi2": "Loihi2HwCfg"}


def mark(text: str) -> None:
    os.write(2, f"\n@{text}\n".encode())


class FileSink(AbstractProcess):
    """A sink that writes to a file: reading a stock sink back costs 40 µs a value."""

    def __init__(self, port: Any, path: Path, is_readout: bool, marks_steps: bool) -> None:
        super().__init__(path=path, is_readout=is_readout, marks_steps=marks_steps)
        self.a_in = InPort(shape=port.shape)
        port.connect(self.a_in)


@implements(proc=FileSink, protocol=LoihiProtocol)
@requires(CPU)
class FileSinkModel(PyLoihiProcessModel):
    a_in: Any = LavaPyType(PyInPort.VEC_DENSE, np.int32)

    def run_spk(self) -> None:
        values, settings = self.a_in.recv().T, self.proc_params
        stored = values.astype(np.int32) if settings["is_readout"] else np.packbits(values != 0)
        with settings["path"].open("ab") as file:
            file.write(stored.tobytes())
        if settings["marks_steps"]:
            mark("step")


@tag("fixed_pt")
class FastConvModel(PyConvModelFixed):
    """Stock Conv loops over pairs of channels; this is a matrix product with the same sums."""

    matrix: Any = None

    def run_spk(self) -> None:
        self.a_out.send(self.a_buf)  # type: ignore[has-type]
        (pad_x, pad_y), (stride_x, stride_y) = self.padding, self.stride
        values = np.pad(self.s_in.recv(), [(pad_x, pad_x), (pad_y, pad_y), (0, 0)])
        groups = int(self.groups[0])
        if self.matrix is None:
            flipped = self.weight[:, ::-1, ::-1].transpose(0, 3, 1, 2).astype(np.float32)
            self.matrix = flipped.reshape(groups, len(self.weight) // groups, -1).swapaxes(1, 2)
        windows = sliding_window_view(values, tuple(self.kernel_size), axis=(0, 1))
        patches = windows[::stride_x, ::stride_y].astype(np.float32, order="C")
        sums = patches.reshape(-1, *self.matrix.shape[:2]).swapaxes(0, 1) @ self.matrix
        self.a_buf = sums.swapaxes(0, 1).reshape(self.a_out.shape).astype(np.int32)


class RecheckingCondition(threading.Condition):
    """Makes a waiting process look at its ports again, since Lava can fail to wake it.

    A port gives no notice of a message that follows an unread one, even if the process has read
    that one and gone to sleep before the new one is queued.
    """

    def wait(self, timeout: float | None = None) -> bool:
        return super().wait(timeout or 0.5)


def load_lava(job: dict[str, Any]) -> tuple[Any, list[Any]]:
    network = runpy.run_path(job["loader"])["load"](job["model"])
    return network, [cells.s_out for cells in network.neurons.values()]


def load_netx(job: dict[str, Any]) -> tuple[Any, list[Any]]:
    # netx imports these two for layers that we never write, and they would need torch.
    for name in ("lava.lib.dl.slayer.neuron.rf", "lava.lib.dl.netx.sequential_modules"):
        sys.modules[name] = types.ModuleType(name)
        vars(sys.modules[name])["neuron_params"] = None
    from lava.lib.dl.netx import hdf5

    arguments = {key: job[key] for key in ("input_message_bits", "reset_interval", "reset_offset")}
    network = hdf5.Network(job["model"], **arguments)
    # Lava fails to compile a network whose own out-port is left open.
    return network, [*(layer.out for layer in network.layers[:-1]), network.out]


def run(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    mark("loading the network")
    # Without the extension, a hardware configuration quietly runs the simulator.
    if job["target"] != "simulator" and not loihi.is_installed():
        raise RuntimeError("STAER_LAVA_TARGET needs Intel's Loihi extension, which is missing")
    network, spikes = (load_netx if job["runtime"] == "netx" else load_lava)(job)
    frames = np.load(folder / "input.npy").reshape(-1, *network.inp.shape[::-1])
    source = RingBuffer(data=frames.T.astype(np.int32))
    source.s_out.connect(network.inp)
    ports = {str(index): spikes[index] for index in job["probed"]}
    if job["logit_scale"] is not None:
        ports["readout"] = network.out
    models: dict[Any, Any] = {Conv: FastConvModel} if job["fast_conv"] else {}
    for number, (name, port) in enumerate(ports.items()):
        sink = FileSink(port, folder / f"{name}.bin", name == "readout", number == 0)
        models[sink] = FileSinkModel
    configure = getattr(run_configs, RUN_CONFIGS[job["target"]])
    try:
        mark("compiling")
        source.create_runtime(configure(select_tag="fixed_pt", exception_proc_model_map=models))
        mark("running")
        source.run(RunSteps(job["steps"]))
        mark("stopping")
    finally:
        source.stop()
    mark("done")


def report_exceptions() -> None:
    """Print a model's exception before `join`, where Lava would hang without reporting it."""
    join = PyLoihiProcessModel.join

    def report_and_join(model: Any) -> None:
        if sys.exc_info()[0]:
            os.write(2, traceback.format_exc().encode())
        join(model)

    PyLoihiProcessModel.join = report_and_join


def end_with_supervisor() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGTERM)


if __name__ == "__main__":
    # ResNet19 opens more than the usual 1,024 descriptors.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10240 if hard_limit == resource.RLIM_INFINITY else min(hard_limit, 1 << 16)
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard_limit))
    multiprocessing.set_start_method("fork", force=True)
    resource_tracker.ensure_running()  # one tracker for all the processes that Lava forks
    threading.Thread(target=end_with_supervisor, daemon=True).start()
    pypychannel.Condition = RecheckingCondition
    report_exceptions()
    run(Path(sys.argv[1]))
