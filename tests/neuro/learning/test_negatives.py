import numpy as np
import pytest

import staer_neuro as staer
from staer_datasets.negatives import coloured_noise, negatives, over_background, total_level
from staer_frontend import MelBank
from staer_neuro.learning.augment import augment
from staer_neuro.networks.runtime import from_bundle
from staer_neuro.recipe.recipe import ResolvedAugmentation
from staer_neuro.runs.store import Run


def rng():
    return np.random.default_rng(0)


def words(count=40):
    """A sound in steps 10 to 29, which rises in pitch. Each sample has a loudness of its own."""
    samples = np.zeros((count, 40, 32, 1, 1), np.uint8)
    for step in range(20):
        samples[:, 10 + step, step : step + 4] = 180 + np.arange(count)[:, None, None, None]
    return samples


def decibels(features):
    return 10 * np.log10(np.mean(2.0 ** (features / 8), axis=tuple(range(1, features.ndim))))


@pytest.mark.parametrize("source", ["sound", "sensor", "spikes", "events"])
def test_no_negative_is_a_sample_or_stronger_than_one(source):
    samples = words()
    made = negatives(samples, source, 300, rng())
    assert made.shape == (300, *samples.shape[1:]) and made.dtype == np.uint8
    assert not {each.tobytes() for each in made} & {each.tobytes() for each in samples}
    assert len({each.tobytes() for each in made}) > 100 and made.max() < 250


def test_a_partial_event_keeps_a_tenth_to_two_fifths_of_the_event():
    made = negatives(words(1), "events", 200, rng())
    kept = [(each == 180).any(axis=(1, 2, 3)).sum() for each in made if (each == 180).any()]
    assert (min(kept), max(kept)) == (2, 8)


def test_a_sensors_negatives_rest_where_the_sensor_does():
    made = negatives(words() // 2 + 100, "sensor", 100, rng())
    assert (made[:, :10] == 100).all() and (made[:, 10:] != 100).any()


def test_coloured_noise_has_the_given_level_and_many_colours():
    noise = coloured_noise(np.full(200, 150.0), 50, 32, rng()).mean(axis=1)
    np.testing.assert_allclose(total_level(noise), 150, atol=5)
    assert np.ptp(noise[:, 0] - noise[:, -1]) > 100


def test_background_is_mixed_into_sounds_down_to_the_stated_ratio():
    samples = np.repeat(words(1), 400, axis=0)
    mixed = augment(samples, ResolvedAugmentation(signal="sound", snr=5), rng())
    ratios = decibels(samples) - decibels(mixed[:, :10])
    assert 1 < ratios.min() < 5 and ratios.max() > 50 and np.median(ratios) < 25


def test_a_recorded_background_mixes_as_the_sounds_themselves_do():
    bank, (first, second) = MelBank(), rng().normal(0, [[300], [500]], (2, 16000))
    one, other, both = (
        bank.frames(x.astype(np.int16)[:, None])[None, ..., None, None]
        for x in (first, second, first + second)
    )
    mixed = over_background(np.repeat(one, 20, axis=0), other, "sound", rng())
    assert set(np.round(decibels(mixed) - decibels(both))) == {0, -6}


def test_noise_adds_events_anywhere_at_up_to_the_stated_mean():
    noisy = augment(np.zeros((300, 4, 2, 8, 8), np.uint8), ResolvedAugmentation(noise=0.5), rng())
    means = noisy.mean(axis=(1, 2, 3, 4))
    assert 0.4 < means.max() < 0.6 and means.min() == 0 and noisy.any(axis=0).all()


def test_training_makes_the_users_background_look_like_no_class(tmp_path):
    """The background shakes the axis along which one of the classes moves."""
    time, random = np.linspace(0, 1, 20)[:, None], rng()

    def write(folder, clip):
        for number in range(24):
            (place := tmp_path / "data" / folder).mkdir(parents=True, exist_ok=True)
            np.save(place / f"{number}.npy", clip + random.normal(0, 0.05, clip.shape))

    def lead(name, **settings):
        settings |= {"width": 32, "depth": 2, "epochs": 80, "head": "trained", "deploy": "integer"}
        staer.train(tmp_path / "data", tmp_path / name, rate=50, **settings)
        bundle, run = staer.open_bundle(tmp_path / name / "bundles/task-01"), Run(tmp_path / name)
        assert bundle.manifest.classes == ["a", "b"]
        logits = from_bundle(bundle).run(run.background(1)).logits.mean(axis=1)
        return np.ptp(logits, axis=1).mean()

    write("a", np.sin(np.pi * time) * [1, 0])
    write("b", np.sin(np.pi * time) * [0, 1])
    write("_background_", np.sin(5 * np.pi * time) * [1, 0])
    assert lead("with") < lead("without", **{"augment.negatives": 0}) / 3
