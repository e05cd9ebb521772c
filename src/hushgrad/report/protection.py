"""What leaves a site, who can read it and what is promised, in plain words that follow from the agreement."""

import math
from collections import Counter

from hushgrad.federation.agreement import Agreement
from hushgrad.protocol.sending.member import same_holder

# Past this total, the guarantee lets an observer tell two data sets apart almost surely.
WEAK_EPSILON = 20
_BY_SITE = (
    "But leave-one-site-out takes sums with and without each site, so the coordinator can work out each "
    "site's exact part of them, and every party sees each site's scores."
)
_WHOSE = {"all": "all people", "training": "the training people", "test": "the test people"}


def hidden(method: str, epsilon: float | None, by_site: bool = False) -> str:
    """What a method hides, and from whom, in one line. Some sums may show each site's part, `by_site`."""
    if epsilon is None:
        if method == "secure" and not by_site:
            return "each site's update, from the server too; not people, from the model"
        return "updates, from eavesdroppers; nothing from the server"
    if epsilon > WEAK_EPSILON:
        return "updates, from eavesdroppers; at this epsilon, little from the server"
    if method == "secure":
        return "each person, from the server, another site and the model's users"
    return "each client's whole data, from the server and everyone else"


def shows_sites(agreement: Agreement) -> bool:
    return any(part.step.by_site for each in agreement.exchanges for part in each.parts)


def guarantee(agreement: Agreement) -> list[str]:
    """What is promised to each person, or under local noise to each client."""
    context, epsilon = agreement.context, agreement.epsilon
    if epsilon is None:
        return [
            "There is no epsilon. No noise is added, so the sums and the results can show what one "
            "person's rows hold."
        ]
    if context.local:
        unit, change = "one client, with all its rows.", "Changing a client's data in any way"
    else:
        unit, change = "one row, which is taken to be one person.", "Adding or removing any one person"
        if context.schema.person:
            unit = f"one person, with all rows that have the same {context.schema.person!r}."
        # A simulation has all the files, and counts each person once.
        unit += (
            ""
            if agreement.simulated
            else " Sites cannot compare people, so someone at two sites counts as two."
        )
    stated = f"Epsilon is {epsilon:,.6g} and delta is {context.delta:g}, for the whole run."
    if epsilon > WEAK_EPSILON:
        meaning = f"An epsilon above about {WEAK_EPSILON} is no meaningful guarantee."
    else:
        # Rounded up, so that the words never promise more than the figure.
        factor = math.ceil(100 * math.exp(epsilon)) / 100
        slack = (
            f", apart from a probability of 1 in {math.floor(1 / context.delta + 1e-6):,}"
            if context.delta
            else ""
        )
        meaning = f"{change} makes no result more than {factor:,.2f} times as likely{slack}."
        meaning += " A lower epsilon protects more."
    return [f"The unit of protection is {unit}", f"{stated} {meaning}"]


def disclosures(agreement: Agreement) -> list[str]:
    """What leaves a site under a secure sum: a line for each different step."""
    assert agreement.group is not None
    lines = []
    for analysis in agreement.analyses:
        name = f"For {analysis.name!r}: " * (len(agreement.analyses) > 1)
        for (leaves, people), count in Counter(
            (step.leaves, step.people) for step in analysis.steps()
        ).items():
            times = "once" if count == 1 else f"up to {count:,} times"
            lines.append(f"{name}{leaves.rstrip('.')} (over {_WHOSE[people]}, {times}).")
    noisy = "has noise, and " * agreement.context.private
    quorum = agreement.group.quorum
    masked = f"Each of these {noisy}is masked so that only its sum over at least {quorum} sites can be read."
    masked += f" {_BY_SITE}" * shows_sites(agreement)
    return [*lines, masked, "No row leaves, and no cell's text."]


def readers(agreement: Agreement) -> list[tuple[str, str]]:
    """Who can read what, in this group."""
    group, private = agreement.group, agreement.context.private
    assert group is not None
    named = zip(agreement.parties("members"), group.members, strict=True)
    own_site = next((name for name, key in named if same_holder(key, agreement.coordinator)), None)
    part = "noisy part" if private else "exact part"
    coordinator = ["Sums over the sites" + (", with noise." if private else ".")]
    if own_site and group.quorum == 2:
        coordinator.append(
            f"It is also the site {own_site!r}, so from a sum of two it can work out the other's {part}."
        )
    elif own_site:
        coordinator.append(f"It is also the site {own_site!r}, so it can work out the sum of the others.")
    if group.quorum < len(group.members):
        coordinator.append(
            f"By comparing sums with and without a site, it can learn about that site's {part}."
        )
    elif not (own_site and group.quorum == 2) and not shows_sites(agreement):
        coordinator.append("It sees no other site's part." if own_site else "It sees no single site's part.")
    if shows_sites(agreement):
        coordinator.append(_BY_SITE)
    elif private:
        company = ", but not if it is joined by another site" if own_site else ", together with any one site"
        keepers = ", while one keeper stays out of that" * bool(group.keepers)
        coordinator.append(f"The epsilon holds even if it is dishonest{company}{keepers}.")
    else:
        coordinator.append("That relies on it to follow the protocol.")
    pair = f" From a sum of two sites, each can work out the other's {part}." * (group.quorum == 2)
    rows = [
        ("The coordinator", " ".join(coordinator)),
        ("The sites", f"What the coordinator has found after each sum, and the results.{pair}"),
        ("The store or network", "Which keys wrote, when, and how many bytes. All else is sealed."),
    ]
    kept = (
        "Which sites answered, and the results. Each site's message stays hidden while one keeper is honest."
    )
    return rows + [("The keepers", kept)] * bool(group.keepers)
