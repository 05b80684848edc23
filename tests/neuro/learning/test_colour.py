import numpy as np

from staer_neuro.learning.augment import augment
from staer_neuro.recipe import ResolvedAugmentation

PICTURE = np.random.default_rng(0).integers(90, 130, (6, 6, 3), np.uint8)


def recoloured(picture, strength):
    samples = np.tile(np.atleast_3d(picture).transpose(2, 0, 1), (600, 1, 1, 1, 1))
    changed = augment(samples, ResolvedAugmentation(colour=strength), np.random.default_rng(1))
    return changed[:, 0].astype(float)


def test_brightness_changes_by_up_to_the_given_share_and_one_image_in_ten_turns_grey():
    changed = recoloured(PICTURE, 0.3)
    brightness = changed.mean(axis=(1, 2, 3)) / PICTURE.mean()
    np.testing.assert_allclose([brightness.min(), brightness.max()], [0.7, 1.3], atol=0.01)
    assert 0.07 < (np.ptp(changed, axis=1).max(axis=(1, 2)) == 0).mean() < 0.13


def test_a_grey_image_changes_its_contrast_and_keeps_its_pattern():
    grey = PICTURE[..., 0]
    changed = recoloured(grey, 0.3).reshape(600, -1)
    contrast = changed.std(axis=1) / changed.mean(axis=1) / (grey.std() / grey.mean())
    np.testing.assert_allclose([contrast.min(), contrast.max()], [0.7, 1.3], atol=0.05)
    assert np.corrcoef(grey.ravel(), changed)[0].min() > 0.99
