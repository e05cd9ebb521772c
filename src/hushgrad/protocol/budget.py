"""A sender's budget: which messages its ledger still has room for."""

from hushgrad.base.checks import number_in
from hushgrad.codecs.base import MIN_EPSILON, Codec
from hushgrad.errors import BudgetExceeded, StateError
from hushgrad.privacy.ledger import Ledger, Run, fits

MAX_BUDGET, MAX_DELTA = 1e15, 0.5


class Budget:
    """The most (epsilon, delta) that a ledger may reach under one codec."""

    def __init__(self, codec: Codec, epsilon: float | None, delta: float, waive_privacy: bool) -> None:
        self._method, self._charge, self._waive_privacy = codec.name, codec.charge, waive_privacy
        self.epsilon, self.delta = 0.0, number_in("delta", delta, 0, MAX_DELTA)
        if self._charge is None:
            if epsilon is not None or delta:
                raise ValueError(
                    f"the method {codec.name} gives no privacy, so it can keep no budget or delta"
                )
            return
        own = self._charge.epsilon
        self.epsilon = own if epsilon is None else number_in("budget", epsilon, MIN_EPSILON, MAX_BUDGET)
        # A budget with room for several runs has room for their deltas too, unless it says otherwise.
        self.delta = self.delta or min(self._charge.delta * max(self.epsilon / own, 1), MAX_DELTA)

    def spent(self, ledger: Ledger) -> float:
        total = ledger.spent(self.delta)
        # Three reports of 0.1 have spent 0.3, not 0.30000000000000004.
        return min(total, self.epsilon) if fits(total, self.epsilon) else total

    def charge(self, ledger: Ledger, run: Run) -> Ledger:
        """The ledger with one more message on it, if that is allowed."""
        after = ledger.charged(self._charge, run)
        if self._charge is None:
            if ledger.private and not self._waive_privacy:
                raise StateError(
                    f"this sender has sent private messages, and the method {self._method} would undo their "
                    "privacy; to send all the same, set `waive_privacy`"
                )
            return after
        what = f"one more {'run' if self._charge.rounds else 'report'} at epsilon {self._charge.epsilon:g}"
        if not fits(total := after.total(self.delta), self.epsilon):
            raise BudgetExceeded(
                f"{what} would bring the total to {total:g}, past the budget of {self.epsilon:g} "
                f"({ledger.spent(self.delta):g} is spent)"
            )
        if not fits(after.reserved_delta, self.delta):
            raise BudgetExceeded(
                f"with {what} the total delta would be {after.reserved_delta:g}, past this sender's `delta` "
                f"of {self.delta:g}"
            )
        return after
