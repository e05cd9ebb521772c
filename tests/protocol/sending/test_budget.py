"""Runs add up in epsilon and in delta, and a coordinator cannot choose the total of either."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hushgrad as hg
from hushgrad.privacy.ledger import Ledger, Run
from hushgrad.protocol.sender_terms import Terms
from hushgrad.protocol.sending.budget import Budget
from support.groups import Consortium

UPDATE = np.ones(3)


def secure_dp(epsilon, delta=1e-6):
    return hg.SecureDP(epsilon=epsilon, delta=delta, rounds=1, clip=1)


@pytest.fixture
def sites_and_terms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sites = Consortium(secure_dp(1))
    sites.group.save("group")
    sites.identities[0].save("site.key")
    sites.key.public_key.save("to.pub")
    files = {"to": Path("to.pub"), "identity": Path("site.key"), "group": Path("group")}
    return sites, Terms(state=Path("state"), budget=4, **files)


def test_a_coordinator_cannot_raise_the_total_delta_by_many_small_runs(sites_and_terms):
    sites, terms = sites_and_terms
    sites.codec = secure_dp(0.01)
    sender = terms.sender_for(sites.codec)
    for number in range(10):
        sender.send(UPDATE, sites.open(UPDATE, run=f"run {number}"))
    with pytest.raises(hg.BudgetExceeded, match="past this sender's `delta` of 1e-05"):
        sender.send(UPDATE, sites.open(UPDATE, run="one more"))


@pytest.mark.parametrize("epsilons", [(1, 3), (3, 1)])
@pytest.mark.parametrize("by_terms", [False, True])
def test_runs_whose_epsilons_fit_the_budget_are_admitted(sites_and_terms, epsilons, by_terms):
    sites, terms = sites_and_terms

    def send(epsilon, delta=1e-6):
        sites.codec = secure_dp(epsilon, delta)
        sender = terms.sender_for(sites.codec) if by_terms else sites.sender(0, budget=4)
        sender.send(UPDATE, sites.open(UPDATE, run=f"at {epsilon}"))
        return sender

    if by_terms:
        with pytest.raises(hg.MessageError, match=r"asks for delta 0\.001"):
            send(1, delta=1e-3)
    *_, last = map(send, epsilons)
    assert (last.spent, last.delta) == (4, 1e-5 if by_terms else 2e-6)
    with pytest.raises(hg.BudgetExceeded, match="past the budget of 4"):
        send(0.5)


@given(
    runs=st.lists(st.tuples(st.sampled_from([0.25, 1, 3]), st.sampled_from([1e-9, 1e-6, 1e-3])), max_size=8),
    stated=st.sampled_from([0, 2e-6, 1e-2]),
)
def test_a_run_is_refused_only_past_a_stated_limit_and_the_delta_covers_all_that_left(runs, stated):
    ledger, epsilons, deltas = Ledger(), [], []
    for number, (epsilon, delta) in enumerate(runs):
        budget = Budget(secure_dp(epsilon, delta), 4, stated, False)
        promised = budget.delta(ledger)
        if sum(epsilons) + epsilon > 4 or 0 < stated < math.fsum([*deltas, delta]):
            with pytest.raises(hg.BudgetExceeded):
                budget.charge(ledger, Run(str(number)))
            continue
        ledger = budget.charge(ledger, Run(str(number)))
        epsilons.append(epsilon)
        deltas.append(delta)
        assert math.fsum(deltas) <= min(promised, budget.delta(ledger)) * (1 + 1e-12)
