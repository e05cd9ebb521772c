"""Variances and other second moments, under any container and names."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hushgrad as hg
from hushgrad.model.weights.layout import Layout
from support.exchange import COMPRESSORS, PRIVATE, each, gaussian, mean_of

WIDTH = 24
ONES, ZEROS = np.ones(WIDTH, np.float32), np.zeros(WIDTH, np.float32)
# One tensor of each kind, before and after training.
KINDS = {
    "kernel": lambda: (gaussian(WIDTH, WIDTH), gaussian(WIDTH, WIDTH, seed=1)),
    "scale": lambda: (ONES.copy(), 1 + 0.1 * gaussian(WIDTH)),
    "offset": lambda: (ZEROS.copy(), gaussian(WIDTH, seed=2)),
    "variance": lambda: (ONES.copy(), np.logspace(-6, 1, WIDTH, dtype=np.float32)),
}
BATCH_NORM = "kernel offset scale offset offset variance kernel offset"
NAMED = {
    "flax": ["params/dense/kernel", "batch_stats/norm/mean", "batch_stats/norm/var"],
    "keras": ["dense/kernel:0", "norm/moving_mean:0", "norm/moving_variance:0"],
    "observations": ["policy.weight", "obs_rms.mean", "obs_rms.var"],
    "torch adam": ["weight", "state.0.exp_avg", "state.0.exp_avg_sq"],
    "torch rmsprop": ["weight", "state.0.momentum_buffer", "state.0.square_avg"],
    "optax adam": ["kernel", "0/mu/dense/bias", "0/nu/dense/bias"],
    "keras adam": ["kernel", "adam/dense_bias_momentum", "adam/dense_bias_velocity"],
    "m and v": ["w", "m.b", "v.b"],
}
# Each case's kinds, and its names: None for a list.
CASES = {
    "keras list": (BATCH_NORM, None),
    "no scale": ("kernel offset offset variance", None),
    "then a layer norm": ("kernel scale offset offset variance scale offset", None),
    "npz": (f"kernel kernel kernel kernel kernel {BATCH_NORM}", [f"arr_{place}" for place in range(13)]),
    **{label: ("kernel offset variance", names) for label, names in NAMED.items()},
}
LAYER_NORMS = [
    "kernel offset scale offset",
    "kernel offset scale offset scale offset",
    "kernel scale scale scale",
]


def model(kinds, names=None, trained=False):
    arrays = [KINDS[kind]()[trained] for kind in kinds.split()]
    return arrays if names is None else dict(sorted(zip(names, arrays, strict=True)))


@each(COMPRESSORS)
@pytest.mark.parametrize(
    "case", [*CASES.values(), ("offset variance kernel", None)], ids=[*CASES, "flax leaves"]
)
def test_a_variance_arrives_exactly(codec, key, case):
    kinds, names = case
    base, trained, place = model(*case), model(*case, trained=True), kinds.split().index("variance")
    new = hg.add(base, mean_of(codec, key, [hg.subtract(trained, base)], like=base))
    name = names[place] if names else place
    np.testing.assert_allclose(new[name], trained[name], atol=1e-7, rtol=1e-6)


@each(PRIVATE)
@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_private_codecs_refuse_a_variance(codec, case, trained):
    with pytest.raises(ValueError, match="variance"):
        hg.Round.open(codec, like=model(*case, trained=trained))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_step_too_long_stops_a_variance_at_zero(case):
    kinds, names = case
    base, place = model(*case), kinds.split().index("variance")
    step = {name: -3 * array for name, array in base.items()} if names else [-3 * array for array in base]
    np.testing.assert_array_equal(hg.add(base, step)[names[place] if names else place], ZEROS)


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("kinds", LAYER_NORMS)
def test_a_layer_norm_is_not_taken_for_statistics(kinds, trained):
    weights = model(kinds, trained=trained)
    assert not hg.Round.open(hg.Private(epsilon=1, clip=1), like=weights).layout.exact
    compressed = hg.Round.open(hg.Ternary(), like=weights)
    assert not hg.Round.open(hg.Private(epsilon=1, clip=1), like=compressed.layout).layout.exact
    np.testing.assert_equal(hg.add(weights, [-2 * array for array in weights]), [-array for array in weights])


@pytest.mark.parametrize("name", ["log_var", "logvar", "fc_var.weight", "attention.v.weight", "covariance"])
def test_names_that_only_sound_like_a_variance_are_coded(name):
    others = ["log_mean", "fc_mean.weight", "attention.q.weight", "mean"]
    assert not Layout.of({each: gaussian(5) for each in [name, *others]}).exact


@given(st.lists(st.sampled_from(sorted(KINDS)), min_size=1, max_size=9), st.data())
def test_values_never_change_a_compressors_layout(kinds, data):
    start = model(" ".join(kinds))
    changes = st.sampled_from([np.abs, np.negative, np.zeros_like, lambda array: gaussian(*array.shape)])
    later = [data.draw(changes)(array) for array in start]
    assert hg.Round.open(hg.Ternary(), like=start).layout == hg.Round.open(hg.Ternary(), like=later).layout


@pytest.mark.parametrize(("columns", "exact"), [(13, True), (784, False)])
def test_a_small_input_layer_before_batch_norm_travels_exactly(columns, exact):
    shapes = {"in": (32, columns), "running_mean": (32,), "running_var": (32,), "out": (3, 32), "bias": (3,)}
    layout = hg.Round.open(
        hg.Ternary(), like={name: gaussian(*shape) for name, shape in shapes.items()}
    ).layout
    assert {entry.name for entry in layout.coded} == {"out", "bias"} | (set() if exact else {"in"})
