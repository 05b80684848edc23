"""Training steps on a GPU, which is simulated where there is none."""

from contextlib import nullcontext
from itertools import islice

import numpy as np
import pytest
import torch

from gpus import IS_INTERPRETED, Traffic, simulated_gpu, triton_device
from learners import new_learner
from staer_datasets import Split
from staer_neuro import TrainingDiverged
from staer_neuro.learning.learner import learn_task
from staer_neuro.learning.memory import Memory
from staer_neuro.networks.runtime import full_fp32, repeatable, trained_runtime

SMALL = {"method": "staer", "network": "convnet", "width": 2, "steps": 2, "batch_size": 2}
SMALL |= {"buffer": 20, "augment.shift": 1, "head": "trained", "optimiser": "adam"}


@pytest.fixture
def gpu():
    device = triton_device()
    place = simulated_gpu() if IS_INTERPRETED else nullcontext(device)
    with place as device, full_fp32(), repeatable():
        yield device


def learner_on(device, **settings):
    return new_learner(str(device), **SMALL | {"compiled": True} | settings)


def steps_of(learner, frames=1):
    samples = np.random.default_rng(0).integers(256, size=(8, frames, 1, 8, 8), dtype=np.uint8)
    return learn_task(learner, Split.of(samples, list("ab") * 4), list("ab"))


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x[torch.arange(2)],
        lambda x: x.copy_(torch.ones(3)),
        lambda x: torch.ones(3).to(x.device),
    ],
)
def test_the_count_sees_each_way_of_waiting(gpu, wait):
    x = torch.ones(3, device=gpu)
    with Traffic() as traffic:
        wait(2 * x)
    assert len(traffic.copies) == len(traffic.waits) == 1


@pytest.mark.parametrize(
    ("frames", "settings"),
    [(1, {}), (4, {"staer.beta_previous": 0.1, "distil": 0.1, "train_rounded": True})],
    ids=["images", "recordings, with a previous network"],
)
def test_a_staer_step_makes_four_copies_and_waits_for_none(gpu, frames, settings):
    learner = learner_on(gpu, **settings)
    learner.begin_task(2)
    learner.begin_task(2)  # which keeps the previous network
    steps = steps_of(learner, frames)
    next(steps)
    if gpu.type == "cuda":  # this also sees the waits inside an operator
        torch.cuda.set_sync_debug_mode("error")
    try:
        with Traffic() as traffic:
            next(steps)
    finally:
        if gpu.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    assert len(learner.method.memory) == 4  # so the step has both replayed and recorded traces
    # They are the batch, its targets, the samples to record, and the loss to read a step late.
    assert len(traffic.copies) == 4 and not traffic.waits


@pytest.mark.parametrize("compiled", [True, False], ids=["Triton", "torch"])
def test_a_gpu_learns_and_stores_what_the_cpu_does(gpu, compiled):
    def outcome(learner):
        return [float(loss) for loss in islice(steps_of(learner), 2)], learner.state()

    settings = {"optimiser": "sgd", "learning_rate": 0.01, "staer.beta": 1}
    losses, state = outcome(learner_on(gpu, compiled=compiled, **settings))
    expected_losses, expected = outcome(learner_on("cpu", compiled=False, **settings))
    assert losses == pytest.approx(expected_losses, rel=1e-4) and list(state) == list(expected)
    assert expected["memory/expanded"].any()
    for name, array in expected.items():
        np.testing.assert_allclose(state[name], array, atol=1e-4, err_msg=name, strict=True)


def test_a_run_resumes_exactly(gpu):
    whole, resumed = learner_on(gpu), learner_on(gpu)
    steps = steps_of(whole)
    next(steps)
    resumed.restore(whole.state())
    assert float(next(steps)) == float(next(steps_of(resumed)))
    np.testing.assert_equal(resumed.state(), whole.state())


@pytest.mark.parametrize("then", ["a step", "a checkpoint", "the task's end"])
def test_a_loss_that_is_read_late_still_stops_the_run(gpu, then):
    learner = learner_on(gpu, method="sgd", compiled=False, batch_size=2 if then == "a step" else 8)
    loss = learner.method.loss
    learner.method.loss = lambda batch: loss(batch) + np.inf  # the weights stay finite
    steps = steps_of(learner)
    next(steps)
    with pytest.raises(TrainingDiverged, match="step 1 of task 1: the loss is inf"):
        learner.state() if then == "a checkpoint" else next(steps)


def test_a_memory_on_the_device_holds_what_one_on_the_host_does(gpu):
    on_device, on_host, rng = Memory(5), Memory(5), np.random.default_rng(0)
    on_device.keep_on(gpu, ["logits"])
    first, second = rng.random((4, 2, 3), np.float32), rng.random((2, 2, 4), np.float32)
    for memory in (on_device, on_host):
        memory.put(np.arange(4), {"logits": first})
        memory.widen("logits", 4)
        memory.put(np.array([4, 1]), {"logits": second})
    np.testing.assert_equal(on_device.state(), on_host.state())
    for slots in (np.array([4, 0, 1]), np.arange(0)):
        np.testing.assert_equal(
            on_device.at(slots)["logits"].cpu().numpy(), on_host["logits"][slots]
        )


def test_scoring_sends_a_batch_and_gets_only_its_logits_back(gpu):
    learner = learner_on("cpu", compiled=False)
    learner.begin_task(2)
    samples = np.random.default_rng(0).integers(256, size=(3, 1, 1, 8, 8), dtype=np.uint8)
    for norm in learner.network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.running_var.fill_(0.01)  # or no neuron would fire
    runtime = trained_runtime(learner.network.graph(), {})
    expected = runtime.run(samples).logits
    runtime.move_to(str(gpu))
    with Traffic() as traffic:
        np.testing.assert_allclose(runtime.run(samples).logits, expected, atol=1e-5)
    assert len(traffic.copies) == 2 and expected.any()
