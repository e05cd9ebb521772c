import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from hushgrad.data.images.decoding import read_picture
from hushgrad.errors import DataError
from support.pictures import save

# Four colours in quadrants, which survive JPEG and a palette.
COLOURS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [240, 240, 240]]], np.uint8)
RGB = COLOURS.repeat(16, 0).repeat(16, 1)
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


def quadrants(path):
    return read_picture(path, 32, 32)[:, 8::16, 8::16].transpose(1, 2, 0).astype(int)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "a.png"), ("RGB", "a.jpg"), ("CMYK", "a.jpg"), ("RGBA", "a.png"), ("P", "a.png")],
)
def test_every_way_to_store_colours_reads_alike(mode, name, tmp_path):
    picture = Image.fromarray(RGB).resize((96, 64), Image.Resampling.NEAREST)
    path = save(tmp_path / name, picture.quantize(4) if mode == "P" else picture.convert(mode), quality=95)
    np.testing.assert_allclose(quadrants(path), COLOURS, atol=4)


def test_a_wrong_suffix_does_no_harm(tmp_path):
    np.testing.assert_array_equal(quadrants(save(tmp_path / "a.jpg", RGB, format="PNG")), COLOURS)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_a_photograph_is_turned_upright(orientation, turns, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / "a.jpg", np.rot90(RGB, turns), exif=exif, quality=95)
    np.testing.assert_allclose(quadrants(path), COLOURS, atol=4)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_spoilt_exif_data_does_no_harm(name, tmp_path):
    path = save(tmp_path / name, RGB, exif=b"Exif\0\0spoilt by an editor", quality=95)
    np.testing.assert_allclose(quadrants(path), COLOURS, atol=4)


@pytest.mark.parametrize("factor", [257, 16, 4, 1])
def test_sixteen_bits_keep_their_shades_however_many_are_used(factor, tmp_path):
    path = save(tmp_path / "a.png", RAMP.astype(np.uint16) * factor)
    np.testing.assert_array_equal(read_picture(path, 16, 16), [RAMP] * 3)


def test_what_is_transparent_does_not_show(tmp_path):
    alpha = np.array([[0, 255], [255, 255]], np.uint8).repeat(16, 0).repeat(16, 1)
    expected = np.vstack([[[128] * 3], COLOURS.reshape(4, 3)[1:]]).reshape(2, 2, 3)
    palette = Image.fromarray(RGB).quantize(4)
    np.testing.assert_array_equal(quadrants(save(tmp_path / "a.png", np.dstack([RGB, alpha]))), expected)
    path = save(tmp_path / "b.png", palette, transparency=palette.getpixel((0, 0)))
    np.testing.assert_array_equal(quadrants(path), expected)


def claiming(data, side):
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("a.png", lambda data: data[: len(data) // 2], "is damaged"),
        ("a.jpg", lambda data: data[:-200], "is damaged"),
        ("a.png", lambda data: b"", "not a PNG or JPEG"),
        ("a.gif", lambda data: data, "not a PNG or JPEG"),
        ("a.png", lambda data: claiming(data, 9000), "has 9,000 by 9,000 pixels"),
        ("a.png", lambda data: claiming(data, 10**6), "has 1,000,000 by 1,000,000 pixels"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(name, spoil, message, tmp_path):
    path = save(tmp_path / name, np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8))
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(DataError, match=message):
        read_picture(path, 32, 32)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(["a.png", "a.jpg"]), st.floats(0, 0.999), st.integers(1, 255))
def test_any_changed_byte_gives_a_picture_or_a_clear_error(tmp_path_factory, name, place, flip):
    path = save(tmp_path_factory.getbasetemp() / name, RGB)
    data = bytearray(path.read_bytes())
    data[int(place * len(data))] ^= flip
    path.write_bytes(data)
    try:
        assert read_picture(path, 8, 8).shape == (3, 8, 8)
    except DataError as error:
        assert str(error).startswith(("is damaged", "is not a PNG", "has "))
