"""What torch does by itself to precision, and says of memory. None of this needs a GPU."""

import pytest
import torch

import staer_neuro as staer
from staer_neuro.networks.precision import full_fp32
from staer_neuro.runs.failures import explanation

OPERATIONS = [
    torch.backends.cudnn.conv,
    torch.backends.cuda.matmul,
    torch.backends.mkldnn.conv,
    torch.backends.mkldnn.matmul,
]


def precisions():
    return [operation.fp32_precision for operation in OPERATIONS]


@pytest.fixture
def hasty():
    """As many training scripts begin."""
    torch.set_float32_matmul_precision("medium")
    yield
    torch.set_float32_matmul_precision("highest")


def test_fp32_is_not_tf32_and_the_callers_choice_comes_back(hasty):
    before = precisions()
    assert before[:2] == ["tf32", "tf32"]
    with pytest.raises(KeyError), full_fp32():
        assert precisions() == ["ieee"] * 4
        raise KeyError
    assert precisions() == before
    assert torch.backends.cudnn.allow_tf32 and torch.get_float32_matmul_precision() == "medium"


def test_the_reference_for_an_export_runs_in_full_fp32(bundle, hasty):
    runtime, seen = staer.load_runtime(bundle, "torch"), []

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.conv2d:
                seen.extend(precisions())
            return function(*args, **kwargs or {})

    with Watching():
        runtime.run(staer.load_dataset("digits").test.spread(1).read())
    assert set(seen) == {"ieee"}


def test_torch_out_of_memory_is_one_message(tmp_path, monkeypatch, cli):
    monkeypatch.setattr("staer_neuro.train", lambda *_, **__: torch.empty(1 << 50))
    assert cli("train", "--data=digits", "--out", tmp_path).refused("Out of memory", "batch size")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total"),
        RuntimeError("CUDA error: out of memory\nCUDA kernel errors might be asynchronously"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_full_gpu_is_named(error):
    assert "GPU is out of memory" in explanation(error)


def test_a_fault_of_ours_keeps_its_traceback(tmp_path, monkeypatch, cli):
    monkeypatch.setattr("staer_neuro.train", lambda *_, **__: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        cli("train", "--data=digits", "--out", tmp_path)
