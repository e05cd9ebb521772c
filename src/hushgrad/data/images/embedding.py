"""Turns the pictures that a table names into embeddings: once, and each by itself."""

import hashlib
import logging
import os
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from hushgrad.base.buffers import F32, Array
from hushgrad.base.threads import run_all
from hushgrad.data.images import scattering
from hushgrad.data.images.backbone import Backbone
from hushgrad.data.io.picture_folder import SUFFIXES
from hushgrad.data.io.table import Table
from hushgrad.data.parsing.cells import as_text
from hushgrad.data.preprocess.preprocessor import MAX_FEATURE_VALUES
from hushgrad.data.preprocess.whitening import unit_rows
from hushgrad.data.rows import Rows
from hushgrad.data.schema.pictures import MAX_BACKBONE_WIDTH, Pictures
from hushgrad.errors import DataError, MisfitError

_AT_ONCE, _FAULTS_SHOWN, _SECONDS_BETWEEN_NEWS = 16, 5, 15
_LOG = logging.getLogger("hushgrad.progress")


class Encoder(NamedTuple):
    """Makes an array of `shape` from each picture of `size` pixels. With no `encode` it stays as it is."""

    size: tuple[int, int]
    shape: tuple[int, ...]
    encode: Callable[[Array], F32] | None = None
    threaded: bool = True

    @classmethod
    def of_pixels(cls, height: int = scattering.SIDE, width: int = scattering.SIDE) -> Self:
        return cls((height, width), (3, height, width))

    def checking(self) -> Self:
        """One that only finds out whether the pictures can be read."""
        return self._replace(shape=(0,), encode=lambda batch: np.empty((len(batch), 0), np.float32))


SCATTERING = Encoder((scattering.SIDE,) * 2, (scattering.WIDTH,), scattering.scattered)


def encoder_of(pictures: Pictures | None, folder: Path | None) -> Encoder | None:
    """What was agreed on. Raises DataError unless `folder` holds the backbone that this takes, if any."""
    if pictures is None or pictures.digest is None:
        if folder:
            why = "the pictures get fixed wavelet features" if pictures else "no pictures are used"
            raise DataError(f"`backbone` does not apply here: {why}")
        return SCATTERING if pictures else None
    wanted = f"the pretrained network whose digest is {pictures.digest}"
    if folder is None:
        raise DataError(f"the pictures need {wanted}. Name its folder with `backbone`")
    backbone = Backbone(folder)
    if backbone.digest != pictures.digest:
        raise DataError(f"the pictures need {wanted}, but {folder} holds {backbone.digest}")
    if backbone.width != pictures.width:
        raise DataError(f"{folder} gives {backbone.width:,} features, and not {pictures.width:,}")
    # PyTorch has threads of its own.
    return Encoder((backbone.side,) * 2, (backbone.width,), backbone.embedded, threaded=False)


def pictures_in(column: str, folder: Path | None) -> Pictures:
    """What to agree on, given the backbone's `folder`, if any."""
    if folder is None:
        return Pictures(column=column, features="scattering")
    backbone = Backbone(folder)
    if backbone.width > MAX_BACKBONE_WIDTH:
        raise DataError(f"{folder} gives {backbone.width:,} features; the limit is {MAX_BACKBONE_WIDTH:,}")
    return Pictures(column=column, features="backbone", digest=backbone.digest, width=backbone.width)


def picture_columns(table: Table) -> list[str]:
    """Those whose first cell names a picture's file."""
    firsts = {name: as_text(cells.cells(slice(0, 1))).item() for name, cells in table.columns.items()}
    return [name for name, cell in firsts.items() if cell.lower().endswith(SUFFIXES)]


def with_files(rows: Rows, column: str, folder: Path | None, encoder: Encoder) -> Rows:
    """`rows` with the pictures that their `column` names, which must be within any `folder`.

    That column then holds a hash of each picture's pixels, by which it is known under any name.
    """
    from hushgrad.data.images.decoding import read_picture  # tables need not wait for Pillow

    names = [name.replace("\\", "/") for name in rows.categories[column]]
    root, faults = folder and folder.resolve(), list[str]()

    def read(row: int) -> Array:
        try:
            return read_picture(_located(names[row], root), *encoder.size)
        except DataError as error:
            faults.append(
                f"{names[row]!r:.200} {error}" if names[row] else f"a row has nothing in {column!r}"
            )
            return np.zeros((3, *encoder.size), np.uint8)

    with warnings.catch_warnings():
        # They are about a file's EXIF data, and do not say which file's.
        warnings.filterwarnings("ignore", module="PIL")
        encoded = _with_pictures(rows, column, read, encoder, faults)
    if faults:
        listed = [f"  {fault}" for fault in sorted(faults)[:_FAULTS_SHOWN]]
        more = [f"  and {len(faults) - len(listed):,} more"] * (len(faults) > len(listed))
        heading = f"pictures{f' in {folder}' if folder else ''} cannot be used. Mend or remove them:"
        raise MisfitError("\n".join([heading, *listed, *more]))
    return encoded


def with_arrays(rows: Rows, column: str, images: Array, encoder: Encoder) -> Rows:
    """The like for grey or RGB bytes of shape (count, channels, height, width)."""
    from hushgrad.data.images.decoding import from_array

    return _with_pictures(rows, column, lambda row: from_array(images[row], *encoder.size), encoder, ())


def _with_pictures(
    rows: Rows, column: str, read: Callable[[int], Array], encoder: Encoder, faults: Sequence[str]
) -> Rows:
    count, digests = len(rows), [""] * len(rows)
    if count > (most := MAX_FEATURE_VALUES // max(int(np.prod(encoder.shape)), 1)):
        raise DataError(f"there are {count:,} pictures, and the limit for their features is {most:,}")
    encoded = np.empty((count, *encoder.shape), np.float32 if encoder.encode else np.uint8)

    told = time.monotonic()

    def work(start: int) -> None:
        nonlocal told
        if time.monotonic() > told + _SECONDS_BETWEEN_NEWS:
            told = time.monotonic()
            _LOG.info("Reading pictures: %s of %s.", f"{start:,}", f"{count:,}")
        span = slice(start, min(start + _AT_ONCE, count))
        batch = np.stack([read(row) for row in range(span.start, span.stop)])
        digests[span] = [hashlib.blake2b(each.tobytes(), digest_size=16).hexdigest() for each in batch]
        # After a fault, all that is left to do is to find the others.
        if not faults:
            encoded[span] = unit_rows(encoder.encode(batch)) if encoder.encode else batch

    run_all(work, range(0, count, _AT_ONCE), encoded.size * encoder.threaded)
    rows = replace(rows, categories={**rows.categories, column: pl.Series(digests, dtype=pl.String)})
    return replace(rows, embeddings=encoded) if encoder.encode else replace(rows, images=encoded)


def _located(name: str, root: Path | None) -> Path:
    if "\0" in name:
        raise DataError("is no file's name")
    path = Path(os.path.realpath(root / name if root else name))
    if root and not path.is_relative_to(root):
        raise DataError("leads out of the folder")
    if not path.is_file():
        raise DataError("is not a file" if path.exists() else "does not exist")
    return path
