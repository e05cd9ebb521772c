"""Which value of a status column means censored, and which is the event."""

import re
from collections.abc import Sequence

import polars as pl

from hushgrad.data.parsing.cells import category_key, quoted
from hushgrad.data.preprocess.columns import indices_in
from hushgrad.errors import DataError

# As `category_key` spells them, so "1" also stands for true and yes, and "0" for false and no.
_EVENT = ("1", "y", "event", "dead", "died", "death", "deceased", "failed", "failure", "relapse")
_CENSORED = ("0", "n", "alive", "living", "censored", "censor", "none")
_FLAGS = ("0", "1", "n", "y")
# Censoring or survival, in the Romance, Germanic and Slavic languages, Chinese, Japanese and Korean.
_NO_EVENT = re.compile(
    r"cnsr|(?<![a-z])cens(?![a-z])|(?<!li)[cz]en[sz](or|ór|ur|úr|ier)|s[ae]ns[uü]r|цензур|删失|刪失|截尾|"
    r"打ち?切|중도\s?절단|alive|survived|lebend|(?<![a-z])(viv[oa]|vivant)(?![a-z])"
)


def says_censored(name: str, values: Sequence[str]) -> bool:
    """Whether a column is named after the absence of the event, and its values do not explain themselves."""
    explained = category_key(pl.Series(values)).is_in({*_EVENT, *_CENSORED} - {*_FLAGS}).any()
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return bool(_NO_EVENT.search(words)) and not explained


def in_event_order(name: str, values: Sequence[str], event_value: str | None) -> tuple[str, ...]:
    """`values` with the one for censored first, then the event, and then any competing events.

    Raises:
        DataError: It cannot be told which is which.
    """
    keys = dict(zip(values, category_key(pl.Series(values)), strict=True))
    held = f"column {name!r} holds {quoted(values)}"
    events = [value for value in values if keys[value] in _EVENT]
    # Some programs write 1 for censored and 2 for the event.
    if event_value is None and (len(events) != 1 or ("2" in keys.values() and "0" not in keys.values())):
        raise DataError(f"{held}; say which of them is the event, with `event_value`")
    event = events[0] if event_value is None else listed_value(name, values, event_value)
    others = [value for value in values if value != event]
    censored = others if len(others) == 1 else [value for value in others if keys[value] in _CENSORED]
    if len(censored) != 1:
        raise DataError(
            f"{held}, and it is unclear which means censored; declare them with `schema`: first the value "
            "for censored, then the event, and then any competing events"
        )
    return (censored[0], event, *(value for value in others if value != censored[0]))


def listed_value(name: str, values: Sequence[str], event_value: str) -> str:
    """`event_value` as `values` spell it."""
    if (index := indices_in(pl.Series([event_value]), values, -1)[0]) < 0:
        raise DataError(f"`event_value` is {event_value!r}, but column {name!r} holds {quoted(values)}")
    return values[int(index)]
