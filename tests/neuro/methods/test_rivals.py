"""Each rival's defining step, against the same worked out on a float64 copy of a small ANN."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize, minimize_scalar
from torch.nn import functional

import staer_neuro as staer
from learners import batch_of, new_learner
from samples import TINY, write_npz
from staer_datasets import Split
from staer_neuro.learning.learner import learn_task
from staer_neuro.learning.method import Batch, Course, FinishedTask
from staer_neuro.methods.gdumb import cut_and_mix
from staer_neuro.methods.gem import nearest
from staer_neuro.networks.build import weights_of

RATE, MEAN, SPREAD = 0.1, 120, 30
SETTINGS = {"ann": True, "network": "convnet", "width": 2, "batch_size": 4, "buffer": 12}
SETTINGS |= {"optimiser": "sgd", "learning_rate": RATE, "mean": [MEAN], "std": [SPREAD]}


class Convnet:
    """Functions of one flat vector of weights. It shares no code with the product."""

    def __init__(self, network):
        self.shapes = {name: weight.shape for name, weight in network.named_parameters()}
        self.start, self.measured = flat(network), {}

    def latents(self, vector, samples, statistics=None):
        parts = vector.split([shape.numel() for shape in self.shapes.values()])
        w = {n: part.view(s) for (n, s), part in zip(self.shapes.items(), parts, strict=True)}

        def normed(name, x):
            axes = [0, *range(2, x.ndim)]
            if statistics is None:
                self.measured[name] = x.mean(axes).detach(), x.var(axes).detach()
            mean, variance = statistics[name] if statistics else (None, None)
            gains = w[f"nodes.{name}_norm.weight"], w[f"nodes.{name}_norm.bias"]
            return functional.batch_norm(x, mean, variance, *gains, not statistics).relu()

        x = functional.pad(torch.as_tensor(samples).double()[:, 0], [1] * 4)
        x = (x - MEAN) / SPREAD
        for name, padding in (("conv1", 0), ("conv2", 1)):
            x = functional.conv2d(x, w[f"nodes.{name}_conv.weight"], padding=padding)
            x = functional.avg_pool2d(normed(name, x), 2)
        return normed("hidden", x.flatten(1) @ w["nodes.hidden_dense.weight"].T), w["head"]

    def logits(self, vector, samples, statistics=None):
        latents, head = self.latents(vector, samples, statistics)
        return latents @ head.T

    def losses(self, vector, draw, statistics=None):
        logits = self.logits(vector, draw["samples"], statistics)
        return logits.logsumexp(dim=1) - logits[range(len(logits)), draw["targets"]]

    def gradient(self, draw, vector=None):
        return slope(
            lambda v: self.losses(v, draw).mean(), self.start if vector is None else vector
        )

    def ahead(self, draw):
        return self.start - RATE * self.gradient(draw)

    def gradients(self, draw, statistics):
        return torch.autograd.functional.jacobian(
            lambda v: self.losses(v, draw, statistics), self.start
        )


def flat(network):
    return torch.cat([weight.detach().flatten() for weight in network.parameters()]).double()


def slope(function, at):
    return torch.autograd.functional.jacobian(function, at)


def images(count, seed):
    return np.random.default_rng(seed).integers(0, 256, (count, 1, 1, 8, 8), "u1")


def joined(*draws):
    return {key: np.concatenate([draw[key] for draw in draws]) for key in ("samples", "targets")}


class ThirdTask:
    """A method that remembers 12 samples of two tasks, with a batch of the third before it."""

    def __init__(self, name, stored=(), **settings):
        self.learner = new_learner(**SETTINGS | settings, method=name)
        self.method, self.draws = self.learner.method, []
        for classes in (2, 4, 6):
            self.learner.begin_task(classes)
        targets, memory = np.arange(12) % 4, self.method.memory
        memory.replace(
            {"samples": images(12, 1), "targets": targets, "tasks": targets // 2 + 1} | dict(stored)
        )
        at = memory.at
        memory.at = lambda slots: self.draws.append(at(slots)) or at(slots)
        self.new = {"samples": images(4, 2), "targets": np.array([4, 5, 5, 4])}
        self.copy = Convnet(self.learner.network)

    def step(self, offered=False, step=0, of=1, rest=None):
        """The gradient that was stepped on. `rest` is what else the task holds."""
        rest = rest or self.new
        course = Course(Split.of(*rest.values()), rest["targets"], step, of)
        batch = Batch(*self.new.values(), np.random.default_rng(0), offered, 3, course=course)
        self.method.update(batch, self.learner.optimiser)
        self.notes = batch.notes
        return (self.copy.start - flat(self.learner.network)) / RATE


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=3e-4 * float(abs(expected).max()))


def nearest_by_the_primal(gradient, constraints):
    gradient, constraints = gradient.numpy(), constraints.numpy()
    # Nothing is gained by moving out of the constraints' span, and SLSQP is slow outside it.
    basis = np.linalg.svd(constraints, full_matrices=False)[2]
    kept = {"type": "ineq", "fun": lambda move: constraints @ (gradient + move @ basis)}
    found = minimize(lambda move: move @ move, np.zeros(len(basis)), constraints=kept, tol=1e-13)
    return gradient + found.x @ basis


@pytest.mark.parametrize("seed", range(12))
def test_a_projected_gradient_meets_its_constraints_and_is_the_nearest_that_does(seed):
    rng = np.random.default_rng(seed)
    gradient, *rows = torch.tensor(rng.normal(size=(3 + seed // 2, 9)))
    constraints = torch.stack([*rows, -gradient + rows[0], 2 * rows[1], 0 * gradient])
    projected = nearest(gradient, constraints)
    assert (constraints @ gradient).min() < -0.1 and (constraints @ projected).min() > -1e-6
    assert_close(projected, nearest_by_the_primal(gradient, constraints))


@pytest.mark.parametrize("margin", [0, 0.5])
def test_gem_keeps_each_earlier_task_from_harm(margin):
    task = ThirdTask("gem", gem={"margin": margin})
    task.new["samples"] = task.method.memory["samples"][:4].copy()  # under other labels
    found = task.step()
    assert [draw["tasks"].tolist() for draw in task.draws] == [[1] * 6, [2] * 6]
    plain, *old = map(task.copy.gradient, [task.new, *task.draws])
    assert (torch.stack(old) @ plain).min() < 0
    assert_close(found, nearest_by_the_primal(plain + margin * sum(old), torch.stack(old)))


@pytest.mark.parametrize(("targets", "conflicts"), [([4, 5, 5, 4], True), ([0, 1, 2, 3], False)])
def test_agem_projects_only_a_step_that_would_harm_its_draw(targets, conflicts):
    task = ThirdTask("agem", replay_batch_size=12)
    task.method.memory["tasks"][-2:] = 3  # the task's own samples constrain nothing
    task.new = {"samples": task.method.memory["samples"][:4].copy(), "targets": np.array(targets)}
    found, (draw,) = task.step(), task.draws
    plain, old = task.copy.gradient(task.new), task.copy.gradient(draw)
    assert len(draw["targets"]) == 10 and (plain @ old < 0) == conflicts
    assert_close(found, nearest_by_the_primal(plain, old[None]))


def test_gss_scores_a_sample_by_its_gradients_nearest_neighbour():
    task = ThirdTask("gss", {"scores": np.ones(12, "f4")}, gss={"comparisons": 3})
    task.step(offered=True)
    replayed, compared = task.draws
    task.copy.losses(task.copy.start, joined(task.new, replayed))
    new, stored = (task.copy.gradients(d, dict(task.copy.measured)) for d in (task.new, compared))
    cosines = functional.cosine_similarity(new[:, None], stored, dim=2)
    assert cosines.shape == (4, 3)
    assert_close(task.notes["scores"], 1 + cosines.amax(dim=1))


def test_gss_replaces_the_most_redundant_and_only_for_a_sample_that_points_away():
    stored, rng = np.float32([1.5, 0.5, *[0] * 10]), np.random.default_rng(0)
    method = ThirdTask("gss", {"scores": stored}).method
    batch = batch_of(images(2, 0), np.zeros(2, int), rng, 3, {"scores": np.array([1.1, 0.5])})
    choices = [method.slots_for(batch, 0) for _ in range(2000)]
    shares = [choices.count(each) / 2000 for each in ({0: 1}, {1: 1}, {})]
    np.testing.assert_allclose(shares, [0.75 * 0.75, 0.25 * 0.5, 0.3125], atol=0.03)


@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
def test_mir_replays_the_candidates_that_the_next_step_would_harm_most(optimiser):
    task = ThirdTask("mir", replay_batch_size=3, mir={"pool": 3}, optimiser=optimiser)
    found, (pool,), copy = task.step(), task.draws, task.copy
    # Adam's first step is the gradient's sign.
    stepped = (lambda g: g) if optimiser == "sgd" else (lambda g: g / (g.abs() + 1e-8))
    ahead = copy.start - RATE * stepped(copy.gradient(task.new))
    worst = (copy.losses(ahead, pool) - copy.losses(copy.start, pool)).topk(3).indices.numpy()
    assert len(pool["targets"]) == 9 and sorted(worst) != [0, 1, 2]
    expected = copy.gradient(joined(task.new, {key: pool[key][worst] for key in task.new}))
    clear = expected.abs() > 1e-4
    assert_close(found[clear], stepped(expected)[clear])


def test_gmed_edits_replayed_samples_toward_interference_and_learns_from_those():
    task = ThirdTask("gmed", replay_batch_size=12, gmed={"stride": 10, "regulariser": 0.3})
    found, (drawn,), copy = task.step(), task.draws, task.copy
    ahead = copy.ahead(task.new)

    def interference(scaled):
        shown = drawn | {"samples": SPREAD * scaled}
        return (copy.losses(ahead, shown) - 1.3 * copy.losses(copy.start, shown)).mean()

    scaled = torch.tensor(drawn["samples"] / SPREAD)
    wanted = (SPREAD * (scaled + 10 * slope(interference, scaled))).clamp(0, 255).numpy()
    slots = [images(12, 1).tolist().index(sample.tolist()) for sample in drawn["samples"]]
    edited = task.method.memory["samples"][slots]
    assert np.abs(wanted - drawn["samples"]).max() > 3 and np.abs(edited - wanted).max() < 1.001
    # Edits that plain rounding would lose survive on average.
    edits, made = wanted - drawn["samples"], edited - drawn["samples"].astype(float)
    small = np.abs(edits) < 0.5
    assert made[small] @ edits[small] / (edits[small] @ edits[small]) == pytest.approx(1, abs=0.4)
    assert_close(found, copy.gradient(joined(task.new, drawn | {"samples": edited})))


@pytest.mark.parametrize("weight", [0.2, 1e6])
def test_hal_steps_against_the_drift_of_its_anchors_and_never_past_it(weight):
    task, anchors = ThirdTask("hal", hal={"weight": weight}), images(4, 3).astype("f4")
    task.method.state["anchors"] = anchors
    found, copy = task.step(), task.copy
    both = joined(task.new, *task.draws)
    plain, shown = copy.gradient(both), np.concatenate([both["samples"], anchors])
    ahead = copy.start - RATE * plain

    def drift(vector):
        return (copy.logits(vector, shown) - copy.logits(copy.start, shown))[8:].square().mean()

    # The best move down the drift's slope, were the logits' distance linear along it.
    uphill = slope(drift, ahead)
    distance, steepness = float(drift(ahead)) ** 0.5, float(uphill.norm())

    def cost(move):
        return move**2 / (2 * RATE) + weight * (distance - move * steepness / (2 * distance)) ** 2

    move = minimize_scalar(cost, tol=1e-12).x
    np.testing.assert_allclose(RATE * (found - plain), move * uphill / steepness, atol=move / 300)
    assert drift(copy.start - RATE * found) < drift(ahead)


def test_hals_anchors_climb_toward_forgetting_near_the_mean_latent():
    def anchors_after(steps):
        settings = {"anchor_steps": steps, "closeness": 0.4, "anchor_rate": 0.01}
        task = ThirdTask("hal", hal=settings)
        networks, learn = [], task.method.anchors
        task.method.anchors = lambda *given: networks.extend(given[:2]) or learn(*given)
        train = Split.of(*task.new.values())
        task.method.end_task(FinishedTask(3, train, task.new["targets"], np.random.default_rng(0)))
        return torch.tensor(task.method.state["anchors"]).double(), networks, task.new["samples"]

    def latents_and_losses(network, scaled):
        stored, copy = network.state_dict(), Convnet(network)
        statistics = {
            name: [stored[f"nodes.{name}_norm.running_{s}"].double() for s in ("mean", "var")]
            for name in ("conv1", "conv2", "hidden")
        }
        latents, head = copy.latents(copy.start, SPREAD * scaled, statistics)
        return latents, functional.cross_entropy(latents[:2] @ head.T, torch.tensor([4, 5]))

    (start, (now, later), shown), (moved, _, _) = anchors_after(0), anchors_after(1)
    centre = latents_and_losses(now, torch.tensor(shown / SPREAD))[0].mean(dim=0)

    def merit(scaled):
        (latents, before), (_, after) = (latents_and_losses(n, scaled) for n in (now, later))
        return 2 * (after - before) - 0.4 * (latents - centre).square().sum()

    assert start.shape == (2, 1, 1, 8, 8) and not torch.equal(flat(now), flat(later))
    expected = SPREAD * 0.01 * slope(merit, start / SPREAD)
    np.testing.assert_allclose(moved - start, expected, atol=1e-2 * float(expected.abs().max()))


def test_metasp_weighs_samples_by_the_slope_of_validation_losses():
    task, unseen = ThirdTask("metasp", metasp={"validation": 0.5}), images(6, 4)
    fresh = {"samples": unseen, "targets": np.arange(6) % 2 + 4}
    found = task.step(step=9, of=10, rest=fresh)
    (replayed, old), copy = task.draws, task.copy
    both = joined(task.new, replayed)
    ahead = copy.ahead(both)
    each = copy.gradients(both, dict(copy.measured))

    def influence(draw):
        def validated(extra):
            return copy.losses(ahead - RATE * extra @ each, draw).mean()

        raw = slope(validated, zeros := torch.zeros(8).double())
        return raw / raw.norm() * validated(zeros)

    stability, plasticity = influence(old), influence(fresh)
    share = minimize_scalar(
        lambda share: float(plasticity.lerp(stability, share).norm()),
        bounds=(0, 1),
        options={"xatol": 1e-9},
    ).x
    weights = (1 - plasticity.lerp(stability, share)).clamp(min=0)
    assert len(old["targets"]) == 6 and 0.01 < share < 0.99 and weights.std() > 0.1
    assert_close(found, slope(lambda v: weights @ copy.losses(v, both) / weights.sum(), copy.start))


def test_metasp_is_plain_replay_until_its_start():
    task = ThirdTask("metasp")
    found = task.step(step=8, of=10)
    assert_close(found, task.copy.gradient(joined(task.new, *task.draws)))


def test_clser_is_taught_by_whichever_average_is_surer_of_the_label():
    task, rng = ThirdTask("clser", clser={"weight": 2, "fast": 0.5}), np.random.default_rng(1)
    teachers = task.learner.average, task.method.companions["fast"]
    for weight in (weight for teacher in teachers for weight in teacher.parameters()):
        weight.data += torch.tensor(rng.normal(0, 0.2, weight.shape))
    slow, fast = map(flat, teachers)
    found = task.step(of=8)
    (drawn,), copy = task.draws, task.copy
    both = joined(task.new, drawn)
    answers = torch.stack([copy.logits(vector, drawn["samples"]) for vector in (slow, fast)])
    surer = answers.softmax(dim=2)[:, range(4), drawn["targets"]].argmax(dim=0)

    def loss(vector):
        distance = copy.logits(vector, drawn["samples"]) - answers[surer, range(4)]
        return copy.losses(vector, both).mean() + 2 * distance.square().mean()

    assert 0 < surer.sum() < 4
    assert_close(found, slope(loss, copy.start))
    assert_close(flat(teachers[1]), 0.75 * fast + 0.25 * flat(task.learner.network))


def test_gdumb_learns_each_task_from_scratch_and_from_a_balanced_memory_alone():
    learner = new_learner(**SETTINGS, method="gdumb", replay_batch_size=8, gdumb={"cutmix": 0})
    untrained = new_learner(**SETTINGS, method="sgd")
    for classes in (2, 4):
        untrained.begin_task(classes)
    list(learn_task(learner, Split.of(images(20, 5), list("ab") * 10), list("ab")))
    next(learn_task(learner, Split.of(images(40, 6), list("c" * 36 + "d" * 4)), list("abcd")))
    memory = learner.method.memory
    assert np.bincount(memory["targets"]).tolist() == [3, 3, 3, 3]
    expected = Convnet(untrained.network).ahead(joined(memory))
    assert_close(flat(learner.network), expected)
    assert_close(flat(learner.average), expected)


def test_cutmix_weighs_labels_by_the_pixels_that_were_pasted():
    samples = np.arange(3, dtype="u1")[:, None, None, None, None] * np.ones((3, 2, 1, 20, 30), "u1")
    rng, shares = np.random.default_rng(0), []
    for _ in range(50):
        mixed, pasted = cut_and_mix(samples, 0.25, rng)
        expected = (1 - pasted) * np.arange(3) + pasted * np.array([2, 0, 1])
        np.testing.assert_allclose(mixed.mean(axis=(1, 2, 3, 4)), expected)
        shares.append(pasted)
    assert 0.05 < min(shares) < 0.15 and 0.2 < max(shares) <= 0.25


@pytest.mark.parametrize("name", ["gss", "mir", "hal", "metasp", "clser"])
def test_looking_ahead_leaves_no_trace_in_the_statistics_of_bn(name):
    task = ThirdTask(name, {"scores": np.ones(12, "f4")} if name == "gss" else {})
    task.method.state["anchors"] = images(4, 3).astype("f4")
    task.method.memory["samples"][:] = images(1, 1)  # so that any draw is the same
    task.step(offered=True)
    task.copy.logits(task.copy.start, joined(task.new, task.draws[0])["samples"][:8])
    after = weights_of(task.learner.network)
    for layer, (mean, _) in task.copy.measured.items():
        assert_close(after[f"nodes.{layer}_norm.running_mean"], 0.1 * mean)


@pytest.mark.parametrize(("method", "key"), [("gdumb", "buffer"), ("clser", "average")])
def test_a_method_refuses_to_go_without_what_it_learns_from(tmp_path, method, key):
    with pytest.raises(staer.RecipeError, match=f"`{method}` .* `{key}"):
        staer.train(
            write_npz(tmp_path / "a.npz"), tmp_path / "run", **TINY | {key: 0}, method=method
        )
    assert not (tmp_path / "run").exists()
