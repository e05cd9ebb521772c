"""A whole run of `train`: set up every method, train them one by one, and write the results."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from hushgrad.analyses.metrics.results import Result
from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.federation.agreement import Agreement
from hushgrad.federation.checkpoint import digest
from hushgrad.migrations import runs as version_1
from hushgrad.report.contents import Report
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.run_folder import RunFolder
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.setup import agreement_for, network_for
from hushgrad.simulation.simulation import Simulation
from hushgrad.tools.plan import Run, swamping

# Below this size PyTorch's threads cost more than they save, and far more on a busy machine.
_VALUES_WORTH_THREADS = 1 << 20

Watcher = Callable[[Simulation], None]


class Experiment:
    """Every method is set up at once, so that one which cannot run is refused before any other starts.

    `setting_name` gives the name under which the page and the folder's record list a setting, and `reword`
    turns the settings in a note into those names.
    """

    def __init__(
        self,
        source: Source,
        settings: Settings,
        out: Path | None = None,
        setting_name: Callable[[str], str] = str,
        reword: Callable[[str], str] = str,
    ) -> None:
        self._folder, self._setting_name = None if out is None else RunFolder(out), setting_name
        record = self._folder.record() if self._folder else None
        self._is_version_1 = record is not None and record["hushgrad_run"] == 1
        if record and self._is_version_1:
            settings = version_1.settings_then(settings, record.get(setting_name("methods"), []))
        self.settings = settings.completed()
        self.inputs = (version_1.inputs_then if self._is_version_1 else load_inputs)(source, self.settings)
        self.notes = tuple(map(reword, self.inputs.notes))
        given = (self.inputs, self.settings, os.urandom(32))
        self.agreements = [agreement_for(method, *given) for method in self.settings.methods]

    def claimed(self) -> AbstractContextManager[None]:
        """Hold this while running: it keeps other runs out of the folder."""
        if not self._folder:
            return nullcontext()
        chosen = self.settings.named(self._setting_name)
        # The first release's records name no mask, and are of runs with the keystream.
        assumed = {self._setting_name("mask"): "keystream"}
        methods = [agreement.name for agreement in self.agreements]
        return self._folder.claimed(methods, chosen | self._identity(), chosen, assumed)

    def warnings(self) -> Iterator[str]:
        """For each method whose noise will swamp its signal. They rest on the exact number of people."""
        people = int(self.inputs.holding.train.persons[-1]) + 1
        for agreement in self.agreements:
            layout = network_for(agreement.method, self.inputs, self.settings).layout
            run = Run(
                layout,
                agreement.schedule.clients,
                replace(self.settings, rounds=agreement.schedule.rounds),
                people,
            )
            if agreement.private and not self.settings.demo and (warning := swamping(run, agreement.method)):
                yield warning

    def run(self, watch: Watcher = lambda _: None) -> Iterator[dict[str, Any]]:
        """Yield each method's summary. `watch` sees a method before its first step and after each."""
        runs, folder = [], self._folder

        def after_step(simulation: Simulation) -> None:
            if folder:
                folder.save_if_due(simulation)
            watch(simulation)

        for planned in self.agreements:
            simulation = self._resumed(planned)
            watch(simulation)
            with _torch_set_for(network_for(planned.method, self.inputs, self.settings).layout.size):
                outcome = simulation.run(after_step)
            runs.append((outcome.result, simulation.coordinator.model))
            if folder:
                runs[-1][1].save(folder.model(planned.name))
            if folder and planned is self.agreements[-1]:
                self._write_page(folder.page, runs)
            yield outcome.summary(self.notes, planned.schedule.epsilon if planned.locally_private else None)

    def _resumed(self, planned: Agreement) -> Simulation:
        state = self._folder.load(planned.name) if self._folder else {}
        if self._is_version_1:
            state = version_1.migrated(
                state, planned, network_for(planned.method, self.inputs, self.settings)
            )
        return Simulation(planned.method, self.inputs, self.settings, state)

    def _identity(self) -> dict[str, Any]:
        first = self.agreements[0]
        return {
            "the data": version_1.fingerprint(self.inputs) if self._is_version_1 else self._fingerprint(),
            "the model's start": digest(network_for(first.method, self.inputs, self.settings).start).hex(),
            # A release with other defaults must not give clients more rounds than their budgets were cut for.
            "the schedule": [asdict(agreement.schedule) for agreement in self.agreements],
        }

    def _fingerprint(self) -> str:
        inputs, holding = self.inputs, self.inputs.holding
        hashed = hashlib.sha256(msgspec.json.encode(inputs.description) + bytes(inputs.free))
        for side, clients in ((holding.train, holding.clients), (holding.test, holding.test_clients)):
            hashed.update(digest(side.arrays() | {"order": clients.order, "bounds": clients.bounds}))
        return hashed.hexdigest()

    def _write_page(self, path: Path, runs: list[tuple[Result, SavedModel]]) -> None:
        # Drawing needs matplotlib, which is slow to import.
        from hushgrad.report.render import write_report

        if self.settings.private:
            # No epsilon covers a site's exact scores, and this page may be passed on.
            runs = [(msgspec.structs.replace(result, sites=(), pooled=None), model) for result, model in runs]
        secure = [agreement for agreement in self.agreements if agreement.group]
        report = Report(
            title=f"Federated training on {self.inputs.name}",
            runs=runs,
            settings=self.settings.named(self._setting_name),
            notes=self.notes,
            description=self.inputs.description,
            disclosures=secure[0].disclosures() if secure else (),
        )
        write_report(path, report)


@contextmanager
def _torch_set_for(size: int) -> Iterator[None]:
    threads = torch.get_num_threads()
    if size < _VALUES_WORTH_THREADS:
        torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)
