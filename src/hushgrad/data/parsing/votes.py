"""Decisions about a private table that no one person can turn.

Each is a count of people, which adding or removing a person changes by at most one. Between the counts that
mean no and those that mean yes lie counts that are refused. So of two tables that differ in one person,
either both get the same answer, or one is refused on its own machine before anything has left it.
"""

from hushgrad.errors import DataError

# So few people never have a say, and so many always do.
NO_SAY = 2
QUORUM = 5


def no_say(private: bool) -> int:
    """How many people are ignored. Among rows that are not private, everyone has a say."""
    return NO_SAY if private else 0


def carried(support: float, too_close: str, private: bool = True) -> bool:
    """Whether `support` is a clear yes. Raises `too_close` as a DataError unless it is a clear no."""
    if private and NO_SAY < support < QUORUM:
        raise DataError(too_close)
    return support > no_say(private)
