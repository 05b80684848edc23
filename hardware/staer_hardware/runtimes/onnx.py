"""The bundle's `model.onnx` on ONNX Runtime."""

from functools import cached_property

import numpy as np
import onnxruntime

from staer_datasets.frames import to_steps
from staer_export import Bundle
from staer_export.graph import Graph

from .base import Output, Runtime, batch_size_for


def start_session(model: bytes, threads: int | None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    # Idle threads that spin would take the cores from whatever runs between two calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxRuntime(Runtime):
    name = "onnx"

    def __init__(self, model: bytes, graph: Graph, threads: int | None = None) -> None:
        self._model, self._threads = model, threads
        self._layers = [layer.name for layer in graph.layers] if graph.spiking else []
        self.steps, self.input_shape = graph.steps, graph.input_shape
        self.batch_size = batch_size_for(graph.shapes.values())

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        return start_session(self._model, self._threads)

    @cached_property
    def _probed_session(self) -> onnxruntime.InferenceSession:
        """The same model, with its spike tensors declared as outputs."""
        import onnx

        model = onnx.load_from_string(self._model)
        for layer in self._layers:
            for step in range(self.steps):
                model.graph.output.add().name = f"spikes.{layer}.{step}"
        return start_session(model.SerializeToString(), self._threads)

    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        shape = (len(samples), self.steps, *self.input_shape)
        feed = {"frames": np.broadcast_to(to_steps(samples, self.steps), shape).copy()}
        if not spikes:
            return Output(self._session.run(None, feed)[0])
        logits, *probed = self._probed_session.run(None, feed)
        by_layer = {
            layer: np.stack(probed[i * self.steps : (i + 1) * self.steps], axis=1) > 0
            for i, layer in enumerate(self._layers)
        }
        return Output(logits, by_layer)


def from_bundle(bundle: Bundle, threads: int | None) -> OnnxRuntime:
    return OnnxRuntime(bundle.file("model.onnx").read_bytes(), bundle.graph, threads)
