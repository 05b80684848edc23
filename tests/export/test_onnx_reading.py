import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import anns
from anns import SHAPE, Written, as_if_trained, saved
from staer_export import ExportError
from staer_export.readers.onnx import open_onnx, read_onnx
from staer_neuro.networks.build import on_norse

INPUTS = torch.randn(4, *SHAPE, generator=torch.Generator().manual_seed(0))


def read(path, shape=None):
    file = open_onnx(path, path.name)
    return read_onnx(file, shape or file.input_shape)[0]


@torch.no_grad()
def output_of(graph, inputs):
    *_, (_, last) = on_norse(graph).responses(inputs[:, None], 1)
    return last.flatten(1)


def written(path, nodes, axes=("N", *SHAPE), **arrays):
    """Write a model from `x` to `y`. Each node is its type, inputs, output and attributes."""
    made = [helper.make_node(kind, ins, [out], out, **more) for kind, ins, out, more in nodes]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, axes)] for name in "xy"]
    weights = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = helper.make_graph(made, "test", *ends, weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


EXPORTS = [(kind, {}) for kind in anns.KINDS] + [
    (anns.tutorial, {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}),
    (anns.bottleneck, {"opset_version": 10, "do_constant_folding": False}),
    (anns.residual, {"dynamo": True}),
    (anns.norms_last, {"dynamo": True}),
]


@pytest.mark.parametrize(("kind", "settings"), EXPORTS)
def test_a_file_from_torch_computes_what_its_module_does(tmp_path, kind, settings):
    model = as_if_trained(kind, INPUTS)
    found = output_of(read(saved(model, tmp_path / "m.onnx", SHAPE, **settings)), INPUTS)
    found = found.log_softmax(1) if kind is anns.tutorial else found
    torch.testing.assert_close(found, model(INPUTS), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 3]},
        {"auto_pad": "VALID"},
        {"pads": [0, 2, 1, 0], "dilations": [2, 3]},
    ],
)
def test_uneven_padding_and_dilation_are_read_as_onnx_runtime_runs_them(tmp_path, settings):
    nodes = [
        ("Sub", ["x", "mean"], "centred", {}),
        ("Conv", ["centred", "w"], "conv", settings),
        ("Relu", ["conv"], "relu", {}),
        ("ReduceMax", ["relu"], "most", {"axes": [-1, -2], "keepdims": 0}),
        ("MatMul", ["most", "dense"], "product", {}),
        ("Add", ["bias", "product"], "y", {}),
    ]
    arrays = {"mean": random(3, 1, 1), "w": random(8, 3, 3, 2), "dense": random(8, 4)}
    path = written(tmp_path / "m.onnx", nodes, **arrays, bias=random(4))
    (wanted,) = onnxruntime.InferenceSession(path).run(None, {"x": INPUTS.numpy()})
    np.testing.assert_allclose(output_of(read(path), INPUTS), wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (nn.GELU(), r"`/odd/\w+` .* can't stand for"),
        (nn.LeakyReLU(), r"`/odd/LeakyRelu` \(LeakyRelu\)"),
        (nn.Hardtanh(), "/odd/Clip.* doesn't start at 0"),
        (nn.Sigmoid(), "/odd/Sigmoid"),
        (nn.MaxPool2d(3, 2, ceil_mode=True), "/odd/MaxPool.* stick out"),
        (nn.AvgPool2d(3, 1, 1, count_include_pad=False), "leaves the padding out"),
        (nn.ReflectionPad2d(1), "/odd/Pad.* with zeros"),
        (Written(lambda _, x: x * x), "/odd/Mul.* two branches"),
        (Written(lambda _, x: x.transpose(2, 3)), "/odd/Transpose"),
        (Written(lambda _, x: x.reshape(1, 3, 6, 24)), "/odd/Reshape.* not as a vector"),
        (Written(lambda _, x: torch.cat([x, x], 2)), "/odd/Concat.* another axis"),
    ],
)
def test_anything_else_is_refused_by_its_name_in_the_model(tmp_path, layer, words):
    layers = {"first": nn.Conv2d(3, 3, 1), "odd": layer, "last": nn.Conv2d(3, 3, 1)}
    model = Written(lambda m, x: m.last(m.odd(m.first(x))), **layers)
    with pytest.raises(ExportError, match=f"m.onnx: Node .*{words}"):
        read(saved(model, tmp_path / "m.onnx", SHAPE))


def test_a_file_that_is_damaged_or_takes_no_images_says_so(tmp_path):
    conv = [("Conv", ["x", "w"], "y", {})]
    path = written(tmp_path / "m.onnx", conv, w=random(3, 3, 1, 1))
    onnx.save(
        onnx.load(path), tmp_path / "apart.onnx", save_as_external_data=True, size_threshold=0
    )
    for file in set(tmp_path.iterdir()) - set(tmp_path.glob("*.onnx")):
        file.unlink()
    (tmp_path / "cut.onnx").write_bytes(path.read_bytes()[:60])
    (tmp_path / "empty.onnx").touch()
    for name in ("apart", "cut", "empty"):
        with pytest.raises(ExportError, match=f"{name}.onnx: is not a valid ONNX model"):
            read(tmp_path / f"{name}.onnx")
    with pytest.raises(ExportError, match=r"takes float of shape \[1, 12, 12, 3\]"):
        read(written(path, conv, (1, 12, 12, 3), w=random(3, 12, 1, 1)))
    with pytest.raises(ExportError, match="NaN"):
        read(written(path, conv, w=random(3, 3, 1, 1) * np.nan))
    with pytest.raises(ExportError, match="very large constant"):
        read(written(path, [("ConstantOfShape", ["n"], "w", {}), *conv], n=np.array([10**6] * 2)))
