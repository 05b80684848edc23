"""The heads in ONNX."""

from ..graph import AlignedHead, Head
from .onnx_builder import Builder


def head_logits(build: Builder, head: Head, latents: str) -> str:
    if isinstance(head, AlignedHead):
        gate = build.op("MatMul", latents, build.constant("head.gate", head.gate[:, None]))
        old = build.op("Sigmoid", build.op("Add", gate, build.scalar(head.gate_bias)))
        move = build.op("Sub", _align(build, head, latents), latents)
        latents = build.op("Add", latents, build.op("Mul", old, move))
    return build.op("MatMul", latents, build.constant("head.weight", head.weight.T))


def _align(build: Builder, head: AlignedHead, latents: str) -> str:
    """Gradient descent on the energy, with the gradient written out."""
    first, second = (build.constant(f"head.hidden.{i}", w) for i, w in enumerate(head.hidden))
    biases = [build.constant(f"head.bias.{i}", b) for i, b in enumerate(head.hidden_bias)]
    energy = build.constant("head.energy", head.energy * head.step_size)

    def slopes(x: str) -> str:
        positive = build.op("Greater", x, build.scalar(0))
        return build.op("Where", positive, build.scalar(1), build.scalar(head.leak))

    for _ in range(head.descent_steps):
        inner = build.op("Gemm", latents, first, biases[0], transB=1)
        inner_slopes = slopes(inner)
        outer = build.op("Gemm", build.op("Mul", inner, inner_slopes), second, biases[1], transB=1)
        back = build.op("MatMul", build.op("Mul", slopes(outer), energy), second)
        move = build.op("MatMul", build.op("Mul", back, inner_slopes), first)
        latents = build.op("Sub", latents, move)
    return latents
