"""The C library learns what the rule in numpy learns, and keeps it through a power cut."""

import ctypes
import zlib
from dataclasses import replace

import numpy as np
import pytest
from test_c_builds import M7, assert_as_stated, deepest_stack
from test_c_runtime import CHECKS, SANITISED

from firmware import MAIN, WARNINGS, Library, call, linked, model_of, needs, written
from graphs import (
    ATTENTIVE,
    STEM,
    assert_same,
    drawn,
    random_graph,
    random_samples,
    recurrent_graph,
)
from manual import code_in
from staer_datasets import Split
from staer_export import BundleError
from staer_export.backends.c import Learning
from staer_export.bundle.state import MAX_SUM, State, backbone_of, decode_state
from staer_export.bundle.statistics import Sums
from staer_export.learning_rule import Examples
from staer_export.passes.feature_layer import FeatureLayer, features_graph
from staer_hardware.backends.c.build import machine_named
from staer_hardware.backends.c.fit import STACK_BYTES, fit_on_part
from staer_hardware.backends.c.learning import CLearner
from staer_hardware.backends.c.runtime import CRuntime
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.teach.statistics import Features, trained_statistics

SMALL = drawn((2, 9, 8), STEM, ("a", ("stem", (4, 4, 3, 3), 1, 1)))
# By name: a graph, the place of its feature layer, and the schedule.
CASES = {
    "by step": (SMALL, 0, "steps"),
    "by layer": (SMALL, 0, "layers"),
    "odd shapes": (random_graph(0), 0, "auto"),
    "in a cycle": (recurrent_graph(1, steps=9), 1, "auto"),
    "bursts that fill a cell": (recurrent_graph(10, steps=9), 0, "auto"),
    "adaptive, with long samples": (recurrent_graph(4, steps=260), -1, "auto"),
    "attention": (next(iter(ATTENTIVE.values())), 1, "auto"),
}


def learning_model(case="by step", **settings):
    graph, place, schedule = CASES[case]
    model = model_of(graph, schedule=schedule, **settings)
    layer = FeatureLayer(graph.firing[place], 5 if graph is SMALL else 2)
    samples = [samples_for(graph, 10 + int(label), 12) for label in model.classes]
    split = Split.of(np.concatenate(samples), np.repeat(model.classes, 12))
    statistics = trained_statistics(graph, layer, 0, split)
    return replace(model, learning=Learning(graph, layer, False, statistics))


def samples_for(graph, seed, count):
    if graph is not SMALL:
        return random_samples(graph, seed, count)[:, [0, -1] * graph.steps]
    rng = np.random.default_rng(seed)  # each seed is a class, with rates of its own
    rates = 2 * rng.random(graph.input_shape) ** 3
    return rng.poisson(rates, (count, 8, *graph.input_shape)).astype(np.uint8)


def features_of(model, samples):
    split = Split.of(samples, [""] * len(samples))
    return Features(model.graph, model.learning.layer).of(split)[:, 0].astype(np.int64)


def in_python(model, names, samples):
    """The state, and the classes and statistics of a bundle that was taught the same."""
    learning, features, names = model.learning, features_of(model, samples), np.array(names)
    own = {c.encode(): Examples.of(features[names == c]) for c in set(names.tolist())}
    sums = {name.decode(): Sums.without_samples(each) for name, each in own.items()}
    state = State(backbone_of(model.graph, learning.layer), learning.features, own).encoded()
    classes = [*model.classes, *sorted(set(sums) - set(model.classes), key=str.encode)]
    return state, classes, learning.statistics.with_taught(sums)


def taught_graph(model, classes, statistics):
    head = statistics.rule.head(list(map(statistics.examples, classes)), model.graph.steps)
    return replace(features_graph(model.graph, statistics.feature_layer), head=head)


@pytest.mark.parametrize("case", [*CASES, "cortex-m4"])
def test_its_state_and_sums_are_pythons_in_any_order(case):
    machine = SANITISED
    if case not in CASES:
        needs("arm-none-eabi-gcc", "qemu-system-arm")
        case, machine = "by layer", machine_named(case)
    model = learning_model(case)
    names = ["zebra", "été", "0", "zebra", "Apple", "zebra", "0", "z"]
    samples, learner = samples_for(model.graph, 1, len(names)), CLearner(model, machine)
    state, classes, statistics = in_python(model, names, samples)
    expected = IntegerRuntime(taught_graph(model, classes, statistics)).sums(samples)
    assert len(np.unique(expected)) > len(classes)
    for order in (range(8), [7, 3, 1, 6, 0, 2, 5, 4]):
        learnt = learner.teach(((names[n], samples[n]) for n in order), 8)
        assert learnt.state == state
        np.testing.assert_array_equal(learnt.sums[-1], expected[order[-1]])


@pytest.mark.parametrize("case", CASES)
def test_the_same_sources_run_taught_weights_and_learn_on_from_them(case):
    model = learning_model(case)
    names, samples = ["new", "0", "new", "more"], samples_for(model.graph, 1, 4)
    _, classes, statistics = in_python(model, names[:2], samples[:2])
    learning = replace(model.learning, reads_features=True, statistics=statistics)
    graph = taught_graph(model, classes, statistics)
    taught = replace(model, graph=graph, classes=classes, learning=learning)
    changed = {name for name, content in model.files.items() if content != taught.files[name]}
    assert changed == {"weights.bin", "rule.bin", "staer_weights.c", "staer_rule.c"}
    runs = (
        each.run(samples, spikes=True)
        for each in (CRuntime(taught, SANITISED), IntegerRuntime(graph))
    )
    assert_same(*runs)

    learnt = CLearner(taught, SANITISED).teach(zip(names[2:], samples[2:], strict=True), 2)
    whole = taught_graph(model, [*classes, "more"], in_python(model, names, samples)[2])
    np.testing.assert_array_equal(learnt.sums[-1], IntegerRuntime(whole).sums(samples)[-1])


class Device(Library):
    """A net with a learner, whose `staer_undo(&learner)` is `device.ask("undo")`."""

    def __init__(self, model, folder):
        super().__init__(written(model, folder), folder / "built")
        self.c.staer_state.restype, self.rule = ctypes.c_void_p, model.files["rule.bin"]
        self.learner = (ctypes.c_int64 * 4096)()

    def ask(self, name, *arguments):
        return self.Status(getattr(self.c, f"staer_{name}")(self.learner, *arguments)).name

    def start(self, rule=None):
        self.held = rule = self.rule if rule is None else rule
        return self.ask("learn", self.net, rule, len(rule))

    def teach(self, name, *samples):
        for sample in samples:
            self.run(sample.tobytes(), len(sample))
            status = self.ask("teach", name)
        return status

    def restore(self, state):
        return self.ask("restore", state, len(state))

    def state(self):
        size = ctypes.c_uint32()
        return ctypes.string_at(self.c.staer_state(self.learner, ctypes.byref(size)), size.value)

    def everything(self):
        names = [self.class_name(k) for k in range(self.class_count())]
        return self.state(), names, self.sums().tolist(), self.summed_logits().tolist()


MODEL = learning_model(new_classes=3)
A, B, C = (samples_for(SMALL, seed, 10) for seed in (1, 2, 3))


@pytest.fixture
def device(tmp_path):
    device = Device(MODEL, tmp_path)
    assert device.ask("teach", b"a") == "NO_RULE" and device.start() == "OK"
    return device


def test_undoing_and_forgetting_bring_back_the_state_and_the_answers_before(device):
    def now():
        device.run(C[0].tobytes(), 8)
        return device.everything()

    fresh = now()
    assert fresh[2] == IntegerRuntime(SMALL).sums(C[:1])[0].tolist()
    device.teach(b"b", *B[:3])
    with_b = now()
    assert with_b[1] == [*fresh[1], b"b"] and device.c.staer_examples(device.learner, b"b") == 3
    for name in (b"a", b"b", b"0"):
        assert device.teach(name, A[0]) == "OK" and now() != with_b
        assert device.ask("undo") == "OK" and device.everything() == with_b
        assert device.ask("undo") == "NO_EXAMPLE"
    device.teach(b"a", *A[:2]), device.teach(b"0", C[1])
    assert now()[1] == [*fresh[1], b"a", b"b"]
    assert [device.ask("forget", name) for name in (b"a", b"0", b"0")] == ["OK", "OK", "NO_EXAMPLE"]
    assert device.ask("undo") == "NO_EXAMPLE" and device.everything() == with_b
    assert device.ask("forget", b"b") == "OK" and device.everything() == fresh


def test_a_few_examples_teach_a_class_and_adapt_a_known_one(device):
    def answers(samples):
        return {(device.run(sample.tobytes(), 8), device.label())[1] for sample in samples}

    device.teach(b"a", *A[:5])
    assert answers(A[5:]) == {"a"} and "a" not in answers(samples_for(SMALL, 10, 5))
    assert answers(B[5:]) != {"1"}
    device.teach(b"1", *B[:5])
    assert answers(B[5:]) == {"1"} and device.class_count() == len(MODEL.classes) + 1


def test_it_names_the_class_that_a_new_one_is_too_like_as_python_does(device):
    names, samples = ["a"] * 5 + ["again"] * 5 + ["b"] * 5, np.concatenate([A, B[:5]])
    for name, sample in zip(names, samples, strict=True):
        device.teach(name.encode(), sample)
    _, classes, statistics = in_python(MODEL, names, samples)
    before, found = device.everything(), {}
    for name in ("a", "again", "b"):
        others = [label for label in classes if label != name]
        rows = statistics.rule.rows(list(map(statistics.examples, others)))
        index = statistics.rule.too_like(statistics.examples(name), rows)
        found[name] = device.class_name(device.c.staer_too_like(device.learner, name.encode()))
        assert found[name].decode() == ("nothing" if index is None else others[index])
    assert found == {"a": b"again", "again": b"a", "b": b"nothing"}
    assert device.everything() == before


def test_a_refused_example_changes_nothing(device):
    assert device.ask("teach", b"a") == "NO_EXAMPLE"
    for name in (b"a", b"0", b"x" * 63):
        assert device.teach(name, A[0]) == "OK"
    before = device.everything()
    refusals = {
        b"d": "FULL",
        b"1": "FULL",
        b"": "WRONG_NAME",
        b"x" * 64: "WRONG_NAME",
        None: "WRONG_NAME",
    }
    assert {name: device.ask("teach", name) for name in refusals} == refusals
    assert device.everything() == before and device.teach(b"a", A[1]) == "OK"
    device.reset(), device.step()
    assert device.ask("teach", b"a") == "NO_EXAMPLE"
    assert device.load(MODEL.files["weights.bin"]) == "OK"
    assert device.teach(b"a", A[0]) == "NO_RULE" and device.class_count() == len(MODEL.classes)


def resealed(state):
    return state[:12] + zlib.crc32(state[16:]).to_bytes(4, "little") + state[16:]


def test_a_state_is_restored_whole_or_refused_with_its_cause(device):
    device.teach(b"a", *A[:2]), device.teach(b"0", B[0])
    state, *_ = before = device.everything()
    assert device.start() == "OK" and device.restore(state + b"\xff" * 9) == "OK"
    device.run(B[0].tobytes(), 8)
    assert device.everything() == before

    held = decode_state(state, "it")
    stem = SMALL.layers[0]
    other = replace(SMALL, nodes=(replace(stem, bias=stem.bias + 1), *SMALL.nodes[1:]))
    many = {bytes([name]): held.classes[b"a"] for name in b"abcd"}
    refusals = {
        held._replace(backbone=backbone_of(other, MODEL.learning.layer)).encoded(): "WRONG_NETWORK",
        held._replace(classes=many).encoded(): "FULL",
        state[:4] + b"\2" + state[5:]: "WRONG_VERSION",
        b"\xff" * len(state): "NO_STATE",
        b"": "NO_STATE",
    }
    damaged = [
        state[:-1],
        state[:-1] + bytes([state[-1] ^ 1]),
        resealed(state[:32] + b"a" + state[33:]),  # one name twice
        resealed(state[:96] + bytes(4) + state[100:]),  # no examples
        resealed(state[:107] + b"\x80" + state[108:]),  # squares below zero
        resealed(state[:28] + b"\3" + state[29:]),  # more classes than bytes
    ]
    refusals |= dict.fromkeys(damaged, "DAMAGED")
    assert [device.restore(each) for each in refusals] == list(refusals.values())
    assert device.everything() == before
    for each in damaged:
        with pytest.raises(BundleError, match="it: is cut short or damaged"):
            decode_state(each, "it")


def test_a_rule_is_refused_unless_it_belongs_to_the_weights(device):
    other = replace(MODEL, classes=MODEL.classes[::-1]).files["rule.bin"]
    rules = {b"": "NO_RULE", device.rule[:-4]: "DAMAGED", other: "WRONG_NETWORK"}
    assert {rule: device.start(rule) for rule in rules} == rules


def test_sums_of_twenty_bits_reach_their_end_and_are_then_refused(device):
    features = features_of(MODEL, A[:1])[0]
    nearly = Examples(40_000, MAX_SUM - features, 2**45)
    state = decode_state(device.state(), "it")._replace(classes={b"a": nearly})
    assert device.restore(state.encoded()) == "OK"
    assert [device.teach(b"a", A[0]) for _ in range(2)] == ["OK", "FULL"]
    full = decode_state(device.state(), "it").classes[b"a"]
    assert full.samples == 40_001 and set(full.total) == {MAX_SUM}
    assert device.ask("undo") == "OK" and device.state() == state.encoded()


def test_ten_thousand_examples_of_one_class_overflow_nothing():
    samples = np.concatenate([A[:3, :1], np.full_like(A[:1, :1], 255)])
    learnt = CLearner(MODEL, SANITISED).teach((("a", each) for each in [*samples] * 2500), 10_000)
    examples = Examples.of(np.tile(features_of(MODEL, samples), (2500, 1)))
    assert examples.total.max() > 2**16
    assert (
        learnt.state
        == decode_state(learnt.state, "it")._replace(classes={b"a": examples}).encoded()
    )
    row = MODEL.learning.statistics.rule.row(examples)
    assert learnt.sums[-1][-1] == 2 * features_of(MODEL, samples)[-1] @ row


def test_the_manuals_firmware_learns_a_class_and_warns_of_its_twin(tmp_path):
    (code,) = code_in("learning-in-firmware.md", "## Teaching a class", "c")
    sources, warned = written(MODEL, tmp_path), "char warned[64];"
    warned += "void warn(const char *a, const char *b) { (void)a; strcpy(warned, b); }"
    (sources / "main.c").write_text(f"#include <string.h>\n{code}{warned}\n")
    call(
        "cc",
        *WARNINGS,
        "-shared",
        "-fPIC",
        *sources.glob("*.c"),
        "-Wl,-Bsymbolic",
        "-o",
        tmp_path / "it.so",
    )
    firmware = ctypes.CDLL(str(tmp_path / "it.so"))
    firmware.on_sample.restype, said = (
        ctypes.c_char_p,
        (ctypes.c_char * 64).in_dll(firmware, "warned"),
    )
    firmware.on_start()
    for sample in A[:5]:
        firmware.on_example(sample.tobytes(), 8, b"new")
    assert firmware.on_sample(A[5].tobytes(), 8) == b"new" and not said.value
    for sample in A[5:]:
        firmware.on_example(sample.tobytes(), 8, b"twin")
    assert said.value == b"new"


POWER_CUTS = r"""
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include "staer_flash.h"

static uint8_t flash[2][STAER_COPY_BYTES], saved[2][STAER_COPY_BYTES];
static uint8_t states[2][STAER_STATE_ROOM], sample[STAER_CHANNELS * STAER_HEIGHT * STAER_WIDTH];
static staer_net net;
static staer_learner learner;
static int current, backwards;
static long power, outcomes[2];
static jmp_buf cut;

/* The byte at which the power fails has only some of its bits changed. */
static void change(uint8_t *byte, int to) {
    const int changing = power-- ? 0xff : rand();
    *byte = (uint8_t)((*byte & ~changing) | (to & changing));
    if (power == -1) longjmp(cut, 1);
}
const uint8_t *board_flash(int copy) { return flash[copy]; }
void board_erase(int copy) {
    for (int i = 0; i < STAER_COPY_BYTES; i++)
        change(flash[copy] + (backwards ? STAER_COPY_BYTES - 1 - i : i), 0xff);
}
void board_write(int copy, uint32_t at, const void *data, uint32_t bytes) {
    for (uint32_t i = 0; i < bytes; i++, at++)
        change(flash[copy] + at, flash[copy][at] & ((const uint8_t *)data)[i]);
}

static void boot(void) {
    staer_load(&net, staer_weights, staer_weights_bytes);
    staer_learn(&learner, &net, staer_rule, staer_rule_bytes);
    staer_restore_copy(&learner, &current);
}
static int holds(const uint8_t *state) {
    uint32_t bytes;
    const void *own = staer_state(&learner, &bytes);
    return !memcmp(own, state, bytes);
}
static void note(uint8_t *state) {
    uint32_t bytes;
    const void *own = staer_state(&learner, &bytes);
    memcpy(state, own, bytes);
}

/* Returns whether the save was finished. */
static int save_with(long bytes, const char *name) {
    memcpy(flash, saved, sizeof flash);
    boot();
    note(states[0]);
    staer_run(&net, sample, 1);
    if (staer_teach(&learner, name)) exit(3);
    note(states[1]);
    power = bytes;
    if (setjmp(cut)) return 0;
    if (staer_save_copy(&learner, &current)) exit(4);
    return 1;
}

int main(void) {
    const char *names[] = {"b", "a", "b", "c", "0"};
    memset(saved, 0xff, sizeof saved);
    memset(sample, 3, sizeof sample);
    for (int n = 0; n < 5; n++, backwards = n / 2 % 2) {
        for (long bytes = 0, is_done = 0; !is_done; bytes++) {
            is_done = save_with(bytes, names[n]);
            boot();
            if (!holds(states[1]) && (is_done || !holds(states[0]))) return 1;
            outcomes[holds(states[1])]++;
        }
        memcpy(saved, flash, sizeof flash);
    }
    flash[current][40] ^= 1; /* the newest copy decays, and the one before it counts */
    boot();
    printf("%ld %ld %d", outcomes[0], outcomes[1], STAER_COPY_BYTES);
    if (!holds(states[0])) return 1;

    /* The state of a later version is refused, and is not overwritten. */
    memcpy(flash, saved, sizeof flash);
    flash[0][4] = flash[1][4] = 2;
    memcpy(saved, flash, sizeof flash);
    power = -2;
    boot();
    if (staer_save_copy(&learner, &current) != STAER_FULL) return 5;
    if (memcmp(flash, saved, sizeof flash)) return 6;
    board_erase(0), board_erase(1);
    boot();
    return staer_save_copy(&learner, &current) != STAER_OK;
}
"""


def test_a_power_cut_at_any_byte_of_a_save_leaves_the_old_state_or_the_new(tmp_path):
    sources = written(learning_model(new_classes=4), tmp_path)
    (sources / "main.c").write_text(POWER_CUTS)
    call("cc", *WARNINGS, *CHECKS, *sources.glob("*.c"), "-o", tmp_path / "cuts")
    old, new, erased = map(int, call(tmp_path / "cuts").stdout.split())
    assert old > 5 * erased and new >= 5


LEARNER = """
    static staer_learner learner;
    uint32_t bytes;
    const char *name = (const char *)0x60000000;
    staer_learn(&learner, &net, staer_rule, staer_rule_bytes);
    *port = staer_restore(&learner, name, (uint32_t)*port) + staer_teach(&learner, name);
    *port = staer_undo(&learner) + staer_forget(&learner, name) + staer_too_like(&learner, name);
    *port = (int32_t)staer_state(&learner, &bytes) + (int32_t)staer_examples(&learner, name);
    staer_run("""


@pytest.mark.parametrize("level", ["-Os", "-O2"])
@pytest.mark.parametrize(
    "case", ["by layer", "bursts that fill a cell", "adaptive, with long samples"]
)
def test_firmware_has_the_stated_sizes_with_a_learner_and_without(case, level, tmp_path):
    needs("arm-none-eabi-gcc")
    model = learning_model(case)
    sources, stated = written(model, tmp_path), fit_on_part(model, "stm32f746")
    flags = level, "-ffunction-sections", "-fcallgraph-info=su"
    call("arm-none-eabi-gcc", *M7, *flags, "-c", *sources.glob("*.c"), cwd=sources)
    assert_as_stated(model, sources, *sources.glob("*.o"))
    flash, ram = linked(sources, *sources.glob("*.o"), main=MAIN.replace("    staer_run(", LEARNER))
    assert flash <= stated.flash_bytes + stated.learner_flash_bytes
    assert ram == stated.ram_bytes + stated.learner_ram_bytes
    assert deepest_stack(sources) < STACK_BYTES
