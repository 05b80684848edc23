"""The integer front ends against floats, and `front_end.onnx` against them."""

import hashlib

import numpy as np
import onnx
import onnxruntime
import pytest

from front_ends import FRONT_ENDS, SPEECH, hard_clips, input_for
from staer_export.backends.onnx.front_end import front_end_model
from staer_frontend import MelBank, mel
from staer_hardware.signals import expected_frames, synthetic_clips

BANKS = {name: each for name, each in FRONT_ENDS.items() if isinstance(each, MelBank)}


def float_features(bank, clip):
    sound = np.concatenate([np.zeros(512), clip[:, 0]])
    ends = 512 + bank.hop * np.arange(1, len(clip) // bank.hop + 1)
    windows = np.array([sound[end - 512 : end] for end in ends]) * np.hanning(513)[:512]
    power = np.abs(np.fft.rfft(windows)[:, :256]) ** 2
    mels = 2595 * np.log10(1 + np.r_[bank.low, bank.high, np.arange(256) * bank.rate / 512] / 700)
    corners = np.linspace(*mels[:2], bank.bands + 2)
    triangles = [np.interp(mels[2:], corners[b : b + 3], [0, 1, 0]) for b in range(bank.bands)]
    # The integers have 6 fraction bits, a doubled spectrum, weights of 256 and a shift of 10.
    energy = power @ np.transpose(triangles) * 128**2 * 256 / 2**10
    return np.minimum(8 * np.log2(1 + energy / 2**bank.floor_bits), 255)


def test_the_mel_bank_is_within_a_level_of_one_in_floats():
    rng, time = np.random.default_rng(0), np.arange(16000)[:, None]
    noise = rng.normal(size=time.shape) * np.geomspace(1, 40000, len(time))[:, None]
    hum = 29000 * np.sin(time * 0.9) + rng.normal(0, 900, time.shape)
    found = []
    for clip in (np.rint(each).clip(-32768, 32767).astype(np.int16) for each in (noise, hum)):
        found.append(SPEECH.frames(clip))
        assert np.abs(found[-1] - float_features(SPEECH, clip)).max() < 1
    assert np.min(found) < 5 and np.max(found) > 250


@pytest.mark.parametrize("floor_bits", range(8, 31))
def test_the_levels_rise_by_an_eighth_of_an_octave(floor_bits):
    levels = MelBank(floor_bits=floor_bits).tables.levels
    np.testing.assert_allclose(
        8 * np.log2(1 + levels / 2**floor_bits), np.arange(255) + 0.5, atol=0.05
    )


def test_the_loudest_sound_for_each_bin_fits_32_bits_and_its_energy_64():
    tables, phases = SPEECH.tables, np.outer(np.arange(512), np.arange(256)) * np.pi / 256
    waves = np.hstack([sign * wave(phases) for wave in (np.cos, np.sin) for sign in (1, -1)])
    x = np.where(waves >= 0, -32768, 32767) * tables.hann[:, None] >> mel.WINDOW_SHIFT
    spectrum = np.array(mel._real_fft(x, tables), float)
    assert 2**29.9 < np.abs(spectrum).max() <= 2**30
    assert (spectrum**2).sum(axis=(0, 1)).max() * mel.FULL_WEIGHT / 2**mel.POWER_SHIFT < 2**61


def test_the_mel_tables_never_change():
    """Bundles store only a bank's settings. Other tables need another `kind` of front end."""
    tables = (table.astype("<i8").tobytes() for bank in BANKS.values() for table in bank.tables)
    assert hashlib.sha256(b"".join(tables)).hexdigest()[:32] == "0015ed826990493adf4d8b6accbbfc25"


def test_the_synthetic_clips_reach_nearly_every_level():
    how = input_for(SPEECH, 50)
    reached = np.unique(expected_frames(how, synthetic_clips(how)))
    assert len(reached) > 245 and (reached[0], reached[-1]) == (0, 255)


@pytest.mark.parametrize("name", FRONT_ENDS)
def test_onnx_gives_every_feature_with_integers_alone(name):
    how = input_for(FRONT_ENDS[name])
    model, clips = front_end_model(how.front_end, how.steps), hard_clips(how)
    onnx.checker.check_model(model, full_check=True)
    inside = onnx.shape_inference.infer_shapes(model).graph.value_info
    types = {onnx.TensorProto.DataType.Name(each.type.tensor_type.elem_type) for each in inside}
    assert types <= {"INT64", "UINT64", "BOOL"}
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for length in {len(clip) for clip in clips}:
        batch = [clip for clip in clips if len(clip) == length]
        (frames,) = session.run(None, {"samples": np.stack(batch)})
        np.testing.assert_array_equal(frames, expected_frames(how, batch))
