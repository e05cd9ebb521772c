"""What the report of `train` shows."""

from collections.abc import Mapping, Sequence

from rich.filesize import decimal

from hushgrad.analyses.metrics.scores import SCORE_NAMES, shown_estimate, shown_score
from hushgrad.analyses.sections import Block, Bullets, Heading, Paragraph, Table
from hushgrad.report.history import history_charts
from hushgrad.report.page import Section
from hushgrad.report.protection import disclosures, guarantee, hidden, shows_sites
from hushgrad.simulation.simulation import Simulation

_MOST_SITES = 200


def sections_of(
    runs: Sequence[Simulation], notes: Sequence[str], settings: Mapping[str, object]
) -> list[Section]:
    """Of finished runs on the same inputs."""
    exact = " Its figures without an epsilon are exact, and can show what a person's rows hold."
    opening = (
        "A simulation. One machine held all the rows and played every part, so no data was kept from it."
    )
    opening += exact * any(run.agreement.epsilon is None for run in runs)
    # No epsilon covers a site's exact scores, and this page may be passed on.
    compared = not any(run.agreement.context.private for run in runs)
    models = [(f"The model of {run.name}", [*run.prediction.section(run.findings)]) for run in runs]
    for run, (_, blocks) in zip(runs, models, strict=True):
        blocks.extend(_sites(run) if compared else [])
    charts = history_charts({run.name: run.history for run in runs}, runs[0].prediction.task.score_names)
    chosen = [[name, _setting(value)] for name, value in settings.items() if value is not None]
    return [
        ("", [Paragraph(opening, warning=True), Paragraph(runs[0].prediction.purpose())]),
        ("Results", [_results(runs), *charts]),
        ("Privacy", _privacy(runs)),
        *models,
        ("Data", [Bullets(notes)]),
        ("Settings", [Table(["Setting", "Value"], chosen, labels=2)]),
    ]


def _results(runs: Sequence[Simulation]) -> Table:
    names, rows = runs[0].prediction.task.score_names, []
    for run in runs:
        agreement, totals = run.agreement, run.coordinator.state.totals
        scores = run.findings.metrics.scores if run.findings.metrics else {}
        privacy = "not private" if agreement.epsilon is None else f"{agreement.epsilon:,.6g}"
        rows.append(
            [
                run.name,
                *(shown_estimate(scores, name) for name in names),
                *(f"{count:,}" for count in (agreement.schedule.clients, run.rounds_done)),
                decimal(totals.upload_bytes),
                f"{totals.float32_bytes / totals.upload_bytes:,.1f}\u00d7",
                decimal(totals.download_bytes),
                privacy + (f", delta {agreement.delta:g}" if agreement.delta else ""),
            ]
        )
    headings = ["Clients", "Rounds", "Uploaded", "Smaller than float32", "Downloaded", "Epsilon"]
    note = "Scores are on test people, with their 95% intervals. Bytes are totals over all senders."
    return Table(["Method", *map(SCORE_NAMES.__getitem__, names), *headings], rows, note=note)


def _privacy(runs: Sequence[Simulation]) -> list[Block]:
    promises, leaving = [], list[Block]()
    for run in runs:
        agreement = run.agreement
        promised = guarantee(agreement) if agreement.epsilon else []
        hides = hidden(run.name, agreement.epsilon, shows_sites(agreement))
        promises.append([run.name, " ".join([f"Hides {hides}.", *promised])])
        if agreement.group:
            leaving += [Heading("What would leave each site under secure"), Bullets(disclosures(agreement))]
    return [Table(["Method", "What it would promise on separate machines"], promises, labels=2), *leaving]


def _sites(run: Simulation) -> list[Block]:
    if run.pooled is None:
        return []
    names, models = run.prediction.task.score_names, ("own", "joint", "tuned")
    largest = sorted(run.comparisons, key=lambda site: -site.train_rows)[:_MOST_SITES]
    rows = [
        [
            site.name,
            f"{site.train_rows:,}",
            f"{site.test_rows:,}",
            *(shown_score(getattr(site, model), name) for name in names for model in models),
            site.use,
        ]
        for site in largest
    ]
    pooled = ", ".join(f"{SCORE_NAMES[name]} {shown_score(run.pooled, name)}" for name in names)
    note = (
        "On each site's own test rows: the best model of its rows alone, the joint model, and the tuned "
        "model, which blends the two. A site should use the tuned one unless another is clearly better. "
        f"Trained on all rows in one place, the model has {pooled}."
    )
    if len(largest) < len(run.comparisons):
        note += f" These are the largest {_MOST_SITES} of {len(run.comparisons):,} sites."
    scores = [f"{SCORE_NAMES[name]}, {model}" for name in names for model in models]
    return [Table(["Site", "Training rows", "Test rows", *scores, "Use"], rows, "Is joining worth it?", note)]


def _setting(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
