"""A whole run: plan every method, train each in turn, and write what `--out` is to hold."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from hushgrad.errors import UpdateError
from hushgrad.training.federation import Federation
from hushgrad.training.plan import Plan, plan_method
from hushgrad.training.report.contents import MethodRun, Report
from hushgrad.training.results import method_run, summary
from hushgrad.training.run_folder import RunFolder
from hushgrad.training.saved_model import save_model
from hushgrad.training.task import Task

# Below this size PyTorch's threads cost more than they save, and far more on a busy machine.
_VALUES_WORTH_THREADS = 1 << 20

Watcher = Callable[[Federation], None]


class Experiment:
    """Every method is planned at once, so that one which cannot run is refused before any other starts."""

    def __init__(self, task: Task, out: Path | None = None) -> None:
        self._task, self._folder = task, None if out is None else RunFolder(out)
        self._plans = [plan_method(method, task) for method in task.settings.methods]

    def claimed(self) -> AbstractContextManager[None]:
        """Hold this while running: it keeps other runs out of the folder."""
        return self._folder.claimed(self._task, self._plans) if self._folder else nullcontext()

    def run(self, watch: Watcher) -> Iterator[dict[str, Any]]:
        """Yield each method's summary. `watch` sees a method before its first round and after each."""
        runs = []
        for plan in self._plans:
            with _torch_set_for(self._task):
                federation = train_method(self._task, plan, self._folder, watch)
                runs.append(method_run(federation))
            if self._folder:
                _write_outputs(self._folder, federation, runs)
            yield summary(federation, runs[-1])


def train_method(task: Task, plan: Plan, folder: RunFolder | None, watch: Watcher) -> Federation:
    federation = Federation(task, plan, folder.load(plan.method) if folder else None)
    watch(federation)
    while not federation.finished:
        try:
            federation.play_round()
        except UpdateError as error:
            raise UpdateError(
                f"{plan.method} diverged in round {federation.tally.rounds + 1} ({error}); check the model, "
                "or lower --step-scale"
            ) from error
        if folder:
            folder.save_if_due(federation)
        watch(federation)
    return federation


@contextmanager
def _torch_set_for(task: Task) -> Iterator[None]:
    threads = torch.get_num_threads()
    if sum(array.size for array in task.start.values()) < _VALUES_WORTH_THREADS:
        torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)


def _write_outputs(folder: RunFolder, federation: Federation, runs: list[MethodRun]) -> None:
    task, method = federation.task, federation.plan.method
    save_model(
        folder.model(method),
        federation.weights,
        model=str(task.settings.model),
        recipe=task.data.recipe,
        method=method,
        epsilon=federation.history[-1].epsilon,
    )
    if method == task.settings.methods[-1]:
        # Drawing needs matplotlib, which is slow to import.
        from hushgrad.training.report.page import write_report

        chosen = task.settings.as_options() | {"--method": ", ".join(task.settings.methods)}
        settings = {name: value for name, value in chosen.items() if value is not None}
        write_report(
            folder.report, Report(title=task.data.name, runs=runs, settings=settings, notes=task.data.notes)
        )
