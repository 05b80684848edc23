"""Images of every depth, and those that hold no picture."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from samples import patterns, write_images
from staer_datasets import DataError, load_dataset
from staer_datasets.samples import read_samples

# The second is dark, and must stay darker than the first.
PICTURES = np.stack([patterns(1, 0)[0], patterns(1, 1)[0] // 8])
PICTURES[:, 0, 0] = 255, 31


def write(root, name, encode):
    for split in ("train", "test"):
        for label, picture in enumerate(PICTURES):
            (root / split / str(label)).mkdir(parents=True)
            Image.fromarray(encode(picture)).save(root / split / str(label) / name)
    return root


def ink(colour):
    return lambda picture: np.dstack([np.full((6, 6, 3), colour, np.uint8), picture])


@pytest.mark.parametrize(
    ("name", "encode", "expected"),
    [
        ("a.tiff", lambda p: p / np.float32(255), PICTURES),
        ("a.tiff", lambda p: p.astype(np.float32), PICTURES),
        ("a.png", lambda p: p * np.uint16(257), PICTURES),
        ("a.png", lambda p: p.astype(np.uint16), PICTURES),
        ("a.png", lambda p: np.rint(p * (4095 / 255)).astype(np.uint16), PICTURES),
        ("a.png", ink(255), PICTURES),
        ("a.png", ink(0), 255 - PICTURES),
    ],
)
def test_the_picture_is_read_on_one_scale_in_training_and_alone(tmp_path, name, encode, expected):
    dataset = load_dataset(write(tmp_path, name, encode))
    np.testing.assert_array_equal(dataset.train.read()[:, 0, 0], expected)
    alone = read_samples(tmp_path / "test/1" / name, dataset.preprocessing).frames
    np.testing.assert_array_equal(alone[0, 0, 0], expected[1])


@pytest.mark.parametrize(
    ("name", "encode", "words"),
    [
        ("a.tiff", lambda p: p / np.float32(128) - 1, "floats from 0 to 1"),
        ("a.tiff", lambda p: p * np.float32("nan"), "floats from 0 to 1"),
        ("a.tiff", lambda p: p * np.int32(1000), "8 or 16 bits"),
    ],
)
def test_pixels_of_no_known_scale_are_refused_by_name(tmp_path, cli, name, encode, words):
    assert cli("inspect", write(tmp_path, name, encode)).refused(f"0/{name}", words)


def test_16_bit_colour_that_pillow_would_leave_black_is_refused(tmp_path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in PICTURES[0])
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 6, 6, 16, 2, 0, 0, 0))
    content = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows))
    (write_images(tmp_path, ["a"]) / "train/a/deep.png").write_bytes(content + chunk(b"IEND", b""))
    with pytest.raises(DataError, match=r"deep\.png: has 16 bits"):
        load_dataset(tmp_path)


def test_jfif_files_are_read(tmp_path):
    jfif, jpeg = (write_images(tmp_path / s[1:], ["a", "b"], suffix=s) for s in (".jfif", ".jpg"))
    assert load_dataset(jfif).fingerprint() == load_dataset(jpeg).fingerprint()


def test_images_without_a_picture_are_named_but_do_not_flood(tmp_path, caplog):
    caplog.set_level("WARNING", "staer")
    data = write_images(tmp_path, ["a", "b"])
    load_dataset(data)
    assert not caplog.records
    Image.fromarray(PICTURES[0, :1]).save(data / "train/a/row.png")
    for i in range(30):
        Image.new("L", (6, 6), 7).save(data / f"train/b/flat{i}.png")
    load_dataset(data)
    assert "row.png: is one line" in caplog.text and "flat0.png: is read as one flat" in caplog.text
    assert len(caplog.records) == 6 and "26 more" in caplog.text
