import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from hushgrad.data.rows import Rows
from hushgrad.simulation import dealing
from hushgrad.simulation.settings import Settings


def people(count):
    return Rows({}, {}, np.arange(count), pl.Series(np.arange(count)).cast(pl.String))


def dealt(labels, **settings):
    """The training clients, where one more person is held out."""
    classes = np.append(labels, 0)
    tested = np.arange(len(classes)) == len(labels)
    return dealing.dealt(people(len(classes)), tested, classes, Settings(**settings), by_key=False).training


@given(
    labels=st.lists(st.integers(0, 2), min_size=1, max_size=60),
    share=st.floats(0, 1),
    dirichlet=st.none() | st.sampled_from([0.001, 0.5, 100]),
)
def test_every_row_has_one_client_and_every_client_a_row(labels, share, dirichlet):
    count = max(int(share * len(labels)), 1)
    clients = dealt(labels, clients=count, dirichlet=dirichlet)
    held = [clients.rows_of(client).tolist() for client in range(len(clients))]
    assert len(held) == count and all(held)
    assert sorted(row for rows in held for row in rows) == list(range(len(labels)))


def test_a_small_dirichlet_concentration_gives_a_class_to_few_clients():
    labels = np.arange(10_000) % 10

    def largest_share(dirichlet):
        clients = dealt(labels, dirichlet=dirichlet)
        table = [np.bincount(labels[clients.rows_of(client)], minlength=10) for client in range(10)]
        return np.max(table, axis=0).mean() / 1000

    assert largest_share(None) < 0.15 and largest_share(0.05) > 0.6


def test_sites_are_clients_and_one_without_training_rows_is_none():
    sites, tested = np.array([3, 0, 3, 2, 1, 3, 0]), np.arange(7) >= 4
    data = dealing.at_sites(people(7), tested, sites, list("abcd"), keep_empty=False)
    assert data.names == ("a", "c", "d", "b") and len(data.training) == 3
    assert [data.training.rows_of(client).tolist() for client in range(3)] == [[1], [3], [0, 2]]
    assert [data.test.rows_of(client).tolist() for client in range(4)] == [[6], [], [5], [4]]
