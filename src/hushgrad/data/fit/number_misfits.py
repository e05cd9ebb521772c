"""Numbers in other units or codes, against a declared range or against the same column elsewhere.

`values` are one for each person, in rising order. `benchmarks/tables/misfits.py` tries the constants.
"""

from collections.abc import Iterator

import numpy as np

from hushgrad.base.buffers import F64, Array
from hushgrad.data.fit.misfit import Misfit
from hushgrad.data.options import FILL_IN
from hushgrad.data.parsing.numbers import far_outside
from hushgrad.data.parsing.votes import QUORUM
from hushgrad.data.preprocess.columns import NumberColumn
from hushgrad.data.preprocess.placeholders import is_code
from hushgrad.data.schema.schema import Range

# These are placeholders only against a declared range.
_SMALL_CODES = (0, -1, -7, -8, -9, 9, 97, 98)
# A placeholder is held by this share of the people, and by so many times those who lie outside beside it.
_PILE_SHARE, _PILE_OVER_TAIL = 0.03, 5
# The size of a column is that of nearly all its values.
_NEARLY_ALL = 0.95
# So many people show the shape of a column. Fewer show only that it is far from a narrow one.
_SHAPE = 20
# A column is in a sliver of its range if it reaches only one part in so many: with a long tail, and without.
_SLIVER_WITH_TAIL, _SLIVER = 300, 20
# Without a long tail, the median is this share of the column's size. It is 0.23 for times at a constant risk.
_NO_TAIL = 0.4
# A narrow column's deviation is under this share of its mean. It is 0.58 for an even spread from 0.
_NARROW = 0.45
# In other units, the deviation's share of the mean grows by less than this factor.
_SAME_SHAPE = 1.6
_CONVERT = "If it is in other units, convert it"


def is_placeholder(values: F64) -> Array:
    """Whether each value is one that people write for a missing one."""
    return np.isin(values, _SMALL_CODES) | is_code(values)


def against_range(name: str, values: F64, declared: Range) -> Iterator[Misfit]:
    """What plainly contradicts a declared range."""
    low, high = declared
    expected = f"should lie between {low:g} and {high:g}"
    outside = (values < low) | (values > high)
    codes = np.unique(values).tolist() if high - low == 1 else []
    if codes in ([low + 1, high + 1], [low - 1, high - 1]) and outside.sum() >= max(QUORUM, len(values) / 10):
        found = f"{expected}, but holds the codes {codes[0]:g} and {codes[1]:g}"
        yield Misfit(name, found, "Say what each stands for", values={f"{each:g}": FILL_IN for each in codes})
        return
    for code in _piles(values, outside, declared):
        found = f"{expected}, but {(values == code).sum():,} of {len(values):,} people have {code:g}"
        advice = "If that stands for a missing value, say so"
        yield Misfit(name, found, advice, missing=(f"{code:.10g}",), by_size=True)
    kept = ~(outside & is_placeholder(values))
    values, outside = values[kept], outside[kept]
    if outside.sum() >= (~outside).sum() + QUORUM:
        found = f"{expected}, but {outside.sum():,} of {len(values):,} people are outside that"
    elif _in_a_sliver(np.abs(values[values != 0]), max(abs(low), abs(high))):
        found = f"{expected}, but fills only a sliver of that"
    else:
        return
    yield Misfit(name, f"{found}: {most_of(values)}", _CONVERT, f"{{}} * {FILL_IN}", by_size=True)


def _piles(values: F64, outside: Array, declared: Range) -> Iterator[float]:
    """A code that is far outside is read as missing anyway, but a 0 may be meant, and so may most cells."""
    coded = outside & is_placeholder(values)
    for code, count in zip(*np.unique_counts(values[coded]), strict=True):
        beside = outside & ~coded & ((values < declared[0]) == (code < declared[0]))
        # Values in other units may all lie between a code and the range. Then the code is their mode.
        tail = (
            beside.sum()
            if 2 * beside.sum() < (~coded).sum()
            else np.unique_counts(values[beside]).counts.max(initial=0)
        )
        harmless = code != 0 and far_outside(np.array([code]), declared)[0] and 2 * count < len(values)
        if not harmless and count >= max(QUORUM, _PILE_SHARE * len(values), _PILE_OVER_TAIL * tail):
            yield float(code)


def _in_a_sliver(sizes: F64, reach: float) -> bool:
    """A range is often wide for the sake of a long tail, such as that of incomes, which a site may lack."""
    if len(sizes) < _SHAPE or len(np.unique(sizes)) < QUORUM:
        return False
    middle, size = np.quantile(sizes, [0.5, _NEARLY_ALL])
    return bool(size * (_SLIVER if middle >= _NO_TAIL * size else _SLIVER_WITH_TAIL) < reach)


def against_scale(values: F64, centre: float, scale: float, *, rough: bool = False) -> bool:
    """Whether `values` plainly lie on another scale than a column of this mean and deviation.

    Other units change both by one factor, where other people change mostly the mean. A `rough` mean may be
    noisy, or the middle of a declared range.
    """
    sizes = np.abs(values[values != 0])
    if len(sizes) < QUORUM or not centre or values[0] == values[-1] or 0.6 < np.median(values) / centre < 1.7:
        return False
    own, narrow, many = NumberColumn.trimmed("", values), scale < _NARROW * abs(centre), len(sizes) >= _SHAPE
    size = max(float(np.quantile(sizes, _NEARLY_ALL)), abs(own.centre))
    # Children among adults are smaller too, but vary more for their size.
    shrunk = own.scale * abs(centre) < _SAME_SHAPE * scale * abs(own.centre) or size < abs(centre) / 15
    # A long tail can put a mean far above most people, but then it shows in `values` too.
    variation = own.scale / abs(own.centre or own.scale)
    telling = narrow or variation < _NARROW or (many and (variation < 2 * _NARROW or not rough))
    # Noise can put a mean anywhere within a wide scale.
    if (
        shrunk
        and telling
        and not (rough and scale > abs(centre))
        and size < abs(centre) / (4 if narrow else 10)
    ):
        return True
    beyond = int((sizes > 4 * (abs(centre) + scale)).sum())
    if own.scale > 3 * scale and beyond >= len(values) - beyond + QUORUM:
        return True
    # Inches among centimetres, or degrees Fahrenheit among degrees Celsius.
    factor = own.centre / centre
    apart = abs(own.centre - centre) > 3 * (own.scale + scale) and not 0.5 < factor < 2
    return bool(many and apart and factor > 0 and 1 / _SAME_SHAPE < own.scale / scale / factor < _SAME_SHAPE)


def all_far(values: F64, centre: float, scale: float) -> bool:
    """Whether a few values, too few to refuse, are all far from a column of this mean and deviation."""
    sizes = np.abs(values[values != 0])
    small = (sizes < abs(centre) / 10) & (scale < abs(centre))
    return 0 < len(values) == len(sizes) < QUORUM and bool(
        (small | (sizes > 4 * (abs(centre) + scale))).all()
    )


def other_units(name: str, values: F64, centre: float, where: str) -> Misfit:
    """What to say when `against_scale` holds."""
    found = f"lies on another scale than {where}, where it is around {centre:.3g}: {most_of(values)}"
    return Misfit(name, found, _CONVERT, f"{{}} * {FILL_IN}", by_size=True)


def most_of(values: F64) -> str:
    low, high = np.quantile(values, [1 - _NEARLY_ALL, _NEARLY_ALL], method="nearest")
    return f"most have {low:g} to {high:g}"
