import logging
import math
import struct

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hushgrad as hg
from hushgrad.codecs.secure.base import GroupFrame
from hushgrad.codecs.secure.clipped_sum import clipped_sum
from hushgrad.codecs.secure.dp import SENSITIVITY
from hushgrad.model.gradients.per_person import Lookups, Outer
from hushgrad.model.weights.layout import Layout

LAYOUT = Layout.of({"matrix": np.zeros((2, 3), np.float32), "scalar": np.zeros((), np.float32)})
DTYPES = [np.float16, np.float32, np.float64, np.dtype(">f4"), np.int8, np.int64, np.uint64, np.bool_]


def batch(rows):
    return {"matrix": rows[:, :6].reshape(-1, 2, 3), "scalar": rows[:, 6]}


@st.composite
def batches(draw, people):
    rows = draw(arrays(st.sampled_from(DTYPES), (people, 7)))
    form = draw(st.sampled_from(["dense", "factored", "lookups", "bfloat16", "torch"]))
    with np.errstate(all="ignore"):
        if form == "bfloat16":
            return batch(rows.astype(np.float32).astype(ml_dtypes.bfloat16))
        if form == "torch":
            return batch(torch.from_numpy(rows.astype(np.float32)))
    if form == "lookups":
        places = draw(arrays(np.int64, (people, 2), elements=st.integers(0, 1)))
        return batch(rows) | {"matrix": Lookups(places, batch(rows)["matrix"], 2)}
    return batch(rows) | ({"matrix": Outer(rows[:, :2], rows[:, 2:5])} if form == "factored" else {})


@pytest.mark.filterwarnings("error")
@settings(max_examples=300)
@given(
    others=st.lists(st.integers(0, 4).flatmap(batches), max_size=3),
    person=batches(1),
    place=st.integers(0, 3),
    clip=st.sampled_from([1e-36, 1e-3, 1.0, 1e36]),
    reach=st.none() | st.floats(1e-300, 10),
)
def test_any_one_person_moves_what_the_noise_hides_by_at_most_the_bound(others, person, place, clip, reach):
    codec = hg.SecureDP(epsilon=1, rounds=1, clip=clip)
    scheme = codec.scheme(GroupFrame(LAYOUT, bytes(32), struct.pack("<d", reach) if reach else b"", 3, 3))
    without, with_ = (
        scheme.centres(codec.read(hg.PerPerson(each), LAYOUT))
        for each in (others, [*others[:place], person, *others[place:]])
    )
    assert np.linalg.norm(with_ - without) <= math.hypot(1, 0.2) + 1e-12 < SENSITIVITY


def test_each_person_is_clipped_as_a_whole_and_one_who_is_not_finite_counts_as_zero():
    rows = np.random.default_rng(0).normal(size=(2500, 7))
    expected = (rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 2.5))[2:].sum(0)
    rows[0, 6], rows[1, 0] = np.nan, -np.inf
    summed = clipped_sum(hg.PerPerson([batch(rows[:3]), batch(rows[3:])]), LAYOUT, 2.5, 1)
    assert summed.people == 2500 and np.allclose(summed.total, expected, rtol=0, atol=1e-11)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (2, 100), (4, 8), (13, 17), (130, 127)])
@pytest.mark.parametrize("people", [5, 35, 1100])
def test_factors_give_the_sum_of_their_products_to_the_last_digits(shape, people):
    left, right = (np.random.default_rng(each).normal(size=(people, each)).astype("f4") for each in shape)
    clip = math.sqrt(math.prod(shape))
    norms = np.linalg.norm(left.astype(float), axis=1) * np.linalg.norm(right.astype(float), axis=1)
    expected = (left / np.maximum(norms, clip)[:, None])[2:-1].T @ right[2:-1]
    left[0, -1], right[1, 0], right[-1, -1] = np.nan, np.inf, np.nan
    summed = clipped_sum(hg.PerPerson([{"m": Outer(left, right)}]), Layout.of({"m": expected}), clip, 1)
    assert np.allclose(summed.total, expected.ravel(), rtol=0, atol=1e-11)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("spoilt", "said"), [(0, None), (1, "Some people's"), (4, "Every person's")])
def test_the_operator_is_told_of_contributions_that_are_not_finite(spoilt, said, caplog):
    rows = np.ones((4, 7))
    rows[:spoilt, 3] = np.nan
    summed = clipped_sum(hg.PerPerson([batch(rows)]), LAYOUT, 10, 1)
    assert summed.people == 4 and np.allclose(summed.total, (4 - spoilt) / 10)
    assert [message.startswith(said) for message in caplog.messages] == ([True] if said else [])


def test_a_log_that_fails_does_not_stop_a_send(monkeypatch):
    def broken(record):
        tried.append(record)
        raise OSError

    tried = []
    monkeypatch.setattr(logging.getLogger("hushgrad"), "filters", [broken])
    assert clipped_sum(hg.PerPerson([batch(np.full((2, 7), np.nan))]), LAYOUT, 1, 1).people == 2
    assert len(tried) == 1


def test_factors_of_unequally_many_people_are_refused():
    with pytest.raises(ValueError, match="number of people"):
        Outer(np.ones((2, 3)), np.ones((1, 3)))


def test_factors_whose_squares_leave_float64_are_still_clipped():
    person = {"matrix": Outer(np.full((1, 2), 1e-170), np.full((1, 3), 1e150)), "scalar": np.zeros(1)}
    assert np.linalg.norm(clipped_sum(hg.PerPerson(person), LAYOUT, 1e-36, 1).total) <= 1


def test_many_chunks_add_no_rounding_error(monkeypatch):
    monkeypatch.setattr("hushgrad.codecs.secure.clipped_sum._CHUNK", 1)
    total = clipped_sum(hg.PerPerson([np.array([[0.1]])] * 3000), Layout.of(np.zeros(1)), 1.0, 1).total
    assert total[0] == math.fsum([0.1] * 3000) != np.cumsum([0.1] * 3000)[-1]


def test_lookups_are_clipped_as_the_tables_that_they_add_up_to():
    random = np.random.default_rng(0)
    rows, values, tables = (
        random.integers(5, size=(40, 6)),
        random.normal(size=(40, 6, 3)),
        np.zeros((40, 5, 3)),
    )
    values[0, 0, 0] = np.nan
    np.add.at(tables, (np.arange(40)[:, None], rows), values)
    sparse, dense = (
        clipped_sum(hg.PerPerson({"m": each}), Layout.of({"m": tables[1]}), 4, 1).total
        for each in (Lookups(rows, values, 5), tables)
    )
    assert np.allclose(sparse, dense, rtol=0, atol=1e-12)
    with pytest.raises(ValueError, match="a row of the table"):
        Lookups(rows, values, 4)


def test_a_tied_tensor_counts_once_under_either_name():
    shared = np.zeros(2)
    layout = Layout.of({"a": shared, "b": shared})
    for names in ("a", "b", "ab"):
        update = hg.PerPerson({name: np.array([[3.0, 4.0]]) for name in names})
        assert clipped_sum(update, layout, 5, 1).total == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize(
    ("update", "sampling", "cause"),
    [
        (hg.PerPerson([batch(np.ones((2, 7)))]), 0.5, "sender draws the people"),
        ({"matrix": np.ones((2, 3)), "scalar": np.ones(())}, 0.5, "sender draws the people"),
        (hg.PerPerson(200, lambda _: [batch(np.ones((200, 7)))]), 0.5, "one entry for each drawn index"),
        (hg.PerPerson(2**40, lambda _: []), 0.5, "at most 268,435,456 people"),
        (hg.PerPerson([{"matrix": np.ones((2, 3)), "scalar": np.ones(2)}]), 1, "'matrix' has shape"),
        (hg.PerPerson([{"matrix": np.ones((1, 2, 3)), "scalar": np.ones(())}]), 1, "'scalar' has shape"),
        (
            hg.PerPerson([{"matrix": np.ones((1, 2, 3)), "scalar": np.ones(2)}]),
            1,
            "differ in their first axis",
        ),
        (hg.PerPerson([{"scalar": np.ones(2)}]), 1, "lacks the tensor 'matrix'"),
        (hg.PerPerson([np.ones((1, 2, 3)), np.ones(1)]), 1, "put a single batch in a list"),
        (hg.PerPerson([{"typo": np.ones(2)}]), 1, "'typo'"),
    ],
)
def test_slips_are_named(update, sampling, cause):
    with pytest.raises(hg.UpdateError, match=cause):
        clipped_sum(update, LAYOUT, 1.0, sampling)


def test_a_used_up_iterator_is_refused_rather_than_sent_as_nobody():
    update = hg.PerPerson(batch(np.ones((2, 7))) for _ in range(2))
    assert clipped_sum(update, LAYOUT, 1.0, 1).people == 4
    with pytest.raises(hg.UpdateError, match="used up"):
        clipped_sum(update, LAYOUT, 1.0, 1)


@pytest.mark.parametrize("arguments", [(5,), (len,), (-1, len), ([], len), (5, 5)])
def test_per_person_refuses_other_arguments(arguments):
    with pytest.raises(TypeError, match="PerPerson takes"):
        hg.PerPerson(*arguments)
