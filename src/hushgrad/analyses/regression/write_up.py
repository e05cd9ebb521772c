"""A regression in words: its table and figure for a paper, its methods, and a few lines for a terminal."""

import math
from collections.abc import Iterator

from hushgrad.analyses.counting.suppression import LEAST_COUNT
from hushgrad.analyses.regression.coefficients import Line, Results
from hushgrad.analyses.regression.conclusion import RowCounts
from hushgrad.analyses.regression.forest_plot import forest_plot
from hushgrad.analyses.regression.model import Model
from hushgrad.analyses.regression.noisy.findings import NoisyFit
from hushgrad.analyses.regression.noisy.inference import PRIOR
from hushgrad.analyses.regression.terms import Coefficient, Factor, centre_and_scale
from hushgrad.analyses.sections import Block, Paragraph, Table

_MEASURES = {"logistic": "Odds ratio", "linear": "Difference", "poisson": "Rate ratio", "cox": "Hazard ratio"}
_NAMES = {"logistic": "logistic", "linear": "linear", "poisson": "Poisson", "cox": "Cox"}
# Pearson's statistic for each degree of freedom, past which Poisson intervals are a fifth too narrow.
_OVERDISPERSED = 1.5


def in_words(model: Model) -> str:
    """As in "a logistic regression of ... on ..., adjusted for site"."""
    terms = ", ".join(repr(":".join(group)) for group in model.terms.groups)
    adjusted = "adjusted" if model.settings.adjust_for_site else "not adjusted"
    return f"a {_NAMES[model.family]} regression of {_outcome(model)} on {terms}, {adjusted} for site"


def _outcome(model: Model) -> str:
    if model.follow_up is not None:
        return model.follow_up.in_words()
    if model.family == "logistic":
        reference, value = model.schema.columns[model.outcome].values
        return f"{model.outcome!r} being {value!r} rather than {reference!r}"
    exposure = model.settings.exposure
    return f"{model.outcome!r}" + f" per unit of {exposure!r}" * (exposure is not None)


class WriteUp:
    """A column of numbers is shown for a round number of its units, about one standard deviation or less."""

    def __init__(self, results: Results) -> None:
        self._results, self._model = results, results.model
        self._noisy = results.findings.noisy_fit
        self._measure, self._ratios = _MEASURES[self._model.family], self._model.family != "linear"
        self._lines = {each: self._per_step(each, line) for each, line in results.lines.items()}

    def section(self) -> list[Block]:
        model, name = self._model, _NAMES[self._model.family]
        event = model.follow_up and f"{model.follow_up.event!r} being {model.follow_up.event_value!r}"
        title = f"{self._measure}s {'for' if self._ratios else 'in the mean of'} {event or _outcome(model)}"
        note = f"From one {name} regression with all of these terms"
        note += ", adjusted for site." if model.settings.adjust_for_site else ", not adjusted for site."
        if any(len(group) > 1 for group in model.terms.groups):
            note += " A part of an interaction holds where the other parts are 0 or at their reference."
        note += " The intervals allow for the privacy noise as well as for sampling." * (
            self._noisy is not None
        )
        headings = ["Term", f"{self._measure} (95% CI)", "p"]
        blocks: list[Block] = [Paragraph(self._who()), *(Paragraph(each, True) for each in self._warnings())]
        blocks.append(Table(headings, list(self._rows()), title, note))
        if drawn := [line for each, line in self._lines.items() if each and line.note is None]:
            note = "Withheld terms are not drawn." * any(line.note for line in self._lines.values())
            blocks.append(forest_plot(drawn, self._measure, self._ratios, title, note))
        return blocks

    def summary(self) -> list[str]:
        lines = [f"  {line.term}: {self._interval(line)}" for line in self._lines.values()]
        return [self._who(), f"{self._measure}s, with 95% intervals:", *lines, *self._warnings()]

    def methods(self) -> str:
        model = self._model
        sentences = [f"We fitted {in_words(model)}."]
        if references := [f"{values[0]!r} for {name!r}" for name, values in model.terms.levels.items()]:
            sentences.append(f"The reference levels were {', '.join(references)}.")
        if len(model.terms.levels) < len(model.terms.columns):
            sentences.append("Numeric terms entered the model linearly.")
        if model.follow_up is not None and model.follow_up.competing:
            sentences.append("Competing events were censored, so the hazards are cause-specific.")
        invalid = {
            "poisson": ", a negative count"
            + " or no positive exposure" * (model.settings.exposure is not None),
            "cox": ", a negative time"
            + " or an exit not after the entry" * (model.settings.entry is not None),
        }.get(model.family, "")
        sentences.append(
            f"Rows with a missing or unlisted value in any of these columns{invalid} were left out, and "
            "nothing was imputed."
        )
        sentences.append(self._who())
        sentences += self._exact_methods() if self._noisy is None else self._noisy_methods(self._noisy)
        return " ".join([*sentences, "P-values are two-sided and not adjusted for multiple comparisons."])

    def _exact_methods(self) -> Iterator[str]:
        model = self._model
        if model.family == "cox":
            yield "The model was stratified by site, with Efron's method for ties."
        elif model.settings.adjust_for_site:
            yield "Each site had its own intercept, which did not leave it."
        yield (
            "The likelihood was maximised by Newton's method on securely summed derivatives, which gives the "
            "estimates of the pooled rows."
        )
        yield (
            "Confidence intervals are 95% Wald intervals"
            + ", from Student's t" * (not self._ratios)
            + (
                f", with a sandwich variance clustered by {model.schema.person!r}."
                if model.clustered
                else "."
            )
        )
        yield f"A coefficient that compares a group of fewer than {LEAST_COUNT} people is withheld."

    def _noisy_methods(self, fit: NoisyFit) -> Iterator[str]:
        model, bound = self._model, fit.probe.residual_bound
        if model.family == "cox":
            yield (
                "In place of the partial likelihood, the baseline hazard was constant within each of "
                f"{len(fit.census.cuts) + 1} periods, cut at quantiles of the events' times"
                + ", and proportional between sites"
                * model.settings.adjust_for_site
                + f". A row was censored once {model.settings.time!r} was "
                f"{fit.census.longest * fit.census.time_unit:,.5g} past its entry, or its fitted cumulative "
                f"hazard reached {bound:.2g}."
            )
        elif model.settings.adjust_for_site:
            yield "Each site had its own intercept, which is not reported."
        if model.family == "linear":
            reach = bound * model.outcome_moments(self._results.statistics)[1]
            yield f"Residuals were capped at ±{reach:.3g}, as in Huber's robust regression."
        if model.family == "poisson":
            yield f"Residuals were capped at 1 plus {bound:.2g} times the square root of the fitted count."
        yield (
            "To bound each person's influence, rows with unusual values of the terms were given less weight, "
            "whatever their outcome (a Mallows-type estimator)."
        )
        if model.clustered:
            yield f"Nobody's rows together weighed more than {fit.census.rows_per_person:.0f} rows."
        yield (
            "The estimating equations were solved by Newton's method on secure sums with Gaussian noise, "
            f"under a weak normal prior (standard deviation {PRIOR:g} for each level or standardised unit). "
            "The 95% confidence intervals come from a sandwich variance"
            + f", clustered by {model.schema.person!r}," * model.clustered
            + " that includes the noise. A coefficient that the noise leaves undetermined is withheld."
        )

    def _who(self) -> str:
        if self._noisy is None:
            return self._exactly_who(self._results.conclusion.counts)
        census = self._noisy.census
        return (
            f"About {round(census.people, -1):,.0f} people had complete rows, and about "
            f"{round(census.left_out, -1):,.0f} were left out. Both counts are noisy, by up to about "
            f"{math.ceil(census.deviation / 5) * 10:,}."
        )

    def _exactly_who(self, counts: RowCounts) -> str:
        if counts.seen is None:
            return f"The model had the complete rows of fewer than {LEAST_COUNT} people."
        if counts.used is None:
            return f"Of {counts.seen:,} rows, fewer than {LEAST_COUNT} were left out as incomplete."
        people = f" of {counts.people:,} people" if self._model.clustered and counts.people else ""
        events = "" if counts.events is None else f", with {counts.events:,.0f} events"
        left_out = f"{counts.seen - counts.used:,}" if counts.seen > counts.used else "none"
        return f"The model used {counts.used:,} rows{people}{events}, and left out {left_out} as incomplete."

    def _warnings(self) -> Iterator[str]:
        for note in dict.fromkeys(line.note for line in self._results.lines.values() if line.note):
            terms = [repr(line.term) for line in self._results.lines.values() if line.note == note]
            whom = "any term" if len(terms) == len(self._lines) > 1 else ", ".join(terms)
            yield f"No estimate is given for {whom}. The cause is {note}."
        spread = self._results.conclusion.dispersion
        if not self._model.clustered and spread > _OVERDISPERSED:
            yield (
                f"The counts vary {spread:.1f} times as much as a Poisson model expects, so the intervals "
                f"should be about {math.sqrt(spread):.1f} times as wide. With a person column under [data], "
                "they allow for that."
            )

    def _rows(self) -> Iterator[list[str]]:
        terms = self._model.terms

        def row(label: str, line: Line) -> list[str]:
            p_value = "" if line.note else "<0.001" if line.p_value < 0.001 else f"{line.p_value:.3f}"
            return [label, self._interval(line), p_value]

        if () in self._lines:
            yield row("Intercept", self._lines[()])
        for name, *others in terms.groups:
            if others or name not in terms.levels:
                yield from (
                    row(self._lines[each].term, self._lines[each]) for each in terms.of_group([name, *others])
                )
                continue
            reference, *levels = terms.levels[name]
            yield [f"{name}: {reference}", f"{self._ratios:d} (reference)", ""]
            for level, each in zip(levels, terms.of_group([name]), strict=True):
                yield row(f"{name}: {level}", self._lines[each])

    def _per_step(self, coefficient: Coefficient, line: Line) -> Line:
        """The line for a round step in each column of numbers, with a label for people to read."""
        labels, step = [], 1.0
        for factor in coefficient:
            if factor.level is not None:
                levels = self._model.terms.levels[factor.column]
                against = f" vs {levels[0]}" * (len(coefficient) == 1)
                labels.append(f"{factor.column}: {levels[factor.level]}{against}")
                continue
            own, unit = self._step(factor), self._model.schema.columns[factor.column].unit
            labels.append(f"{factor.column}, per {own:,g} {unit or ('unit' if own == 1 else 'units')}")
            step *= own
        figures = {name: getattr(line, name) * step for name in ("estimate", "std_error", "low", "high")}
        return line._replace(term=" \u00d7 ".join(labels) or "Intercept", **figures)

    def _step(self, factor: Factor) -> float:
        scale = centre_and_scale(self._results.statistics, factor)[1]
        return 1.0 if 0.2 <= scale < 7 else float(10.0 ** math.floor(math.log10(scale / 0.7)))

    def _interval(self, line: Line) -> str:
        if line.note:
            return "withheld"
        figures = [line.estimate, line.low, line.high]
        if self._ratios:
            figures = [math.exp(min(figure, 700)) for figure in figures]
        # Enough decimals to tell the ends apart, and to show that a small ratio is not 0.
        finest = min(figures[2] - figures[1], 3 * figures[1] if self._ratios else math.inf)
        places = max(math.ceil(math.log10(5 / max(finest, 1e-300))), 2 * self._ratios)
        form = f",.{places}f" if places < 7 and max(map(abs, figures)) < 1e9 else ".3g"
        return "{} ({} to {})".format(*(format(figure, form) for figure in figures))
