"""Reads a PNG or JPEG file as a viewer would show it: upright, in 8-bit colour, and at a given size."""

import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin

from hushgrad.base.buffers import Array
from hushgrad.errors import DataError

# Decoded, so many take 320 MB. Pillow itself begins to warn at 89 million.
MAX_PIXELS = 80_000_000
# Drawings on a clear ground may be black or white, and both show against grey.
_GROUND = (128, 128, 128, 255)
_DECODERS = {b"\x89P": PngImagePlugin.PngImageFile, b"\xff\xd8": JpegImagePlugin.JpegImageFile}


def read_picture(path: Path, height: int, width: int) -> Array:
    """Bytes of shape (3, height, width). Raises DataError with what is wrong, and without the file's name."""
    try:
        with path.open("rb") as file:
            # Naming the decoder keeps a file from choosing another of Pillow's, whatever its suffix.
            if (decoder := _DECODERS.get(file.read(2))) is None:
                raise DataError("is not a PNG or JPEG picture")
            file.seek(0)
            picture: Image.Image = decoder(file)
            if picture.width * picture.height > MAX_PIXELS:
                size = f"{picture.width:,} by {picture.height:,}"
                raise DataError(f"has {size} pixels, and the limit is {MAX_PIXELS:,} in all")
            picture.load()
            # A viewer shows a picture whose EXIF data is spoilt.
            with suppress(SyntaxError, TypeError, ValueError, struct.error):
                ImageOps.exif_transpose(picture, in_place=True)
            return _resized(_opaque(picture), height, width)
    except (DataError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise DataError(f"cannot be opened ({error.strerror})") from error
    except Exception as error:  # Decoders raise many kinds.
        raise DataError(f"is damaged ({error!s:.80})") from error


def from_array(pixels: Array, height: int, width: int) -> Array:
    """The like for bytes of shape (1 or 3, any height, any width)."""
    picture = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    return _resized(picture, height, width)


def _resized(picture: Image.Image, height: int, width: int) -> Array:
    """The whole of a grey or RGB picture, stretched to the shape (3, height, width)."""
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC))
    return np.broadcast_to(np.atleast_3d(pixels).transpose(2, 0, 1), (3, height, width))


def _opaque(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):
        # Scanners put 10, 12 or 14 bits into 16. Pillow's own conversion would turn all above 255 white.
        pixels = np.asarray(picture)
        bits = max(int(pixels.max()).bit_length(), 8)
        return Image.fromarray((pixels >> (bits + bits % 2 - 8)).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, _GROUND), picture.convert("RGBA"))
    return picture if picture.mode in ("L", "RGB") else picture.convert("RGB")
