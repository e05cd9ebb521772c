"""A whole run of `train`: set up every method, train them one by one, and write the results."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from hushgrad.analyses.linear.forecast import sums_of
from hushgrad.analyses.prediction.analysis import Prediction
from hushgrad.analyses.prediction.comparison.comparing import OwnModels
from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.analyses.sgd.networks.network import Network
from hushgrad.base.files import write_atomically
from hushgrad.federation.state_file import digest
from hushgrad.migrations.predictions import PredictionThen
from hushgrad.migrations.run_inputs import inputs_then
from hushgrad.migrations.runs import settings_of_version_1, upgraded_run
from hushgrad.model.weights.layout import Layout
from hushgrad.report.page import Section, write_page
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.methods import MethodRun
from hushgrad.simulation.run_folder import FORMAT_VERSION, RunFolder
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.simulation import Simulation
from hushgrad.simulation.train_report import sections_of
from hushgrad.tools.plan import Run, swamping


class Watcher:
    """How a run shows what is going on. This one shows nothing."""

    def reword(self, text: str) -> str:
        """With the settings that `text` names in backticks under the names that the user knows."""
        return text

    def starting(self, experiment: "Experiment") -> None:
        """The data has been read, and nothing is trained yet."""

    def warn(self, text: str) -> None:
        """Something that the user should know."""

    def step(self, simulation: Simulation) -> None:
        """Called before a method's first step, and after each."""

    def finished(self, summary: dict[str, Any]) -> None:
        """One method has finished."""


class Experiment:
    """Every method is set up at once, so that one which cannot run is refused before any other starts.

    `reword` turns the settings in a note into the names that the user knows them by.

    Attributes:
        models: Each finished method's model.
        sections: The report, once all have finished.
    """

    def __init__(
        self, source: Source, settings: Settings, out: Path | None = None, reword: Callable[[str], str] = str
    ) -> None:
        self._folder, self._reword = None if out is None else RunFolder(out), reword
        self.models: dict[str, SavedModel] = {}
        self.sections: list[Section] = []
        record = (self._folder.record() if self._folder else None) or {}
        version = record.get("hushgrad_run", FORMAT_VERSION)
        if version == 1:
            settings = settings_of_version_1(settings, record.get("method", []))
        self.settings, self._fingerprint_then = settings.completed(), None
        if version == FORMAT_VERSION:
            self.inputs = load_inputs(source, self.settings)
        else:
            self.inputs, self._fingerprint_then = inputs_then(version, source, self.settings)
        self.title = f"Federated training on {self.inputs.name}"
        self.notes = tuple(map(reword, self.inputs.notes))
        kind = PredictionThen if self._fingerprint_then else Prediction
        self.methods = [MethodRun(name, self.inputs, self.settings, kind) for name in self.settings.methods]

    def claimed(self) -> AbstractContextManager[None]:
        """Hold this while running: it keeps other runs out of the folder."""
        if not self._folder:
            return nullcontext()
        chosen = self.settings.named()
        identity = chosen | {"the data": self._fingerprint_then or self.inputs.fingerprint()}
        # A release with other defaults must not give clients more rounds than their budgets were cut for.
        identity["the schedule"] = [asdict(method.schedule) for method in self.methods]
        if ":" in self.methods[0].architecture.name:
            identity["the model's start"] = digest(self.methods[0].architecture.start).hex()
        # A record that lacks a setting is older than it, and so of a run with its default.
        assumed = Settings().named()
        return self._folder.claimed([method.name for method in self.methods], identity, chosen, assumed)

    def warnings(self) -> Iterator[str]:
        """For each method whose noise will swamp its signal. They rest on the exact number of people."""
        data = self.inputs.data
        people = len(np.unique(data.rows.persons[data.training.order]))
        for each in self.methods:
            settings, network = replace(self.settings, rounds=each.schedule.rounds), each.architecture
            # Trees need at least the people that a linear model of the columns would.
            linear = {"weights": np.zeros(len(self.inputs.schema.columns))}
            layout = network.layout if isinstance(network, Network) else Layout.of(linear)
            sums = None if each.layout else sums_of(layout.size, settings.rounds)
            run = Run(layout, each.schedule.clients, settings, people, not each.on_images, sums)
            if each.schedule.budget and not self.settings.demo and (warning := swamping(run, each.method)):
                yield warning

    def run(self, watch: Callable[[Simulation], None] = lambda _: None) -> Iterator[dict[str, Any]]:
        """Yield each method's summary. `watch` sees a method before its first step and after each."""
        finished, folder, own_models = [], self._folder, OwnModels()

        def after_step(simulation: Simulation) -> None:
            if folder:
                folder.save_if_due(simulation)
            watch(simulation)

        for method in self.methods:
            state = folder.load(method.name) if folder else {}
            if state and method.layout:
                state = upgraded_run(state, method.agreement(b""), method.layout.size)
            simulation = Simulation(method, state, own_models)
            watch(simulation)
            simulation.run(after_step)
            summary = simulation.summary() | {"notes": list(self.notes)}
            finished.append(simulation)
            self.models[method.name] = saved = simulation.prediction.saved(simulation.findings)
            if folder:
                write_atomically(folder.model(method.name), bytes(saved))
            if method is self.methods[-1]:
                chosen = {
                    self._reword(f"`{x}`").strip("`"): each for x, each in self.settings.named().items()
                }
                self.sections = sections_of(finished, self.notes, chosen)
                if folder:
                    write_page(folder.page, self.title, self.sections)
            yield summary
