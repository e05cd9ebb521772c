"""`hg.train`: federated training on one machine."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from hushgrad.api.arguments import READING, Data, as_text, reading_of, refuse_unknown, source_of, sources_of
from hushgrad.api.model import Model
from hushgrad.base.files import PathLike
from hushgrad.base.named_values import as_path, keywords_of, settings_from
from hushgrad.codecs.registry import METHODS
from hushgrad.data.options import Roles
from hushgrad.report.page import Section, for_notebook
from hushgrad.simulation.experiment import Experiment, Watcher
from hushgrad.simulation.inputs import Source
from hushgrad.simulation.settings import Settings
from hushgrad.transport.masks import checked_mask

_KEYWORDS = {*keywords_of(Settings, Roles), *READING, "public", "out"} - {"demo"}


@dataclass(frozen=True, repr=False)
class Run:
    """What `hg.train` gives. A notebook shows its report, which any epsilon covers.

    Args:
        models: Each method's model, by the method's name.
        summaries: Each method's scores, bytes and comparisons of sites, as the command gives them in JSON.
            They are exact, so no epsilon covers them.
        notes: How the data was used, with exact counts.
        title: That of the report.
        sections: The report.
    """

    models: Mapping[str, Model]
    summaries: Sequence[dict[str, Any]]
    notes: Sequence[str]
    title: str
    sections: Sequence[Section]

    @property
    def model(self) -> Model:
        """The model of the first method, or of the only one."""
        return next(iter(self.models.values()))

    @property
    def scores(self) -> pl.DataFrame:
        """The single figures of `summaries`, with a row for each method."""
        nested = {name for each in self.summaries for name in each if isinstance(each[name], dict | list)}
        rows = [{name: each[name] for name in each if name not in nested} for each in self.summaries]
        return pl.DataFrame(rows, infer_schema_length=None).select(~pl.selectors.by_dtype(pl.Null))

    def __repr__(self) -> str:
        return f"<hushgrad.Run: {self.title!r}, by {', '.join(self.models)}>"

    def _repr_html_(self) -> str:
        return for_notebook(self.title, self.sections, folded=("Privacy", "Data", "Settings"))


class _Warning(Watcher):
    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=3)


def train(
    data: Data | Sequence[Data] | Mapping[str, Data] | None = None,
    *,
    label: str | int | None = None,
    epsilon: float | None = None,
    model: str | None = None,
    method: str | Sequence[str] | None = None,
    out: PathLike | None = None,
    watcher: Watcher | None = None,
    **options: Any,
) -> Run:
    """Train a model across simulated sites or clients, as `hushgrad train` does.

    Args:
        data: A pandas or polars frame, or a path. A dict of these makes a site of each, and so does a list.
            By default, the built-in digits.
        label: The column to predict.
        epsilon: Each person's total. Without it, the model protects nobody.
        model: `linear`, `mlp` or `trees`, or another model that the command takes.
        method: One method, or several to compare, such as `secure` or `plain`.
        out: A folder for the models, the report and checkpoints. The same call then resumes a stopped run.
        watcher: How progress is shown. By default there is none, and warnings are Python's.
        **options: Any other option of the command, with `_` for `-`: `event`, `person`, `drop`, `schema`,
            `rounds`, `seed` and so on. One that may be repeated takes a value or a list. `map` and
            `encoding` take a value, or a dict by site.

    Raises:
        DataError: A table cannot be read, or does not fit the others.
        StateError: `out` holds another run.
        ValueError: A setting is out of range, or contradicts another.
    """
    refuse_unknown(options, _KEYWORDS)
    options |= {"label": label, "epsilon": epsilon, "model": model, "method": method}
    watcher, source = watcher or _Warning(), _source(data, options)
    settings = _settings(options, source)
    experiment = Experiment(source, settings, None if out is None else as_path(out), watcher.reword)
    summaries = []
    with experiment.claimed():
        watcher.starting(experiment)
        if not settings.methods and settings.unmaskable:
            watcher.warn(f"`mask={settings.mask}` needs integers, so plain is left out.")
        for warning in experiment.warnings():
            watcher.warn(warning)
        for summary in experiment.run(watcher.step):
            summaries.append(summary)
            for warning in summary["warnings"]:
                watcher.warn(f"Warning: {warning}")
            watcher.finished(summary)
    factory = model if model and ":" in model else None
    models = {name: Model(saved, factory) for name, saved in experiment.models.items()}
    notes = (*experiment.notes, *experiment.inputs.private_notes)
    return Run(models, summaries, notes, experiment.title, experiment.sections)


def _source(data: Any, options: dict[str, Any]) -> Source:
    files = [] if data is None else sources_of(data)
    if not files and (data is not None or options["label"] is not None):
        raise ValueError("there is no table to train on; `label` and the like are for tables")
    public = None if options.get("public") is None else source_of(options["public"])
    columns = {name: as_text(options.get(name)) for name in keywords_of(Roles) if name != "rows_are_people"}
    reading = reading_of(options, [*files, *filter(None, [public])])
    return Source(files, settings_from(Roles, options | columns), reading, public)


def _settings(options: dict[str, Any], source: Source) -> Settings:
    clients, site, method = options.get("clients"), source.roles.site, options["method"]
    if isinstance(clients, str) and clients != "per-row":
        raise ValueError(f"`clients` takes a whole number or per-row, not {clients!r}")
    if len(source.files) > 1 and (site is not None or clients is not None):
        raise ValueError("with several files each is a site, so `clients` and `site` do not apply")
    if site is not None and clients is not None:
        raise ValueError("give `clients` or `site`, not both")
    for name in [method] if isinstance(method, str) else method or ():
        if name not in METHODS:
            raise ValueError(f"`method` is one of {', '.join(METHODS)}, not {name!r}")
    settled = {
        "clients": "per-site" if site is not None or len(source.files) > 1 else clients,
        "mask": None if options.get("mask") is None else checked_mask(options["mask"]),
        "demo": not source.files,
    }
    settings = settings_from(Settings, options | settled)
    if options.get("delta") == 0 and "secure-dp" in settings.completed().methods:
        raise ValueError(
            "secure adds Gaussian noise, which needs a `delta` above 0; `method=private` needs none"
        )
    return settings
