"""Options that several commands share."""

from enum import StrEnum


class Method(StrEnum):
    plain = "plain"
    ternary = "ternary"
    multilevel = "multilevel"
    sqsgd = "sqsgd"
    private = "private"
