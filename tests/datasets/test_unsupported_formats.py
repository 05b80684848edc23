"""An unsupported format is named, with advice on converting it, wherever it turns up."""

import pytest

from samples import write_images
from staer_datasets import DataError, load_dataset
from staer_datasets.preprocessing import ImageInput
from staer_datasets.samples import read_in_groups
from staer_datasets.settings import ReadingSettings

HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("IMG_1.HEIC", ("HEIC", "JPEG")),
        ("take.bag", ("ROS bags", "CSV")),
        ("take.mcap", ("ROS bags", "CSV")),
        ("take.mp4", ("Videos", "PNG")),
    ],
)
def test_a_file_or_a_folder_of_them_is_refused_with_the_conversion(tmp_path, cli, name, words):
    for label in "ab":
        (tmp_path / "data" / label).mkdir(parents=True)
        (file := tmp_path / "data" / label / name).write_bytes(HEIC)
    for path in (file, tmp_path / "data"):
        assert cli("inspect", path).refused(path, *words)
        assert cli("train", "--data", path, "--out", tmp_path / "run").refused(path, *words)


def test_photos_that_are_left_out_get_their_reason(tmp_path, caplog):
    write_images(tmp_path, "ab", splits=["train"])
    (tmp_path / "train/c").mkdir()
    for label in "ac":
        (tmp_path / "train" / label / "IMG_1.heic").write_bytes(HEIC)
    load_dataset(tmp_path)
    for place in ("train/c", "train/a/IMG_1.heic"):
        assert f"{place}. HEIC photos are not read. Convert" in caplog.text


@pytest.mark.parametrize("given", ["a.heic", "renamed.jpg", "photos"])
def test_predict_names_a_heic_photo_under_any_name(tmp_path, given):
    (tmp_path / "photos").mkdir()
    for name in ("a.heic", "renamed.jpg", "photos/a.heic"):
        (tmp_path / name).write_bytes(HEIC)
    model = ImageInput(channels=1, height=6, width=6)
    with pytest.raises(DataError, match="HEIC photos are not read"):
        list(read_in_groups(tmp_path / given, model, ReadingSettings()))
