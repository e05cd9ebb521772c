"""Nested containers, and other frameworks' arrays."""

import json
from collections import UserDict, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hushgrad as hg
from hushgrad.model.weights.layout import Layout
from support.exchange import gaussian, mean_of

Adam = namedtuple("Adam", "count mu nu")
ARRAYS = st.integers(1, 4).map(lambda size: np.arange(1.0, size + 1))
TREES = st.recursive(
    ARRAYS,
    lambda trees: (
        st.lists(trees, min_size=1, max_size=3)
        | st.lists(trees, min_size=1, max_size=3).map(tuple)
        | st.dictionaries(st.sampled_from(["a", "b.c", "", 0, 7]), trees, min_size=1)
    ),
    max_leaves=8,
)


def outline(tree, factor=1):
    """The containers' types and keys, around plain lists of values."""
    if isinstance(tree, dict | UserDict):
        return type(tree), [(key, outline(child, factor)) for key, child in tree.items()]
    if isinstance(tree, list | tuple):
        return type(tree), [outline(child, factor) for child in tree]
    return type(tree), tree if tree is None else (np.asarray(tree) * factor).tolist()


@given(TREES)
def test_any_nesting_comes_back(key, tree):
    doubled = hg.add(tree, mean_of(hg.Plain(), key, [tree]))
    assert outline(doubled) == outline(tree, 2)
    assert outline(hg.subtract(doubled, tree)) == outline(hg.copy_weights(tree)) == outline(tree)

    round_ = hg.Round.from_bytes(bytes(hg.Round.open(hg.Plain(), like=tree)))
    replica = hg.Replica()
    replica.apply(hg.Broadcaster(hg.Ternary(), tree).download())
    decoded = hg.Plain().decode(hg.Plain().encode(tree, round_), round_)
    assert outline(decoded) == outline(replica.weights) == outline(tree)


def test_named_tuples_other_mappings_and_empty_places_come_back(key):
    moments = Adam(np.array(0), {"w": gaussian(3)}, {"w": gaussian(3) ** 2})
    tree = UserDict(params={"w": gaussian(3), "bias": None}, optimiser=(moments, ()))
    assert [entry.name for entry in Layout.of(tree).exact] == ["optimiser/0/nu/w"]
    mean = mean_of(hg.Plain(), key, [tree])
    assert outline(mean) == outline(tree)
    assert outline(hg.add(tree, mean)) == outline(tree, 2)
    assert [entry.name for entry in Layout.of(tree, frozen=["optimiser"]).sent] == ["params/w"]


def test_two_paths_with_one_name_are_refused():
    with pytest.raises(hg.UpdateError, match="two entries have the name 'a/b'"):
        Layout.of({"a": {"b": gaussian(2)}, "a/b": gaussian(2)})


@pytest.mark.parametrize("tree", [["dict", []], ["set", [["a", None]]], ["dict", [["a", ["list", []]]]], 5])
def test_a_tree_that_does_not_hold_the_entries_is_refused(tree):
    with pytest.raises((ValueError, TypeError)):
        Layout.from_json(json.loads(Layout.of({"a": gaussian(2)}).json) | {"tree": tree})


class Variable:
    """As much of an array as a Keras variable is."""

    def __init__(self, values):
        self._values, self.shape, self.dtype = values, values.shape, values.dtype.name

    def __array__(self, dtype=None, copy=None):
        return self._values


class Standard(Variable):
    """An array of the array API standard, as JAX's is."""

    def __init__(self, values, device):
        super().__init__(values)
        self.device = device

    def __array_namespace__(self):
        return SimpleNamespace(asarray=Standard)


def test_arrays_go_in_and_come_back_by_their_protocols(key):
    weights = [Standard(gaussian(5), "accelerator"), Variable(gaussian(6))]
    mean = mean_of(hg.Plain(), key, [weights])
    for result, factor in (mean, 1), (hg.add(weights, mean), 2), (hg.copy_weights(weights), 1):
        assert (type(result[0]), result[0].device, type(result[1])) == (Standard, "accelerator", np.ndarray)
        np.testing.assert_equal(list(map(np.asarray, result)), [factor * gaussian(5), factor * gaussian(6)])
    with pytest.raises(hg.UpdateError, match="same memory"):
        hg.subtract(weights, list(weights))
