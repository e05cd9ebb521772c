import struct

import numpy as np
import pytest

from hushgrad.data.dataset import load_dataset
from hushgrad.data.options import Roles
from hushgrad.errors import DataError
from support.idx_files import write_idx, write_images


@pytest.mark.parametrize("suffixes", [[""], [".gz"], ["", ".gz"]])
def test_a_folder_brings_its_own_test_split(suffixes, tmp_path):
    for suffix in suffixes:
        train, _ = write_images(tmp_path, "train", 60, suffix)
        test, labels = write_images(tmp_path, "t10k", 7, suffix, seed=1)
    dataset = load_dataset(tmp_path)
    centred = train - train.mean(axis=0)
    expected = (test - train.mean(axis=0)) / centred.std()
    assert (dataset.shape, dataset.classes, len(dataset.train)) == ((1, 4, 5), ("0", "1", "2"), 60)
    np.testing.assert_allclose(dataset.test.features, expected.reshape(7, 20), atol=1e-5)
    np.testing.assert_array_equal(dataset.test.labels, labels)


def test_a_folder_with_no_test_files_is_split(tmp_path):
    write_images(tmp_path, "train", 60)
    test = load_dataset(tmp_path).test
    assert len(test) == 12
    np.testing.assert_array_equal(np.sign(test.features[:, 0].round(3)), test.labels - 1)


def test_private_images_have_no_effect_on_the_recipe(tmp_path):
    images, labels = write_images(tmp_path, "train", 60)
    write_images(tmp_path, "t10k", 7)
    before = load_dataset(tmp_path, public_slice=True)
    public = (before.recipe.pixels.features(images)[:, None] == before.public.features).all(2).any(1)
    images[~public], labels[~public] = 255, 9
    write_idx(tmp_path / "train-images-idx3-ubyte", images)
    write_idx(tmp_path / "train-labels-idx1-ubyte", labels)
    after = load_dataset(tmp_path, public_slice=True)
    assert (public.sum(), len(after.train)) == (15, 45)
    assert (after.recipe, after.notes) == (before.recipe, before.notes)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train-images-idx3-ubyte", b"<html>", "not an IDX file"),
        ("train-images-idx3-ubyte", struct.pack(">4I", 0x803, 60, 4, 5) + bytes(100), "shorter"),
        ("train-images-idx3-ubyte", struct.pack(">4I", 0x803, 2**31, 2**31, 5), "limit"),
        ("train-labels-idx1-ubyte", struct.pack(">2I", 0x801, 3) + bytes(3), "each of 60 images"),
        ("t10k-labels-idx1-ubyte", b"", "no file of images"),
        ("other-train-images-idx3-ubyte", b"", "several sets"),
    ],
)
def test_broken_folders_are_refused_with_the_cause(name, content, message, tmp_path):
    write_images(tmp_path, "train", 60)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        load_dataset(tmp_path)


def test_digits_need_no_file_and_take_no_label():
    dataset = load_dataset(None)
    assert (len(dataset.train) + len(dataset.test), dataset.shape) == (1797, (1, 8, 8))
    with pytest.raises(ValueError, match="for tables"):
        load_dataset(None, Roles(label="y"))
