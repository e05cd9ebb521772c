"""Lists a folder of pictures, with a subfolder for each class, as a table."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePath

import polars as pl

from hushgrad.data.parsing.cells import quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.errors import DataError

FILE, LABEL, SUBFOLDER = "file", "label", "subfolder"
SUFFIXES = (".png", ".jpg", ".jpeg")
_TRAINING, TEST_FOLDERS = {"train", "training"}, {"test", "testing", "val", "valid", "validation"}


def read_folder(folder: Path) -> tuple[dict[str, Coded], list[str], bool]:
    """The columns, notes, and whether the classes are divided between folders such as train/ and test/.

    The columns are each picture's file, its class, and the subfolder of its class that holds it. A picture
    that is in no such subfolder has its own file there.
    """
    files, others = [], Counter[str]()
    for name in _names(folder):
        if name.lower().endswith(SUFFIXES):
            files.append(name)
        else:
            others[PurePath(name).suffix.lower() or "no suffix"] += 1
    if not files:
        has = f", only {quoted(others)}. For a table, name the file itself" if others else ""
        raise DataError(f"{folder} has no PNG or JPEG pictures{has}")
    paths = [name.split("/") for name in sorted(files)]
    # Even an empty one counts, so that no one picture decides how the others are divided.
    sides = {each.name for each in folder.iterdir() if each.name.lower() in _TRAINING | TEST_FOLDERS}
    tops = sides | {path[0] for path in paths if len(path) > 1}
    # A class may well be called train, but it holds no classes of its own.
    divided = any(len(path) > 2 and path[0].lower() in _TRAINING for path in paths) or (
        len(sides) > 1 and sides == tops
    )
    if divided and tops != sides:
        raise DataError(
            f"{folder} has {quoted(sorted(tops - sides))} beside {quoted(sorted(sides))}, so it is unclear "
            "which folders are the classes; name the folder that holds those"
        )
    within = [path[divided:] for path in paths]
    columns = {
        FILE: ["/".join(path) for path in paths],
        LABEL: [path[0] if len(path) > 1 else "" for path in within],
        SUBFOLDER: [
            own[1] if len(own) > 2 else "/".join(path) for own, path in zip(within, paths, strict=True)
        ],
    }
    note = f"Files left out for not being PNG or JPEG: {others.total():,} ({quoted(others)})."
    coded = {name: Coded.of(pl.Series(cells, dtype=pl.String)) for name, cells in columns.items()}
    return coded, [note] * bool(others), divided and len(sides) > 1


def _names(folder: Path, prefix: str = "") -> Iterator[str]:
    """All files below, less those that systems and editors hide there."""
    with os.scandir(folder) as entries:
        shown = [each for each in entries if not each.name.startswith((".", "__MACOSX"))]
    for entry in shown:
        if entry.name.encode(errors="replace").decode() != entry.name:
            raise DataError(f"the name of {entry.path!a} is not UTF-8; rename it")
        if not entry.is_dir():
            yield prefix + entry.name
        elif entry.is_symlink():
            raise DataError(f"{entry.path} is a link to another folder; move or copy the pictures here")
        else:
            yield from _names(Path(entry.path), f"{prefix}{entry.name}/")
