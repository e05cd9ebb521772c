"""A sender's budget: which messages its ledger still has room for."""

from hushgrad.base.checks import number_in
from hushgrad.codecs.base import MIN_EPSILON, Codec
from hushgrad.errors import BudgetExceeded, StateError
from hushgrad.privacy.ledger import Ledger, Run, fits

MAX_BUDGET, MAX_DELTA = 1e15, 0.5


class Budget:
    """The most (epsilon, delta) that a ledger may reach under one codec. With no delta, epsilon decides."""

    def __init__(self, codec: Codec, epsilon: float | None, delta: float, waive_privacy: bool) -> None:
        self._method, self._charge, self._waive_privacy = codec.name, codec.charge, waive_privacy
        self.epsilon, self._stated_delta = 0.0, number_in("delta", delta, 0, MAX_DELTA)
        if self._charge is None:
            if epsilon is not None or delta:
                raise ValueError(
                    f"the method {codec.name} gives no privacy, so it can keep no budget or delta"
                )
            return
        own = self._charge.epsilon
        self.epsilon = own if epsilon is None else number_in("budget", epsilon, MIN_EPSILON, MAX_BUDGET)

    def delta(self, ledger: Ledger) -> float:
        """The stated delta, or else that of the runs so far and of those that still fit under this codec."""
        if self._stated_delta or self._charge is None:
            return self._stated_delta
        room = max(self.epsilon - ledger.total(), 0) / self._charge.epsilon
        return min(ledger.reserved_delta + room * self._charge.delta, MAX_DELTA)

    def spent(self, ledger: Ledger) -> float:
        total = ledger.spent(self._stated_delta)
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
        if not fits(total := after.total(self._stated_delta), self.epsilon):
            raise BudgetExceeded(
                f"{what} would bring the total to {total:g}, past the budget of {self.epsilon:g} "
                f"({ledger.spent(self._stated_delta):g} is spent)"
            )
        if not fits(after.reserved_delta, most := self._stated_delta or MAX_DELTA):
            raise BudgetExceeded(
                f"with {what} the total delta would be {after.reserved_delta:g}, past this sender's `delta` "
                f"of {most:g}"
            )
        return after
