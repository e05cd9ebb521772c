"""Tiles of a matrix product, whose sums stay in vector registers.

The arrays are matrices in C order. A tile may reach past the target's edges, and touches nothing there.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hushgrad.base.prefetch import LINE
from hushgrad.base.simd import VECTOR_BYTES, Lanes, emit_prefetch

TILE_ROWS, TILE_BYTES = 4, 2 * VECTOR_BYTES
"""Eight vectors of sums keep the multipliers busy. A tile's shape changes no result."""
BAND_TERMS = 6
"""A band's factors and sums then fill the 32 registers that go with the widest vectors."""
DOT_COLUMNS = 6 if VECTOR_BYTES == 64 else 3
"""Each dot product has a register to itself, and a quarter of them is left for the loads."""
_FUSED = ("contract",)


class _Matrix:
    """An argument of an intrinsic, in the code that is being emitted."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self._builder, self._data = builder, array.data
        self.height, self.width = cgutils.unpack_tuple(builder, array.shape)
        self.number, self.zero = array.data.type.pointee, self.width.type(0)
        self.tile_lanes = Lanes(builder, 8 * TILE_BYTES // kind.dtype.bitwidth)
        self._line = 32 * LINE // kind.dtype.bitwidth

    def at(self, row: Any, column: Any) -> Any:
        return self._builder.gep(self._data, [self._builder.add(self._builder.mul(row, self.width), column)])

    def prefetch(self, first: Any, rows: range, column: Any, lanes: Lanes) -> None:
        """Hints for the `lanes` from `column`, in these `rows` counted from `first`. They may lie outside."""
        for step in rows:
            address = self.at(self._builder.add(first, first.type(step)), column)
            for lane in range(0, lanes.count, self._line):
                emit_prefetch(self._builder, self._builder.gep(address, [first.type(lane)]))

    def prefetch_share(self, first: Any, count: int, tile_row: Any, column: Any, lanes: Lanes) -> None:
        """Each tile that works on `count` rows from `first` asks for half as many of the rows after them.

        Memory is then kept busy during all the tiles' arithmetic, not only during the first one's.
        """
        builder, share = self._builder, -(-count // 2)
        asked = builder.mul(builder.udiv(tile_row, first.type(TILE_ROWS)), first.type(share))
        self.prefetch(builder.add(first, asked), range(count, count + share), column, lanes)

    def rows(self, first: Any, count: int) -> list[Any]:
        """`count` indices from `first`. Past the end, the last row is done again."""
        builder, last = self._builder, self._builder.sub(self.height, first.type(1))
        indices = [builder.add(first, first.type(step)) for step in range(count)]
        return [builder.select(builder.icmp_signed("<", index, last), index, last) for index in indices]


def _unpacked(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    pairs = zip(signature.args, arguments, strict=True)
    return [
        _Matrix(context, builder, *pair) if isinstance(pair[0], types.Array) else pair[1] for pair in pairs
    ]


def _alike(*arrays: Any) -> bool:
    return all(each.layout == "C" and each.dtype == arrays[0].dtype for each in arrays)


def _plus_product(builder: Any, total: Any, left: Any, right: Any, flags: tuple[str, ...] = _FUSED) -> Any:
    return builder.fadd(total, builder.fmul(left, right, flags=flags), flags=flags)


def _emit_copy(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    panels, right, line, row, column = _unpacked(context, builder, signature, arguments)
    whole, source, place = panels.tile_lanes, right.at(row, column), panels.at(line, panels.zero)
    whole.up_to(builder.sub(right.width, column), lambda lanes: whole.store(lanes.load(source), place))


@intrinsic  # type: ignore[untyped-decorator]
def copy_to_panel(_: Any, panels: Any, right: Any, line: Any, row: Any, column: Any) -> Any:
    """Fill `panels[line]`, which is as wide as a tile, from `right[row, column:]` and then with zeros."""
    return (types.void(panels, right, *[types.intp] * 3), _emit_copy) if _alike(panels, right) else None


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    target, left, panels, place, numbers, fused = _unpacked(context, builder, signature, arguments)
    scale, most, weight = map(panels.tile_lanes.splat, cgutils.unpack_tuple(builder, numbers))
    (row, column, line), whole = cgutils.unpack_tuple(builder, place), panels.tile_lanes
    rows, start = target.rows(row, TILE_ROWS), panels.at(line, panels.zero)
    sums = [cgutils.alloca_once_value(builder, whole.of(panels.number)(None)) for _ in rows]

    def add_terms(flags: tuple[str, ...]) -> None:
        with cgutils.for_range(builder, left.width) as loop:
            values = whole.load(builder.gep(start, [builder.mul(loop.index, line.type(whole.count))]))
            for total, each in zip(sums, rows, strict=True):
                factor = whole.splat(builder.load(left.at(each, loop.index)))
                builder.store(_plus_product(builder, builder.load(total), factor, values, flags), total)

    def scaled(total: Any) -> Any:
        total = total if target.number == panels.number else builder.fpext(total, whole.of(target.number))
        total = builder.fmul(scale, total)
        for order, bound in ("<", most), (">", builder.fneg(most)):
            total = builder.select(builder.fcmp_ordered(order, total, bound), total, bound)
        return builder.fmul(weight, total)

    def add_sums(lanes: Lanes) -> None:
        for step, total in enumerate(sums):
            each = builder.add(row, row.type(step))
            with builder.if_then(builder.icmp_signed("<", each, target.height), likely=True):
                address = target.at(each, column)
                lanes.store(builder.fadd(lanes.load(address), scaled(builder.load(total))), address)

    target.prefetch(row, range(TILE_ROWS, 2 * TILE_ROWS), column, whole)
    with builder.if_else(fused) as branches:
        for branch, flags in zip(branches, (_FUSED, ()), strict=True):
            with branch:
                add_terms(flags)
    whole.up_to(builder.sub(target.width, column), add_sums)


@intrinsic  # type: ignore[untyped-decorator]
def add_tile(_: Any, target: Any, left: Any, panels: Any, place: Any, numbers: Any, fused: Any) -> Any:
    """Add a tile of `weight * clip(scale * (left @ panel), -most, most)`.

    `place` has the corner's row and column, and the line of `panels` at which the panel starts. `numbers` has
    `scale`, `most` and `weight`, which take the target's type.
    """
    others = types.UniTuple(types.intp, 3), types.UniTuple(target.dtype, 3), types.boolean
    fits = _alike(target) and _alike(left, panels)
    return (types.void(target, left, panels, *others), _emit_tile) if fits else None


def _emit_band(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    target, left, right, row, first = _unpacked(context, builder, signature, arguments)
    rows, terms, whole = target.rows(row, TILE_ROWS), right.rows(first, BAND_TERMS), target.tile_lanes

    def factor(row: Any, step: int) -> Any:
        inside = builder.icmp_signed("<", builder.add(first, first.type(step)), right.height)
        return builder.select(inside, builder.load(left.at(row, terms[step])), left.number(0))

    factors = [[whole.splat(factor(each, step)) for each in rows] for step in range(BAND_TERMS)]

    def add_terms(lanes: Lanes, column: Any) -> None:
        right.prefetch_share(first, BAND_TERMS, row, column, lanes)
        sums = [lanes.load(target.at(each, column)) for each in rows]
        for term, own in zip(terms, factors, strict=True):
            values = lanes.load(right.at(term, column))
            sums = [
                _plus_product(builder, total, each, values) for total, each in zip(sums, own, strict=True)
            ]
        for each, total in zip(rows, sums, strict=True):
            lanes.store(total, target.at(each, column))

    whole.along(target.width, add_terms)


@intrinsic  # type: ignore[untyped-decorator]
def add_band(_: Any, target: Any, left: Any, right: Any, row: Any, first: Any) -> Any:
    """Add `BAND_TERMS` terms of `left @ right`, from `first`, to `TILE_ROWS` whole rows from `row`."""
    fits = _alike(target, left, right)
    return (types.void(target, left, right, types.intp, types.intp), _emit_band) if fits else None


def _emit_dots(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    target, left, right, row, column = _unpacked(context, builder, signature, arguments)
    rows, columns = left.rows(row, TILE_ROWS), right.rows(column, DOT_COLUMNS)
    whole = Lanes(builder, target.tile_lanes.count // 2)
    sums = [[cgutils.alloca_once_value(builder, whole.of(left.number)(None)) for _ in columns] for _ in rows]

    def add_terms(lanes: Lanes, term: Any) -> None:
        right.prefetch_share(column, DOT_COLUMNS, row, term, lanes)
        lines = [lanes.load(right.at(each, term)) for each in columns]
        for totals, each in zip(sums, rows, strict=True):
            factors = lanes.load(left.at(each, term))
            for total, line in zip(totals, lines, strict=True):
                builder.store(_plus_product(builder, builder.load(total), factors, line), total)

    whole.along(left.width, add_terms)
    for totals, each in zip(sums, rows, strict=True):
        for total, place in zip(totals, columns, strict=True):
            builder.store(whole.total(builder.load(total)), target.at(each, place))


@intrinsic  # type: ignore[untyped-decorator]
def write_dot_tile(_: Any, target: Any, left: Any, right: Any, row: Any, column: Any) -> Any:
    """Write the tile of `left @ right.T` whose corner is at `row` and `column`."""
    fits = _alike(target, left, right)
    return (types.void(target, left, right, types.intp, types.intp), _emit_dots) if fits else None
