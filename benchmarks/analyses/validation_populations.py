"""Made-up populations with a model's predictions, and their true scores by other packages' arithmetic."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit, logit, softmax
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

from hushgrad.analyses.follow_up import FollowUp
from hushgrad.analyses.metrics.class_sums import ManyClasses, TwoClasses
from hushgrad.analyses.metrics.exact_scores import concordance
from hushgrad.analyses.metrics.from_sums import Predicted
from hushgrad.analyses.metrics.number_sums import Numbers
from hushgrad.analyses.metrics.time_sums import Times
from hushgrad.data.rows import Rows

ROWS = 120_000
# The deviation of the true log odds, and how the model's follow from them.
MODELS = {
    "weak": (0.2, lambda x: x),
    "strong": (2.5, lambda x: x),
    "overconfident": (1.0, lambda x: 2 * x + 0.7),
    "timid": (1.5, lambda x: 0.15 * x - 0.5),
    "tied": (1.0, lambda x: np.round(x / 1.3) * 1.3),
}
GROUP = ("a", "b")


class Drawn(Rows):
    """Some of a population's rows. Its categories are already numbered, which saves most of the time."""

    def levels(self, name, values):
        return self.numbers[name]


@dataclass
class Population:
    """Each person has `visits` rows, which share most of their signal and of their luck."""

    model: str
    visits: int
    random: np.random.Generator

    def draw(self, people, random):
        chosen = random.integers(0, len(self.eligible), people)
        rows = (self.eligible[chosen, None] * self.visits + np.arange(self.visits)).ravel()
        numbers = {name: each[rows] for name, each in self.columns.items()} | {
            "group": rows // self.visits % 3 // 2
        }
        return Drawn(numbers, {}, np.arange(people).repeat(self.visits), pl.zeros(people, eager=True))

    @cached_property
    def eligible(self):
        return np.arange(ROWS // self.visits)

    @cached_property
    def groups(self):
        group = np.arange(ROWS) // self.visits % 3 // 2
        return {"all": group >= 0, "group=b": group == 1}

    def normal(self, *more):
        shared = self.random.standard_normal((ROWS // self.visits, *more)).repeat(self.visits, 0)
        return 0.95 * shared + np.sqrt(1 - 0.95**2) * self.random.standard_normal((ROWS, *more))

    def uniform(self):
        return (self.normal().argsort().argsort() + 0.5) / ROWS


def predict(rows):
    return Predicted(rows.numbers["outputs"], rows.numbers.get("label"))


class Risk:
    """The true scores of some log odds."""

    def __init__(self, odds, cases):
        order = np.argsort(odds)
        self.odds, self.cases = odds[order], cases[order]
        self._running = np.append(0, self.cases.cumsum())

    @cached_property
    def scores(self):
        odds, cases = self.odds, self.cases
        line = LogisticRegression(C=1e9, solver="newton-cholesky", tol=1e-8).fit(odds[:, None], cases)
        return {
            "auc": sk.roc_auc_score(cases, odds),
            "average_precision": sk.average_precision_score(cases, odds),
            "prevalence": cases.mean(),
            "observed_risk": cases.mean(),
            "mean_predicted": expit(odds).mean(),
            "brier": sk.brier_score_loss(cases, expit(odds)),
            "calibration_slope": line.coef_[0, 0],
            "calibration_intercept": brentq(
                lambda a: expit(odds + a).mean() - cases.mean(), -9, 9, xtol=1e-6
            ),
            "accuracy": np.mean((odds > 0) == cases),
        }

    def pairs(self, metrics):
        """Each interval with its name and its true value."""
        yield from ((name, each, self.scores[name]) for name, each in metrics.scores.items())
        people, cases = len(self.odds), self._running[-1]
        cuts = np.searchsorted(self.odds, logit([each.probability for each in metrics.thresholds]))
        for each, cut in zip(metrics.thresholds, cuts, strict=True):
            found = cases - self._running[cut]
            yield "threshold", each.sensitivity, found / cases
            yield "threshold", each.specificity, (cut - self._running[cut]) / (people - cases)
            yield "threshold", each.predictive_value, found / max(people - cut, 1)
            yield "threshold", each.flagged, 1 - cut / people
        ends = np.array([0, *cuts, people], int)
        shares = np.diff(self._running[ends]) / np.diff(ends).clip(1)
        yield from (
            ("bin", each.observed, true) for each, true in zip(metrics.calibration, shares, strict=False)
        )


@dataclass
class TwoClassPopulation(Population):
    prevalence: float

    @cached_property
    def columns(self):
        deviation, distorted = MODELS[self.model]
        signal = deviation * self.normal()
        base = brentq(lambda base: expit(base + signal).mean() - self.prevalence, -20, 5)
        outputs = np.stack([np.zeros(ROWS), base + distorted(signal)], 1)
        return {"outputs": outputs, "label": (self.uniform() < expit(base + signal)) * 1}

    def sums(self):
        return TwoClasses(predict=predict, prevalence=self.prevalence)

    def __post_init__(self):
        outputs, label = self.columns.values()
        self.truth = cache(lambda group: Risk(outputs[self.groups[group], 1], label[self.groups[group]]))

    def pairs(self, metrics, group):
        return self.truth(group).pairs(metrics)


@dataclass
class ManyClassPopulation(Population):
    classes: int

    def __post_init__(self):
        deviation, distorted = MODELS[self.model]
        signal = deviation * self.normal(self.classes)
        base = np.linspace(0, -1, self.classes)
        label = (softmax(signal + base, 1).cumsum(1) < self.uniform()[:, None]).sum(1)
        self.columns = {"outputs": distorted(signal) + base, "label": label}
        chances = softmax(self.columns["outputs"], 1)
        self._right, self._sure = chances.argmax(1) == label, chances.max(1)
        self._each = [Risk(logit(chances[:, at]).round(9), (label == at) * 1) for at in range(self.classes)]

    def sums(self):
        return ManyClasses(predict=predict, names=range(self.classes))

    def pairs(self, metrics, group):
        own = self.groups[group]
        truth = {"accuracy": self._right[own].mean(), "confidence": self._sure[own].mean()}
        truth["auc"] = np.mean([each.scores["auc"] for each in self._each])
        yield from ((name, each, truth[name]) for name, each in metrics.scores.items())
        for label, each in metrics.classes.items():
            yield from (("by class", *pair[1:]) for pair in self._each[label].pairs(each))


@dataclass
class NumberPopulation(Population):
    errors: str

    def __post_init__(self):
        deviation, distorted = MODELS[self.model]
        signal, error = deviation * self.normal(), self.normal()
        error = {"normal": error, "skewed": (np.exp(0.8 * error) - 1.377) / 1.304}[self.errors]
        scale = np.std(signal + error)
        self.columns = {"outputs": distorted(signal)[:, None] / scale, "label": (signal + error) / scale}
        self.truth = cache(self._truth)

    def sums(self):
        return Numbers(predict=predict, labels=lambda rows: rows.numbers["label"], centre=0.0, scale=1.0)

    def _truth(self, group):
        p, y = (each[self.groups[group]].ravel() for each in self.columns.values())
        return {
            "r2": sk.r2_score(y, p),
            "rmse": sk.root_mean_squared_error(y, p),
            "mae": sk.mean_absolute_error(y, p),
            "mean_label": y.mean(),
            "mean_prediction": p.mean(),
            "calibration_intercept": (y - p).mean(),
            "calibration_slope": np.polyfit(p, y, 1)[0],
        }

    def pairs(self, metrics, group):
        truth = self.truth(group)
        yield from ((name, each, truth[name]) for name, each in metrics.scores.items())
        # Unless predictions are tied, the label's mean is a line in them.
        for each in metrics.calibration if self.model != "tied" else ():
            on_line = truth["mean_label"] + truth["calibration_slope"] * (
                each.predicted - truth["mean_prediction"]
            )
            yield "bin", each.observed, on_line


@dataclass
class TimePopulation(Population):
    """`events` is the share with the event by the last horizon. Follow-up ends evenly from 0.3 to 1.6."""

    events: float
    kind: str
    horizons = (0.5, 1.0)

    def __post_init__(self):
        deviation, distorted = MODELS[self.model]
        signal = 0.7 * deviation * self.normal()
        base = brentq(lambda base: -np.expm1(-np.exp(base + signal)).mean() - self.events, -20, 5)
        event = -np.log(self.uniform()) / np.exp(base + signal)
        other = -np.log(self.uniform()) * (3 if self.kind == "competing" else 1e9)
        end, entry = 0.3 + 1.3 * self.uniform(), np.zeros(ROWS)
        if self.kind == "visits":
            event, end = np.ceil(4 * event) / 4, np.ceil(4 * end) / 4
        if self.kind == "delayed":
            entry = (self.uniform() - 0.4).clip(0)
            end += entry
        time = np.minimum(np.minimum(event, other), end)
        self.eligible = np.flatnonzero((time > entry)[:: self.visits])
        risks = -np.expm1(-np.exp(base + distorted(signal))[:, None] * self.horizons).clip(-1 + 1e-12)
        status = np.select([time == event, time == other], [1, 2], 0)
        self.columns = {"outputs": risks, "entry": entry, "time": time, "status": status}
        self._ended = np.where(event < other, event, np.inf)
        self.truth = cache(self._truth)

    def sums(self):
        values = ("0", "1", "2")[: 2 + (self.kind == "competing")]
        follow_up = FollowUp("time", "status", values, "1", "entry" if self.kind == "delayed" else None)
        ends = [0.25, 0.5, 0.75, 1.0, 1.25, 1.5]
        given = {"horizons": self.horizons, "ends": ends, "incidence": self.events}
        return Times(predict=predict, follow_up=follow_up, risks=lambda outputs: outputs, **given)

    def _truth(self, group):
        risks, entry, time, status = (each[self.groups[group]] for each in self.columns.values())
        ended, seen = self._ended[self.groups[group]], time > entry
        by = {each: Risk(logit(risks[:, at]), (ended <= each) * 1) for at, each in enumerate(self.horizons)}
        return concordance(risks[seen, -1], time[seen], status[seen] == 1, entry[seen]), by

    def pairs(self, metrics, group):
        overall, by = self.truth(group)
        yield from ((name, each, overall) for name, each in metrics.scores.items())
        for time, each in metrics.horizons.items():
            yield from by[time].pairs(each)
