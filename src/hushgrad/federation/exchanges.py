"""The order in which analyses' steps are played, and how one budget is shared between them."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from hushgrad.analyses.analysis import Analysis, Step
from hushgrad.data.site_data import People

# Several analyses share a budget of about this many units, which is fine enough for any share.
_UNITS = 500_000


class Part(NamedTuple):
    """A step of the analysis with this index. `spend` is in units of the whole study's budget."""

    analysis: int
    step: Step[Any]
    spend: int


class Exchange(NamedTuple):
    """One round. Under local noise several may feed one sum, and the last of them `closes` it."""

    parts: tuple[Part, ...]
    closes: bool = True

    @property
    def people(self) -> People:
        return self.parts[0].step.people

    @property
    def trains(self) -> bool:
        return self.parts[0].step.trains

    @property
    def keeps_sites(self) -> bool:
        """Whether its sum must be over the same sites as that of every other such exchange."""
        return self.people == "all" and not self.parts[0].step.by_site


def exchanges_of(analyses: Sequence[Analysis[Any, Any]]) -> list[Exchange]:
    """Steps over all people share exchanges. Those over the training people follow, and then the test's."""
    queues = [deque(_parts(index, each, len(analyses))) for index, each in enumerate(analyses)]
    exchanges: list[Exchange] = []
    while waiting := [queue for queue in queues if queue]:
        together = [queue for queue in waiting if queue[0].step.people == "all"]
        chosen = together or [min(waiting, key=lambda queue: queue[0].step.people == "test")]
        exchange = Exchange(tuple(queue.popleft() for queue in chosen))
        if analyses[0].context.local and exchange.people != "test":
            exchanges += [exchange._replace(closes=False)] * (exchange.parts[0].spend - 1)
        exchanges.append(exchange)
    return exchanges


def budget_of(spends: Sequence[tuple[People, int]]) -> int:
    """What the person who pays most pays. Each is either trained on or tested on."""
    return max(sum(spend for people, spend in spends if people != other) for other in ("training", "test"))


def _parts(index: int, analysis: Analysis[Any, Any], count: int) -> list[Part]:
    steps = analysis.steps()
    own = budget_of([(step.people, step.spend) for step in steps])
    units = 1 if count == 1 else max(round(_UNITS * analysis.context.share / own), 1)
    return [Part(index, step, units * step.spend) for step in steps]
