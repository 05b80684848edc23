import numpy as np
import pytest

from staer_frontend.activity_filter import cell_size, no_activity, supported
from staer_frontend.gate import Gate, GateState, sensor_levels, sound_levels

GATE = Gate(least=100, fall=4, hangover=4, shortest=2, longest=30)


def events(levels):
    """Each event's first tick, last active tick and closing tick, and whether it stands out."""
    state, found = GateState(), []
    for tick, level in enumerate(levels):
        state = GATE.after(state, level)
        if state.age and GATE.is_over(state):
            if GATE.is_event(state):
                times = tick + 1 - state.age, tick - state.quiet, tick
                found.append((*times, GATE.stands_out(state)))
            state = GATE.closed(state)
    return found


def test_an_event_ends_after_the_hangover_and_bridges_shorter_gaps():
    assert events([0, 100, 101, 900, 0, 0, 0, 900, 60, 0, 0, 0, 0, 0]) == [(2, 8, 12, True)]
    assert events([900] * 2 + [0] * 4 + [900] * 2 + [0] * 4) == [
        (0, 1, 5, False),
        (6, 7, 11, False),
    ]


def test_a_click_is_no_event():
    assert events([0, 5000, 0, 0, 0, 0, 0, 0]) == []


def test_the_tail_of_a_loud_event_does_not_prolong_it():
    assert events([8000] * 4 + [500] * 4) == [(0, 3, 7, True)]


def test_steady_noise_becomes_the_background_and_events_are_found_above_it():
    noise = [1000] * 100
    found = events(noise + [1400] * 3 + noise + [3000] * 5 + noise + [9000] * 5 + noise)
    assert found == [(0, 29, 29, False), (203, 207, 211, False), (308, 312, 316, True)]


def test_the_gate_is_as_keen_as_before_once_noise_has_stopped():
    assert events([1000] * 100 + [0] * 60 + [250] * 4 + [0] * 4)[1:] == [(160, 163, 167, True)]


def test_an_events_centre_is_where_its_energy_lies():
    state = GateState()
    for level in (640, 640, 640, 640, 6400, 6400, 6400, 640):
        state = GATE.after(state, level)
    assert state.centre == 4  # 4.96, rounded down


def test_a_sounds_level_hears_its_band_and_ignores_an_offset():
    def level(hertz):
        tone = 5000 + 1000 * np.sin(2 * np.pi * hertz * np.arange(320) / 16000)
        return sound_levels(np.rint(tone).astype(np.int16)[None], 8)[0]

    assert sound_levels(np.array([[1, 2, 10, 20, -3, -4, 99]], np.int16), 2).tolist() == [27 + 37]
    assert level(0) == 0
    assert level(750) > 8 * level(50) and level(750) > 4 * level(7000)


def test_a_sensors_level_is_its_change_and_that_of_spikes_is_their_count():
    frames = np.array([[200, 3], [190, 5], [190, 5]], np.uint8)
    assert sensor_levels(frames, are_counts=False).tolist() == [12, 0]
    assert sensor_levels(frames, are_counts=True).tolist() == [195, 195]


@pytest.mark.parametrize("blocks", [1, 9])
def test_an_event_passes_the_filter_if_a_neighbour_fired_in_this_period_or_the_last(blocks):
    rng, last, expected = np.random.default_rng(0), {}, []
    periods, x, y = np.sort(rng.integers(300, size=900)), *rng.integers((9, 6), size=(900, 2)).T
    for period, column, row in zip(periods, x, y, strict=True):
        near = [(column + i, row + j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
        expected.append(any(last.get(cell, -9) >= period - 1 for cell in near))
        last[column, row] = period
    state, passed = no_activity(9, 6), []
    for part in np.array_split(np.arange(900), blocks):
        passes, state = supported(state, periods[part], x[part], y[part])
        passed += passes.tolist()
    assert passed == expected and 200 < sum(passed) < 700


def test_the_filter_of_a_large_sensor_has_at_most_128_cells_a_side():
    assert (cell_size(128, 128), cell_size(1280, 720)) == (1, 10)
    assert no_activity(1280, 720).shape == (74, 130)
