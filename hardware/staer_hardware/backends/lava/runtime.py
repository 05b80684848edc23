"""Runs a network as stock fixed-point Lava processes, through a worker in Lava's environment."""

import json
import math
import shutil
import tempfile
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from staer_datasets.frames import steps_between
from staer_datasets.progress import log
from staer_export import Bundle
from staer_export.backends.lava.passes import depths, loader_settings
from staer_export.backends.lava.support import refused_by_lava, refused_by_netx
from staer_export.backends.lava.writer import (
    LAVA_MODEL,
    LAVA_PASSES,
    LOADER,
    NETX_MODEL,
    NETX_PASSES,
    write_lava,
    write_netx,
)
from staer_export.integer import IntegerGraph, IntegerHead
from staer_export.passes import Pass, apply
from staer_export.support import Refusal, check_nodes

from ...runtime import Output, Runtime, RuntimeFailure
from ..integer.numpy_kernels import kernel_for
from .environment import LavaSettings, lava_python
from .supervisor import WORKER, supervise

# Each of Lava's channels is a ring of 64 messages, and a neuron is in about six of them.
_SHARED_BYTES_PER_NEURON = 64 * 4 * 6


class LavaRuntime(Runtime):
    name = "lava"
    batch_size = 50  # a worker takes seconds to start
    model_name: ClassVar[str] = LAVA_MODEL
    passes: ClassVar[tuple[Pass, ...]] = LAVA_PASSES
    refusal: ClassVar[Refusal] = refused_by_lava

    def __init__(self, graph: IntegerGraph, model: Path | None = None) -> None:
        """With no `model` file, one is written from the graph for each run."""
        check_nodes(graph, type(self).refusal)
        self.graph, self._model = graph, model
        self._lowered: IntegerGraph = apply(self.passes, graph)  # the graph in the model file
        self.steps, self.input_shape = graph.steps, graph.input_shape
        self._settings = LavaSettings.from_environment()

    @classmethod
    def from_bundle(cls, bundle: Bundle, threads: int | None) -> Self:
        check_nodes(bundle.graph, cls.refusal)  # the float graph may give the clearer reason
        graph, name = bundle.integer_graph, cls.model_name
        if name in bundle.manifest.files:
            return cls(graph, bundle.file(name))
        log.info(f"{bundle.path} has no {name}: running one written from its integer graph.")
        return cls(graph)

    def _write_model(self, folder: Path) -> None:
        write_lava(self._lowered, folder)

    def _sums(self, readout: np.ndarray) -> np.ndarray:
        return readout

    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        graph, python = self._lowered, lava_python(self._settings)
        _check_shared_memory(sum(map(math.prod, graph.shapes.values())))
        names = [layer.name for layer in graph.layers]
        on_chip = isinstance(graph.head, IntegerHead)
        shown = self.graph.firing if spikes else []
        probed = [i for i, n in enumerate(names) if n in shown or (n == names[-1] and not on_chip)]
        shape = (len(samples), self.steps, *self.input_shape)
        frames = steps_between(samples, self.steps, 0, self.steps)
        frames = np.broadcast_to(graph.quantize_input(frames), shape)
        count, loader = len(samples) * self.steps, loader_settings(graph)

        def answers(by_step: np.ndarray, depth: int) -> np.ndarray:
            return by_step[depth : depth + count].reshape(*shape[:2], *by_step.shape[1:])

        with tempfile.TemporaryDirectory(prefix="staer-lava-") as temporary:
            folder = Path(temporary)
            if self._model is None:
                self._write_model(folder)
            job = {
                **loader,
                "runtime": self.name,
                "model": str((self._model or folder / self.model_name).resolve()),
                "loader": str(LOADER),  # not the bundle's copy, which is untrusted code
                "probed": probed,
                "steps": count + loader["depth"],
                "target": self._settings.target,
                "fast_conv": self._settings.conv == "fast",
            }
            (folder / "job.json").write_text(json.dumps(job))
            np.save(folder / "input.npy", frames.reshape(count, *self.input_shape))
            command = [str(python), "-I", str(WORKER), temporary]
            supervise(command, self._settings.timeout, job["steps"], f"Running {self.name}")

            by_layer, depth_of = {}, depths(graph)
            for index in probed:
                name = names[index]
                layer_shape = self.graph.shapes[name] if name in shown else graph.shapes[name]
                packed = np.fromfile(folder / f"{index}.bin", np.uint8).reshape(job["steps"], -1)
                # Channels come first, so `count` cuts off the relay channels that netx adds.
                bits = np.unpackbits(packed, axis=1, count=math.prod(layer_shape)).view(bool)
                by_layer[name] = answers(bits.reshape(-1, *layer_shape), depth_of[name])
            if isinstance(graph.head, IntegerHead):
                readout = np.fromfile(folder / "readout.bin", np.int32).reshape(job["steps"], -1)
                logits = graph.head.logits(answers(self._sums(readout), loader["depth"]))
            else:
                logits = _on_host(graph, by_layer[names[-1]])
        return Output(logits, {name: by_layer[name] for name in shown})


def _on_host(graph: IntegerGraph, spikes: np.ndarray) -> np.ndarray:
    """Compute an aligned head's logits on the host, with the pools that follow the last layer."""
    activity = np.moveaxis(spikes.view(np.uint8), 2, 4)
    for node in graph.nodes[list(graph.by_name).index(graph.layers[-1].name) + 1 :]:
        activity = kernel_for(node, graph)([activity], spikes.shape[1], None)
    return graph.logits(activity.sum(axis=(2, 3), dtype=np.int64))


def _check_shared_memory(neurons: int) -> None:
    """Check the shared memory in advance, since Lava dies with no message when it runs out."""
    needed, place = neurons * _SHARED_BYTES_PER_NEURON, Path("/dev/shm")
    if place.is_dir() and (free := shutil.disk_usage(place).free) < needed:
        raise RuntimeFailure(
            f"Lava needs about {needed >> 20} MiB of shared memory for this network, and {place} "
            f"has {free >> 20} MiB free. Enlarge it (in Docker, with --shm-size)."
        )


class NetxRuntime(LavaRuntime):
    """Runs `model.net`, which stock lava-dl loads."""

    name = "netx"
    model_name = NETX_MODEL
    passes = NETX_PASSES
    refusal = refused_by_netx

    def _write_model(self, folder: Path) -> None:
        write_netx(self._lowered, folder)

    def _sums(self, readout: np.ndarray) -> np.ndarray:
        """Return each step's sums from netx's readout, which is a running total."""
        return np.diff(readout, axis=0, prepend=np.zeros_like(readout[:1]))
