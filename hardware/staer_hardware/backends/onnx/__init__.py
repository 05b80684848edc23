"""The `onnx` target, which supports every graph. Its libraries are imported on first use."""

from staer_export import Bundle
from staer_export.graph import Graph

from ...runtime import Runtime
from ...signals import signal_input_of
from ...target import SAME_PREDICTIONS, Destination, Target, installed


def _write(graph: Graph, to: Destination) -> None:
    from staer_export.backends.onnx import write_onnx

    how = signal_input_of(to.description)
    write_onnx(graph, to.folder, how.front_end if how else None)


def _runtime(bundle: Bundle, threads: int | None) -> Runtime:
    from .runtime import from_bundle

    return from_bundle(bundle, threads)


ONNX = Target(
    name="onnx",
    write=_write,
    runtime=_runtime,
    criterion=SAME_PREDICTIONS,
    readiness=lambda: installed("onnxruntime", remedy="Run: pip install onnxruntime"),
)
