"""From the keywords of a call to its tables, and to how each is read."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, TypeAlias

from hushgrad.base.named_values import as_path, keywords_of, settings_from
from hushgrad.data.io.frames import TableFrame, is_frame
from hushgrad.data.io.table import TableFile, TableSource
from hushgrad.data.mapping.site_map import with_map
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import quoted, typed_text

# A pandas or polars frame, or a path.
Data: TypeAlias = Any
READING = [name for name in keywords_of(Reading) if name != "files"]


def refuse_unknown(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            hint = "".join(f"; did you mean `{each}`?" for each in get_close_matches(name, known, 1))
            raise TypeError(f"there is no keyword `{name}`{hint}")


def source_of(data: Data, site: str | None = None, every_row: bool = False) -> TableSource:
    if isinstance(data, str | os.PathLike):
        return TableFile(as_path(data), site)
    if not is_frame(data):
        raise TypeError(f"a table is a pandas or polars DataFrame, or a path, not {type(data).__name__}")
    return TableFrame(data, site or "the frame", every_row)


def sources_of(data: Data | Sequence[Data] | Mapping[str, Data]) -> list[TableSource]:
    """A site is named by its key, by its file's stem, or else by its place."""
    if isinstance(data, Mapping):
        names = list(map(typed_text, data))
        for name in names:
            if not (name.isprintable() and name.strip()) or names.count(name) > 1:
                raise ValueError(f"each site needs a printable name of its own, not {name!r:.120}")
        return list(map(source_of, data.values(), names))
    if isinstance(data, list | tuple):
        return [source_of(each, f"site {at}" if is_frame(each) else None) for at, each in enumerate(data, 1)]
    return [source_of(data)]


def as_text(cells: Any) -> Any:
    """Columns and cells are known by their text, though a frame may have the column 0 or the value True."""
    cells = cells.tolist() if hasattr(cells, "tolist") else cells
    if isinstance(cells, list | tuple | set):
        return list(map(as_text, cells))
    return typed_text(cells) if isinstance(cells, int | float) else cells


def reading_of(keywords: Mapping[str, Any], sources: Sequence[TableSource]) -> Reading:
    """`map` and `encoding` are for all tables, or by site. There, the key None stands for all others."""
    own = {name: value for name, value in keywords.items() if name in READING}
    encoding_of, map_of = (_by_site(name, own.pop(name, None), sources) for name in ("encoding", "map"))
    shared = settings_from(Reading, own | {"missing": as_text(own.get("missing"))})

    def of_site(site: str | None) -> Reading:
        reading = replace(shared, encoding=encoding_of[None]) if None in encoding_of else shared
        if path := map_of.get(site, map_of.get(None)):
            reading = with_map(reading, as_path(path))
        return replace(reading, encoding=encoding_of[site]) if site and site in encoding_of else reading

    sites = sorted(filter(None, {*encoding_of, *map_of}))
    return replace(of_site(None), files=tuple((site, of_site(site)) for site in sites))


def _by_site(setting: str, given: Any, sources: Sequence[TableSource]) -> dict[str | None, str]:
    found, stems = given if isinstance(given, Mapping) else {None: given}, [each.stem for each in sources]
    by_site = {as_text(site): value for site, value in found.items() if value is not None}
    for site, value in by_site.items():
        if site is not None and stems.count(site) != 1:
            raise ValueError(
                f"`{setting}` names {site!r}, which must be one table's name: {quoted(stems) or 'none'}"
            )
        if not isinstance(value, str | os.PathLike):
            raise TypeError(f"`{setting}` takes text or a path for each site, not {type(value).__name__}")
    return by_site
