"""The choice of a device, what torch does to precision, and says of memory. None needs a GPU."""

import tomllib

import pytest
import tomli_w
import torch

import staer_neuro as staer
from samples import TINY, write_npz
from staer_neuro import training
from staer_neuro.errors import explanation
from staer_neuro.learning import machine
from staer_neuro.networks.runtime import full_fp32, repeatable
from staer_neuro.runs.store import Run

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


def test_cudnn_is_repeatable_and_the_callers_choice_comes_back(monkeypatch):
    monkeypatch.setattr(cudnn := torch.backends.cudnn, "benchmark", True)
    with pytest.raises(KeyError), repeatable():
        assert cudnn.deterministic and not cudnn.benchmark
        raise KeyError
    assert cudnn.benchmark and not cudnn.deterministic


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


def as_started_on_a_gpu(run):
    """The recipe that `train` stores where it finds a GPU, with the last task still to learn."""
    recipe = tomllib.loads((run / "recipe.toml").read_text())
    recipe |= {"device": "cuda", "precision": "bf16", "compiled": False, "threads": 512}
    (run / "recipe.toml").write_text(tomli_w.dumps(recipe))
    Run(run).checkpoint(2).unlink()


@pytest.fixture
def learners(monkeypatch):
    """Each that takes a task's steps."""
    seen, run_steps = [], training.run_with_checkpoints

    def watched(run, learner, steps):
        seen.append(learner)
        run_steps(run, learner, steps)

    monkeypatch.setattr(training, "run_with_checkpoints", watched)
    return seen


QUICK = TINY | {"network": "convnet", "method": "er", "deploy": "none"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="the run would stay on the GPU")
@pytest.mark.parametrize("now", [{}, {"device": "cpu"}])
def test_a_run_from_a_gpu_gets_the_settings_of_this_cpu(tmp_path, learners, caplog, now):
    data, run = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    staer.train(data, run, **QUICK)
    native = learners[-1].recipe
    as_started_on_a_gpu(run)
    learners.clear()
    with caplog.at_level("INFO", "staer"):
        staer.train(data, run, **QUICK, **now)
        staer.learn(run, write_npz(tmp_path / "new.npz", [4, 5], first=4), epochs=1, **now)
    settings = [(e.recipe.device, e.recipe.precision, e.recipe.threads) for e in learners]
    assert settings == [("cpu", native.precision, native.threads)] * 2
    assert all(learner.recipe.compiled for learner in learners)
    assert caplog.text.count("was started on cuda, which torch can't find") == 2
    said = f"Training on the CPU with 1 thread and the C kernels, in {native.precision}."
    assert caplog.text.count(said) == 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="the run would stay on the GPU")
def test_settings_that_were_stated_survive_a_move(tmp_path, learners):
    data, run = write_npz(tmp_path / "data.npz"), tmp_path / "run"
    settings = QUICK | {"precision": "bf16", "compiled": False}
    staer.train(data, run, **settings)
    as_started_on_a_gpu(run)
    staer.train(data, run, **settings)
    staer.learn(run, write_npz(tmp_path / "new.npz", [4, 5], first=4), epochs=1)
    assert [(e.recipe.precision, e.recipe.compiled) for e in learners] == [("bf16", False)] * 4


CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_11 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


@pytest.mark.parametrize(
    ("capability", "built_for", "runs"),
    [
        ((6, 1), CUDA_13, False),  # GTX 1080
        ((7, 0), CUDA_13, False),  # V100, though sm_75 is of its generation
        ((8, 9), CUDA_13, True),  # RTX 4090
        ((13, 0), CUDA_13, True),  # from PTX
        ((6, 1), CUDA_11, True),
        ((12, 0), CUDA_11, False),  # RTX 5090
        ((10, 3), ["sm_100a"], False),
        ((9, 4), ["gfx90a", "gfx942"], True),
    ],
)
def test_a_gpu_needs_kernels_that_were_built_for_it(capability, built_for, runs):
    assert machine.has_kernels(capability, built_for) == runs


def test_a_gpu_without_kernels_is_passed_over_with_a_note(tmp_path, monkeypatch, cli):
    """Only the description of the GPU is made up, and nothing is run on it."""
    data = write_npz(tmp_path / "data.npz")
    monkeypatch.setattr(machine, "_gpus", lambda: ["cuda:0"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (6, 1))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13)
    train = ["train", "--data", data, "--out", tmp_path / "run", "--network=convnet", "--width=2"]
    assert cli(*train, "--device=cuda").refused("6.1", "no kernels", "--device cpu")
    result = cli(*train, "--epochs=1", "--method=er", "--deploy=none")
    assert result.status == 0 and "no kernels" in result.err and "on the CPU" in result.err
    assert machine.gpu_count() == 0
