"""Scores from sums, against other packages' on the rows themselves."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from msgspec import structs
from scipy.special import expit, logit, softmax
from sklearn import metrics as sk

from hushgrad.analyses.analysis import Total
from hushgrad.analyses.counting.estimates import Estimate
from hushgrad.analyses.counting.grouping import Groups
from hushgrad.analyses.follow_up import FollowUp
from hushgrad.analyses.metrics.from_sums import Predicted
from hushgrad.analyses.metrics.grid import Grid
from hushgrad.analyses.metrics.risk_scores import auc, average_precision
from hushgrad.analyses.metrics.time_sums import LifeTables
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.analyses.sgd.intercepts import Miscalibration
from support.scoring import EPSILON_3, rows_of, scored, sums_of, values

TWO, THREE, NUMBER = Classes("y", ("0", "1")), Classes("y", ("0", "1", "2")), Number("y", 50.0, 10.0)
SEXES = [Groups("sex", ("0", "1"))]


def two_classes(random, count, base=-2.0, deviation=1.5, distorted=lambda x: x, **more):
    signal = deviation * random.standard_normal(count)
    outputs = np.stack([np.zeros(count), base + distorted(signal)], 1)
    columns = {"y": (random.logistic(size=count) < base + signal) * 1, "sex": random.integers(0, 2, count)}
    return rows_of(outputs=outputs, **columns | more)


def three_classes(random, count):
    outputs = 1.5 * random.standard_normal((count, 3))
    labels = (outputs + random.gumbel(size=(count, 3))).argmax(1)
    return rows_of(outputs=outputs, y=labels, sex=random.integers(0, 2, count))


def numbers(random, count):
    signal = random.standard_normal(count)
    labels = 48 + 8 * signal + 4 * random.exponential(size=count)
    return rows_of(outputs=0.6 * signal[:, None], y=labels, sex=random.integers(0, 2, count))


def spells(random, count, competing=False, delayed=False, step=1e-9):
    """A task with ten intervals of 100 days, and rows whose hazards the model knows."""
    hazard = np.exp(random.standard_normal(count)) / 1500
    entry = random.uniform(-200, 400, count).clip(0) * delayed
    waits = [random.uniform(300, 1500, count), random.exponential(1 / hazard), random.exponential(3e3, count)]
    waits = np.ceil(np.array(waits[: 2 + competing]) / step) * step
    odds = [np.log(np.expm1(100 * hazard)), np.full(count, -3.4)][: 1 + competing]
    follow_up = FollowUp("time", "y", ("0", "1", "2")[: 2 + competing], "1", "entry" if delayed else None)
    columns = {
        "entry": entry,
        "time": entry + waits.min(0),
        "y": waits.argmin(0),
        "sex": np.arange(count) % 2,
    }
    task = Time("time", follow_up, [100.0 * end for end in range(1, 11)], horizons=(400.0, 800.0))
    return task, rows_of(outputs=np.stack(odds, 1).repeat(10, 1), **columns)


def of_risks(cases, odds, weights=None):
    weighted, family = {"sample_weight": weights}, sm.families.Binomial()
    return {
        "auc": sk.roc_auc_score(cases, odds, **weighted),
        "average_precision": sk.average_precision_score(cases, odds, **weighted),
        "brier": sk.brier_score_loss(cases, expit(odds), **weighted),
        "prevalence": np.average(cases, weights=weights),
        "mean_predicted": np.average(expit(odds), weights=weights),
        "calibration_slope": sm.GLM(cases, sm.add_constant(odds), family, var_weights=weights)
        .fit()
        .params[1],
        "calibration_intercept": sm.GLM(cases, odds**0, family, odds, var_weights=weights).fit().params[0],
        "accuracy": sk.accuracy_score(cases, odds > 0, **weighted),
    }


@pytest.mark.parametrize(
    ("base", "distorted"),
    [(-1, lambda x: 2 * x + 1), (-6, lambda x: x), (0.3, lambda x: x / 100), (-2.2, np.round)],
    ids=["overconfident", "rare", "timid", "tied"],
)
def test_two_classes_get_the_scores_of_scikit_learn(base, distorted):
    rows = two_classes(np.random.default_rng(0), 6000, base, distorted=distorted)
    cases, odds, sex = (
        rows.levels("y", TWO.names),
        rows.numbers["outputs"][:, 1],
        rows.levels("sex", TWO.names),
    )
    metrics = scored(TWO, rows, subgroups=SEXES)
    assert values(metrics) == pytest.approx(of_risks(cases, odds), rel=3e-3, abs=2e-3)
    assert metrics.people == 6000 and len(metrics.thresholds) >= 3
    own = metrics.subgroups["sex=1"]
    assert values(own) == pytest.approx(of_risks(cases[sex == 1], odds[sex == 1]), rel=5e-3, abs=3e-3)
    for each in metrics.thresholds:
        flagged = odds >= logit(each.probability)
        assert 5 <= flagged.sum() <= len(odds) - 5
        found = each.sensitivity, each.specificity, each.predictive_value, each.flagged
        truth = flagged[cases == 1], ~flagged[cases == 0], cases[flagged], flagged
        assert [one.value for one in found] == pytest.approx([one.mean() for one in truth])
    groups = np.searchsorted(logit([each.probability for each in metrics.thresholds]), odds, "right")
    for group, each in enumerate(metrics.calibration):
        truth = expit(odds[groups == group]).mean(), cases[groups == group].mean()
        assert (each.predicted, each.observed.value) == pytest.approx(truth, rel=0.01, abs=1e-9)


def test_each_person_counts_once_and_copies_of_rows_narrow_no_interval():
    random = np.random.default_rng(0)
    once = two_classes(random, 800)
    copies = np.arange(800).repeat(random.integers(1, 6, 800))
    alone, repeated = scored(TWO, once), scored(TWO, once.take(copies))
    for name, each in alone.scores.items():
        found = repeated.scores[name]
        assert (found.value, found.low, found.high) == pytest.approx(
            (each.value, each.low, each.high), abs=2e-3
        )


def test_many_classes_get_the_scores_of_scikit_learn():
    rows = three_classes(np.random.default_rng(0), 3000)
    labels, chances = rows.levels("y", THREE.names), softmax(rows.numbers["outputs"], 1)
    metrics = scored(THREE, rows)
    truth = {"auc": sk.roc_auc_score(labels, chances, multi_class="ovr"), "confidence": chances.max(1).mean()}
    truth["accuracy"] = sk.accuracy_score(labels, chances.argmax(1))
    assert values(metrics) == pytest.approx(truth, abs=3e-4)
    truth = of_risks((labels == 2) * 1, logit(chances[:, 2]))
    assert values(metrics.classes["2"]) | {"accuracy": truth["accuracy"]} == pytest.approx(truth, abs=1e-3)


def test_a_number_gets_the_scores_of_scikit_learn_in_its_own_units():
    rows = numbers(np.random.default_rng(0), 3000)
    y, p = rows.numbers["y"], 50 + 10 * rows.numbers["outputs"][:, 0]
    truth = {"r2": sk.r2_score(y, p), "rmse": sk.root_mean_squared_error(y, p), "mean_label": y.mean()}
    truth |= {"mae": sk.mean_absolute_error(y, p), "mean_prediction": p.mean()}
    truth |= {"calibration_slope": np.polyfit(p, y, 1)[0], "calibration_intercept": (y - p).mean()}
    metrics = scored(NUMBER, rows)
    assert values(metrics) == pytest.approx(truth, rel=3e-4)
    lines = [(each.observed.value, 52 + (each.predicted - 50) / 0.75) for each in metrics.calibration]
    assert len(lines) == 10 and np.diff(lines) == pytest.approx(0, abs=0.8)


@pytest.mark.parametrize("step", [1e-9, 100], ids=["days", "visits"])
def test_a_time_gets_the_scores_of_lifelines(step):
    task, rows = spells(np.random.default_rng(0), 3000, step=step)
    time, event, risks = (
        rows.numbers["time"],
        rows.levels("y", TWO.names),
        task.risks(rows.numbers["outputs"]),
    )
    metrics = scored(task, rows)
    assert values(metrics) == pytest.approx(
        {"concordance": concordance_index(time, -risks[:, 1], event)}, abs=1e-3
    )
    # The chance of being followed just before each time, where at one time the events come first.
    followed = KaplanMeierFitter().fit(time + 1e-7 * (1 - event), 1 - event).predict
    for (horizon, own), risk in zip(metrics.horizons.items(), risks.T, strict=True):
        cases = (time <= horizon) * event
        weights = ((time >= horizon) | cases) / followed(np.minimum(time, horizon)).to_numpy()
        truth = of_risks(cases[weights > 0], logit(risk[weights > 0]), weights[weights > 0])
        truth |= {"observed_risk": 1 - KaplanMeierFitter().fit(time, event).predict(horizon)}
        truth |= {"mean_predicted": risk.mean()}
        assert values(own) == pytest.approx({name: truth[name] for name in own.scores}, abs=4e-3)
        assert len(own.scores) == 7


@pytest.mark.filterwarnings("ignore")
def test_competing_events_and_late_entry_give_the_incidence_of_aalen_and_johansen():
    task, rows = spells(np.random.default_rng(0), 2000, competing=True, delayed=True)
    entry, time, status = rows.numbers["entry"], rows.numbers["time"], rows.levels("y", THREE.names)
    metrics, truth = (
        scored(task, rows),
        AalenJohansenFitter(calculate_variance=False).fit(time, status, 1, entry=entry),
    )
    found = [each.scores["observed_risk"].value for each in metrics.horizons.values()]
    assert found == pytest.approx(truth.predict([400, 800]).to_numpy().ravel(), abs=2e-3)
    assert values(metrics) == pytest.approx(task.scores(rows.numbers["outputs"], rows), abs=1e-3)
    assert metrics.people == 2000


@pytest.mark.parametrize(
    ("statistic", "shape", "tolerance"),
    [
        (auc, (2, 9), 1e-4),
        (average_precision, (2, 9), 0.02),
        (LifeTables(np.array([1, 1, 1, -0.5]), np.linspace(0, 1, 5)).concordance, (4, 5, 6), 1e-4),
    ],
)
def test_a_gradient_is_that_of_its_statistic(statistic, shape, tolerance):
    counts = np.random.default_rng(0).uniform(50, 500, shape)
    nudged = [statistic(counts + each.reshape(shape) / 100).value for each in np.eye(counts.size)]
    value, gradient = statistic(counts)[:2]
    assert gradient.ravel() == pytest.approx(
        100 * (np.array(nudged) - value), abs=tolerance * abs(gradient).max()
    )


@pytest.mark.parametrize("noise", [0, 1e-3], ids=["exact", "coarser"])
@pytest.mark.parametrize(("base", "deviation"), [(-1, 1.5), (-1, 0.15), (-6.5, 1.2), (None, None)])
def test_with_20_000_test_people_the_cells_bias_is_small_and_allowed_for(base, deviation, noise):
    """Fixed cells were off by up to three standard errors, for a weak model, a rare class or a time."""
    random = np.random.default_rng(0)
    task, rows = (TWO, two_classes(random, 20_000, base, deviation)) if base else spells(random, 20_000)
    name, truth = task.score_names[0], task.scores(rows.numbers["outputs"], rows)
    found = scored(task, rows, noise, random).scores[name]
    assert abs(found.value - truth[name]) < (found.high - found.low) / 15


@pytest.mark.parametrize("noise", [0, EPSILON_3])
def test_intervals_cover_the_population_s_scores_and_are_not_much_wider(noise):
    """Of 60 true 95% intervals, under 51 cover once in 1,400 times."""
    random = np.random.default_rng(0)
    everyone = two_classes(random, 30_000, -1)
    outputs, labels = everyone.numbers["outputs"], everyone.levels("y", TWO.names)
    draws = (random.integers(0, 30_000, 500) for _ in range(60))
    found = [scored(TWO, rows_of(outputs=outputs[at], y=labels[at]), noise, random).scores for at in draws]
    for name, true in of_risks(labels, outputs[:, 1]).items():
        value, low, high = np.array([structs.astuple(each.get(name, Estimate())) for each in found], float).T
        assert np.sum(~(low > true) & ~(high < true)) >= 51, name
        assert np.nanmedian(high - low) < 8 * np.nanstd(value), name


def test_a_small_sample_s_mean_risk_allows_for_high_risks_that_it_lacks():
    """If 1% of people have a risk of 50%, one sample of 200 in seven has none of them."""
    rows = rows_of(outputs=np.tile([0, logit(0.001)], (200, 1)), y=np.zeros(200, int))
    assert scored(TWO, rows).scores["mean_predicted"].high > 0.99 * 0.001 + 0.01 * 0.5


def test_an_intercept_s_interval_reaches_the_truth_where_noise_has_added_cases():
    rows = rows_of(outputs=np.tile([0, logit(0.005)], (10_000, 1)), y=(np.arange(10_000) < 50) * 1)
    random = np.random.default_rng(0)
    found = [scored(TWO, rows, 9.0, random).scores.get("calibration_intercept") for _ in range(60)]
    lows = np.array([each.low for each in found if each])
    # At the 2.5% that is allowed, more than four of 60 are too high once in 60 times.
    assert len(lows) > 10 and (lows > 0).sum() <= 4
    assert all(each.value - each.low > each.high - each.value for each in found if each)


def test_a_number_s_calibration_plot_covers_a_line_that_is_far_from_the_diagonal():
    random = np.random.default_rng(0)
    predicted = random.standard_normal(5000)
    rows = rows_of(outputs=2 * predicted[:, None], y=50 + 5 * predicted + random.standard_normal(5000))
    points = [each for _ in range(8) for each in scored(NUMBER, rows, EPSILON_3, random).calibration]
    covered = [each.observed.low < 50 + (each.predicted - 50) / 4 < each.observed.high for each in points]
    assert len(points) > 30 and np.mean(covered) > 0.85  # at 95%, a false alarm has a chance of 1%


def cases():
    random = np.random.default_rng(0)
    yield from ((TWO, two_classes(random, 4000)), (THREE, three_classes(random, 4000)))
    yield from ((NUMBER, numbers(random, 4000)), spells(random, 4000), spells(random, 4000, True, True))


CASES = list(cases())


@pytest.mark.parametrize(("task", "rows"), CASES)
def test_noisy_scores_scatter_about_the_exact_ones_as_their_intervals_say(task, rows):
    """The noise is that of epsilon 1, and makes much of an interval."""
    random, exactly = np.random.default_rng(0), scored(task, rows).scores
    draws = [scored(task, rows, 5.0, random).scores for _ in range(12)]
    for name in task.score_names:
        errors = [
            (each[name].value - exactly[name].value) / (each[name].high - each[name].low) for each in draws
        ]
        # An interval is 3.92 deviations wide. With 12 draws, a false alarm has a chance under 1%.
        assert 0.2 < 3.92 * np.sqrt(np.mean(np.square(errors))) < 1.5
    assert not scored(task, rows, 1e5, random).scores


@pytest.mark.parametrize(("task", "rows"), CASES)
def test_no_person_s_vector_passes_the_norm(task, rows):
    random, rows = np.random.default_rng(0), rows.take(np.arange(300))
    wild = rows.numbers["outputs"] * random.standard_cauchy((300, 1))
    rows = replace(rows, numbers={**rows.numbers, "outputs": wild}, persons=np.sort(np.arange(300) % 200))
    rows = replace(rows, people=rows.people[:200])
    sums = sums_of(task, noisy=True, subgroups=SEXES)
    placed = replace(sums, grid=sums.placed(Total({"sums": sums.rough().total(rows, 0)}, 0.1)))
    for query in (sums.rough(), sums, placed):
        vectors = np.concatenate(list(query.batches(rows, 0, 64)))
        assert 0.7 * query.norm < np.linalg.norm(vectors, axis=1).max() <= query.norm * (1 + 1e-12)
        np.testing.assert_allclose(vectors.sum(0), query.total(rows, 0), atol=1e-9)


@pytest.mark.parametrize(
    "grid",
    [
        Grid(predictions=()),
        Grid(predictions=(1.0, 0.0), outcomes=(1.0, 2.0)),
        Grid(predictions=(0.0, float("nan")), outcomes=(1.0, 2.0)),
        Grid(predictions=tuple(map(float, range(2000))), outcomes=(1.0, 2.0)),
    ],
)
@pytest.mark.parametrize(("task", "rows"), CASES[:4])
def test_a_site_refuses_a_grid_that_was_made_up(task, rows, grid):
    with pytest.raises(ValueError, match="grid"):
        _ = sums_of(task, grid=grid).size


@pytest.mark.parametrize("seed", range(6))
def test_no_count_under_5_follows_from_the_exact_figures(seed):
    random = np.random.default_rng(seed)
    ward = random.choice(4, 300, p=[0.5, 0.4, 0.09, 0.01])
    rows = two_classes(random, 300, -2.5, ward=ward)
    metrics, cases = scored(TWO, rows, subgroups=[Groups("ward", tuple("012"))]), rows.levels("y", TWO.names)
    flagged = [300 * each.flagged.value for each in metrics.thresholds]
    found = [cases.sum() * each.sensitivity.value for each in metrics.thresholds]
    steps = -np.diff([[300, *flagged, 0], [cases.sum(), *found, 0]])
    shown = [at for at, each in enumerate(metrics.subgroups.values()) if each.scores or each.people]
    tables = [
        np.bincount(cases[own], minlength=2) for own in (*(ward == at for at in shown), ~np.isin(ward, shown))
    ]
    counts = np.concatenate([steps[0] - steps[1], steps[1], *tables]).round(3)
    assert flagged and not ((counts > 0) & (counts < 5)).any()


def test_three_cases_get_no_score_at_all():
    rows = two_classes(np.random.default_rng(0), 500, y=(np.arange(500) < 3) * 1)
    metrics = scored(TWO, rows)
    assert (metrics.people, metrics.scores, metrics.calibration) == (500, {}, ())


def test_a_shift_mends_a_rare_class_and_leaves_what_noise_explains():
    rows = two_classes(np.random.default_rng(1), 20_000, -1)
    query = Miscalibration(lambda rows: Predicted(rows.numbers["outputs"] - [0, 1], TWO.targets(rows)), 2)
    total = query.total(rows, 0)
    assert np.diff(query.shift(total, 0.0, len(rows))) == pytest.approx(1, abs=0.1)
    assert not query.shift(total, 3000.0, len(rows)).any()
    rows = replace(rows, numbers={"outputs": np.random.default_rng(0).standard_cauchy((len(rows), 2))})
    longest = max(np.linalg.norm(batch, axis=1).max() for batch in query.batches(rows, 0, 5000))
    assert 0.7 * query.norm < longest <= query.norm * (1 + 1e-12)
