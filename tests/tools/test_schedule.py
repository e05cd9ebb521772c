from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrad.privacy.ledger import Ledger
from hushgrad.simulation.settings import Settings
from hushgrad.tools.schedule import schedule_for


def rounds_by_client(schedule):
    return Counter(client for index in range(schedule.rounds) for client in schedule.cohort(index))


@given(
    method=st.sampled_from(["private", "sqsgd"]),
    clients=st.integers(1, 400),
    per_row=st.booleans(),
    rounds=st.none() | st.integers(1, 150),
    cohort=st.none() | st.integers(1, 500),
    epsilon=st.floats(0.01, 1e7),
    delta=st.sampled_from([0.0, 1e-6]),
)
def test_no_client_is_scheduled_past_its_total(method, clients, per_row, rounds, cohort, epsilon, delta):
    who = "per-row" if per_row else clients
    settings = Settings(clients=who, rounds=rounds, cohort=cohort, epsilon=epsilon, delta=delta)
    schedule = schedule_for(method, settings, clients, size=1000)
    counts = rounds_by_client(schedule)
    assert Ledger(((schedule.epsilon, max(counts.values())),)).spent(delta) <= epsilon * (1 + 1e-12)
    assert schedule.budget == epsilon and schedule.updates == counts.total()
    assert rounds in (None, schedule.rounds)
    assert all(0 < len(schedule.cohort(index)) <= (cohort or clients) for index in range(schedule.rounds))
    assert cohort or len(counts) == clients


@given(clients=st.integers(1, 50), rounds=st.integers(1, 30), cohort=st.integers(1, 50))
def test_a_cohort_returns_if_a_later_round_has_its_clients(clients, rounds, cohort):
    schedule = schedule_for("plain", Settings(rounds=rounds, cohort=cohort), clients, size=10)
    for index in range(rounds):
        later = {client for after in range(index + 1, rounds) for client in schedule.cohort(after)}
        assert schedule.cohort_returns(index) != later.isdisjoint(schedule.cohort(index))


def test_a_crowd_spends_its_whole_default_budget_on_one_report_each():
    schedule = schedule_for("private", Settings(clients="per-row"), 60_000, size=7850)
    assert (schedule.epsilon, schedule.budget, schedule.rounds) == (8, 8, 100)
    assert set(rounds_by_client(schedule).values()) == {1}


def test_a_delta_buys_larger_reports_for_the_same_total():
    pure, tight = (
        schedule_for("private", Settings(epsilon=4.775, rounds=100, delta=delta), 10, size=10).epsilon
        for delta in (0.0, 1e-6)
    )
    assert (pure, tight) == pytest.approx((0.04775, 0.1), rel=1e-3)


@pytest.mark.parametrize(("method", "clients"), [("private", 999), ("sqsgd", 10), ("sqsgd", 60_000)])
def test_users_data_never_gets_a_meaningless_epsilon_by_default(method, clients):
    with pytest.raises(ValueError, match="no default: give `epsilon`"):
        schedule_for(method, Settings(clients=clients), clients, size=1000)
