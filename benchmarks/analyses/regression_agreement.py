"""How far a regression without an epsilon is from statsmodels and lifelines on the pooled rows.

python -m benchmarks.analyses.regression_agreement DATA
"""

import sys
import warnings

import pandas as pd
import polars as pl
import statsmodels.api as sm
from lifelines import CoxPHFitter

from benchmarks.analyses.regression_data import NO_YES, fitted, load

_FAMILIES = {"logistic": sm.families.Binomial(), "poisson": sm.families.Poisson()}


def pooled(design, frame, family, *, outcome=None, exposure=None, time=None, event=None, entry=None, **rest):
    """The estimates and standard errors for the columns of `design`, from the complete rows.

    `frame` has a `site`, and categories of "no" and "yes". `rest` may have `person` and `adjust_for_site`.
    """
    person, named = rest.get("person"), [name for name in (outcome, exposure, time, event, entry) if name]
    others = frame.select(*named, "site", *filter(None, [person])).rename(lambda name: f"_{name}")
    others = others.with_columns(
        pl.col(f"_{name}") == "yes" for name in named if frame[name].dtype == pl.String
    )
    rows = pd.DataFrame(design.hstack(others).cast(pl.Float64).drop_nulls().to_dict(as_series=False))
    terms = design.columns
    if family == "cox":
        fit = CoxPHFitter().fit(
            rows,
            f"_{time}",
            f"_{event}",
            strata="_site",
            entry_col=entry and f"_{entry}",
            cluster_col=person and f"_{person}",
            fit_options={"precision": 1e-12, "r_precision": 1e-16},
        )
        return fit.params_[terms].to_numpy(), fit.standard_errors_[terms].to_numpy()
    sites = pd.get_dummies(rows["_site"] * rest.get("adjust_for_site", True), dtype=float)
    options = (
        {"cov_type": "cluster", "cov_kwds": {"groups": rows[f"_{person}"].astype(int)}} if person else {}
    )
    outcomes, columns = rows[f"_{outcome}"], pd.concat([rows[terms], sites], axis=1)
    if family == "linear":
        fit = sm.OLS(outcomes, columns).fit(**options)
    else:
        model = sm.GLM(outcomes, columns, _FAMILIES[family], exposure=exposure and rows[f"_{exposure}"])
        fit = model.fit(tol=1e-13, tol_criterion="params", maxiter=30, **options)
    return fit.params[terms].to_numpy(), fit.bse[terms].to_numpy()


def compare(title, cohort, more, shift=0.0, person=None, **settings):
    """The largest difference in an estimate, in standard errors, and the largest relative one in those."""
    estimates, errors = pooled(cohort.design(), cohort.frame, person=person, **settings)
    frame, schema = cohort.frame, cohort.schema(more, person=person)
    cohort.frame = frame.with_columns(pl.col("age") + shift)
    ours = fitted(schema, cohort.sites(schema), terms=tuple(cohort.terms), **settings)
    ours, cohort.frame = ours.filter(pl.col("term") != "(intercept)"), frame
    gaps = (
        abs(ours["estimate"].to_numpy() - estimates) / errors,
        abs(ours["std_error"].to_numpy() / errors - 1),
    )
    print(f"{title:52} estimates {gaps[0].max():.0e}, standard errors {gaps[1].max():.0e}", flush=True)


def main(folder):
    warnings.simplefilter("ignore")
    number, logistic = (0, 1), {"family": "logistic", "outcome": "y"}
    amounts = {"heart": "trestbps", "flchain": "creatinine", "bank": "day"}
    for name, amount in amounts.items():
        cohort = load(folder, name)
        cohort.frame = cohort.frame.with_columns(id=pl.int_range(pl.len()) // 3 * 4 + pl.col("site"))
        compare(f"{name}, logistic", cohort, {"y": NO_YES}, **logistic)
        compare(f"{name}, logistic, no site terms", cohort, {"y": NO_YES}, adjust_for_site=False, **logistic)
        compare(f"{name}, logistic, age + 1e9", cohort, {"y": NO_YES}, shift=1e9, **logistic)
        compare(f"{name}, logistic, clusters", cohort, {"y": NO_YES}, person="id", **logistic)
        compare(f"{name}, linear", cohort, {amount: number}, family="linear", outcome=amount)
        compare(
            f"{name}, linear, clusters",
            cohort,
            {amount: number},
            person="id",
            family="linear",
            outcome=amount,
        )
    poisson = {"family": "poisson", "outcome": "previous", "exposure": "day"}
    del cohort.terms["poutcome"]
    compare("bank, Poisson with an exposure", cohort, {"previous": number, "day": number}, **poisson)

    cohort = load(folder, "flchain")
    time, index = pl.col("futime"), pl.int_range(pl.len())
    cohort.frame = cohort.frame.with_columns(
        years=time // 365,
        entry=(time + 1) * (index % 4) // 5,
        exit=time + 1,
        untied=time + (index + 1) / 1e4,
        deaths=(pl.col("y") == "yes").cast(pl.Float64),
        id=index // 3 * 4 + pl.col("site"),
    )
    more = {"y": NO_YES} | dict.fromkeys(["futime", "years", "entry", "exit", "untied", "deaths"], number)
    cox = {"family": "cox", "event": "y"}
    compare(
        "flchain, Poisson with an exposure", cohort, more, family="poisson", outcome="deaths", exposure="exit"
    )
    compare("flchain, Cox", cohort, more, time="futime", **cox)
    compare("flchain, Cox, age + 1e9", cohort, more, shift=1e9, time="futime", **cox)
    compare("flchain, Cox, times tied in whole years", cohort, more, time="years", **cox)
    compare("flchain, Cox, delayed entry", cohort, more, time="exit", entry="entry", **cox)
    compare("flchain, Cox, clusters and no ties", cohort, more, person="id", time="untied", **cox)


if __name__ == "__main__":
    main(sys.argv[1])
