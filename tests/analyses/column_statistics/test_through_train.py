"""Tables as registries keep them, through `train` and `predict`. The noise is seeded."""

import itertools
import string

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from support.cli import run

pytestmark = pytest.mark.usefixtures("no_charts")
RANDOM = np.random.default_rng(0)
PRIVATE = ("--epsilon", 3)


@pytest.fixture
def predict(tmp_path):
    def trained(table, new, *options):
        table.write_csv(tmp_path / "table.csv")
        new.write_csv(tmp_path / "new.csv")
        options = ("--label", "y", "--method", "secure", "--clients", 3, "--rounds", 30, *options)
        for command in (
            ("train", tmp_path / "table.csv", *options, "--out", tmp_path / "run"),
            ("predict", tmp_path / "run", tmp_path / "new.csv", "-o", tmp_path / "out.csv"),
        ):
            result = run(*command)
            assert result.code == 0, result.err
        return pl.read_csv(tmp_path / "out.csv")[:, -1].to_numpy()

    return trained


def labels(risks):
    return np.where(RANDOM.random(len(risks)) < risks, "yes", "no")


def test_a_year_a_timestamp_and_a_latitude_all_count(predict):
    def columns(z):
        return pl.DataFrame(z * [3, 3e6, 0.05] + [2015, 1.7e9, 52.5], ["year", "stamp", "latitude"])

    z, new = RANDOM.normal(size=(4000, 3)), np.vstack([np.zeros(3), np.eye(3)])
    predicted = predict(columns(z).with_columns(y=labels(expit(z.sum(axis=1)))), columns(new), *PRIVATE)
    assert predicted == pytest.approx(expit(new.sum(axis=1)), abs=0.1)


@pytest.mark.parametrize("options", [(), PRIVATE])
def test_a_placeholder_spoils_nothing(predict, options):
    z = RANDOM.normal(size=4000)
    bmi = np.where(RANDOM.random(len(z)) < 0.08, 999, (27 + 5 * z).round(1))
    table = pl.DataFrame({"bmi": bmi, "y": labels(expit(1.3 * z))})
    low, high, placeholder, gap = predict(table, pl.DataFrame({"bmi": ["22", "32", "999", "NA"]}), *options)
    assert (low, high, placeholder) == pytest.approx((expit(-1.3), expit(1.3), 0.5), abs=0.15)
    assert placeholder == gap


@pytest.mark.parametrize("options", [(), PRIVATE])
def test_200_countries_get_200_predictions(predict, tmp_path, options):
    pairs = ["".join(each) for each in itertools.product(string.ascii_uppercase, repeat=2)]
    codes = np.array(
        ["DE", "SE", "AR", "TX", "Atlantis", *[each for each in pairs[20:217] if each != "DE"][:195]]
    )
    home = RANDOM.permutation(np.arange(24_000) % 200)
    table = pl.DataFrame(
        {
            "x": RANDOM.normal(size=len(home)),
            "country": codes[home],
            "y": labels(np.where(home % 2, 0.6, 0.03)),
        }
    )
    predicted = predict(table, pl.DataFrame({"x": 0.0, "country": codes}), *options)
    assert len(set(predicted)) == 200
    assert predicted[1::2].mean() > predicted[::2].mean()
    if options:
        outputs = [path for path in (tmp_path / "run").iterdir() if path.is_file()]
        assert outputs
        assert not any(b"atlantis" in path.read_bytes().lower() for path in outputs)


@pytest.mark.parametrize("options", [(), PRIVATE])
def test_postcodes_keep_their_leading_zeros(predict, options):
    codes, home = np.array(["01067", "1067", "80331"]), RANDOM.integers(3, size=3000)
    table = pl.DataFrame(
        {"x": RANDOM.normal(size=3000), "postcode": codes[home], "y": labels(np.array([0.1, 0.8, 0.4])[home])}
    )
    new = pl.DataFrame({"x": 0.0, "postcode": codes})
    assert predict(table, new, "--category", "postcode", *options) == pytest.approx([0.1, 0.8, 0.4], abs=0.12)


def test_a_model_of_costs_has_their_mean_and_slope(predict):
    x = RANDOM.normal(size=90_000).round(3)
    costs = np.exp(7 + 0.5 * x + RANDOM.normal(size=len(x))).round(2)
    table = pl.DataFrame({"x": x, "y": costs})
    at_0, at_1 = predict(table, pl.DataFrame({"x": [0.0, 1.0]}), *PRIVATE)
    slope, mean = np.polyfit(x, costs, 1)
    assert at_0 == pytest.approx(mean, rel=0.04)
    assert at_1 - at_0 == pytest.approx(slope, rel=0.13)
