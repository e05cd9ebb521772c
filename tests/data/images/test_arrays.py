import struct

import numpy as np
import pytest

from hushgrad.errors import DataError
from support.idx_files import write_idx, write_images
from support.tables import assert_same_rows, load


@pytest.mark.parametrize("suffixes", [[""], [".gz"], ["", ".gz"]])
def test_a_folder_brings_its_own_test_split(suffixes, tmp_path):
    for suffix in suffixes:
        train, _ = write_images(tmp_path, "train", 60, suffix)
        test, labels = write_images(tmp_path, "t10k", 7, suffix, seed=1)
    dataset = load(tmp_path, None)
    centred = train - train.mean(axis=0)
    expected = (test - train.mean(axis=0)) / centred.std()
    assert (dataset.preprocessor.shape, dataset.classes, len(dataset.train.rows)) == (
        (1, 4, 5),
        ("0", "1", "2"),
        60,
    )
    np.testing.assert_allclose(dataset.test.features, expected.reshape(7, 20), atol=1e-5)
    np.testing.assert_array_equal(dataset.test.labels, labels)


def test_a_folder_with_no_test_files_is_split(tmp_path):
    write_images(tmp_path, "train", 60)
    test = load(tmp_path, None).test
    assert len(test.rows) == 12
    np.testing.assert_array_equal(np.sign(test.features[:, 0].round(3)), test.labels - 1)


def test_a_private_image_has_no_effect_on_the_scaling_or_on_another_s_place(tmp_path):
    images, labels = write_images(tmp_path, "train", 60)
    before = load(tmp_path, None, private=True)
    write_idx(tmp_path / "train-images-idx3-ubyte", np.append(np.full_like(images[:1], 255), images, 0))
    write_idx(tmp_path / "train-labels-idx1-ubyte", np.append(labels[:1] + 9, labels))
    after = load(tmp_path, None, private=True)
    assert (after.schema, after.free, after.notes) == (before.schema, before.free, before.notes)
    assert after.fingerprint() == before.fingerprint()
    assert after.free.pixels.transform == "standard"
    assert_same_rows(after, before)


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
        load(tmp_path, None)


def test_digits_need_no_file_and_take_no_label():
    dataset = load(None, None)
    assert (len(dataset.train.rows) + len(dataset.test.rows), dataset.preprocessor.shape) == (1797, (1, 8, 8))
    with pytest.raises(ValueError, match="for tables"):
        load(None, "y")
