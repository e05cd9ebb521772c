"""The task and the guarantee in plain words, for a report and for a site that is deciding whether to join."""

import math

from hushgrad.data.schema.schema import Description
from hushgrad.report.protection import WEAK_EPSILON

SCORE_NAMES = {"auc": "AUC", "accuracy": "Accuracy", "r2": "R\u00b2", "concordance": "Concordance"}
SCORE_MEANINGS = {
    "auc": "the chance that the model ranks someone in a class above someone outside it; 0.5 is guessing",
    "accuracy": "the share of test rows whose likeliest class is the right one",
    "r2": "the share of the label's variance that the model explains; 0 is always saying the mean",
    "concordance": "the chance that, of two people, the one with the earlier event has the higher risk; "
    "0.5 is guessing",
}
_CLASSES_SHOWN = 10


def score_form(name: str) -> str:
    """How to format a score."""
    return ".1%" if name == "accuracy" else ".3f"


def task_in_words(description: Description) -> str:
    label, classes, count = description.label, description.classes, len(description.columns)
    if description.task == "time":
        what = f"the time {label!r} until {description.event!r} is {classes[1]!r}"
    elif description.task == "number":
        what = f"the number {label!r}"
    else:
        named = (
            " or ".join(map(repr, classes)) if len(classes) <= _CLASSES_SHOWN else f"{len(classes)} classes"
        )
        what = f"{label!r} ({named})"
    return f"It predicts {what} from {count:,} column{'s' * (count != 1)}."


def guarantee(epsilon: float | None, delta: float | None, description: Description | None) -> list[str]:
    """What a secure sum promises each person."""
    if epsilon is None:
        return [
            "There is no epsilon. No noise is added, so the sums and the model can show what one person's "
            "rows hold."
        ]
    if description and description.person:
        unit = f"one person, with all rows that have the same {description.person!r}"
    else:
        unit = "one row, which is taken to be one person. Someone with several rows has less protection"
    return [
        f"The unit of protection is {unit}. A person at two sites counts as two people.",
        *_bound(epsilon, delta or 0, "Adding or removing any one person"),
    ]


def local_guarantee(epsilon: float, delta: float | None) -> list[str]:
    """What local privacy promises each client."""
    unit = "The unit of protection is one client, with all its rows."
    return [unit, *_bound(epsilon, delta or 0, "Changing a client's data in any way")]


def _bound(epsilon: float, delta: float, change: str) -> list[str]:
    stated = f"Epsilon is {epsilon:,.6g} and delta is {delta:g}, for the whole run."
    if epsilon > WEAK_EPSILON:
        return [f"{stated} An epsilon above about {WEAK_EPSILON} is no meaningful guarantee."]
    # Rounded up, so that the words never promise more than the figure.
    factor = math.ceil(100 * math.exp(epsilon)) / 100
    slack = f", apart from a probability of 1 in {math.floor(1 / delta + 1e-6):,}" if delta else ""
    return [
        f"{stated} {change} makes no result more than {factor:,.2f} times as likely"
        f"{slack}. A lower epsilon protects more."
    ]


def readers(epsilon: float | None, sites: int, has_keepers: bool) -> list[tuple[str, str]]:
    """Who can read what in a study."""
    sums = "Sums over the sites" + (", with noise" if epsilon else "")
    if epsilon:
        trust = "The epsilon holds even if it is dishonest, together with any one site"
    else:
        trust = "That relies on it to follow the protocol"
    pair = " With two sites, that lets each work out the other's part." if sites == 2 else ""
    rows = [
        ("The coordinator", f"{sums}, and no single site's part. {trust}."),
        ("The sites", f"The model in each round, and the results.{pair}"),
        ("The store or network", "Which keys wrote, when, and how many bytes. All else is sealed."),
    ]
    kept = "Which sites answered, and the results. Each site's part stays hidden while one keeper is honest."
    return rows + [("The keepers", kept)] * has_keepers
