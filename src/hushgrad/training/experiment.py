"""A whole run: set up every method, train them one by one, and write the results."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from hushgrad.errors import UpdateError
from hushgrad.training.federation import Federation
from hushgrad.training.method_setup import MethodSetup, set_up_method
from hushgrad.training.page.contents import Page
from hushgrad.training.results import method_run, summary
from hushgrad.training.run_folder import RunFolder
from hushgrad.training.saved_model import save_model
from hushgrad.training.task import Task

# Below this size PyTorch's threads cost more than they save, and far more on a busy machine.
_VALUES_WORTH_THREADS = 1 << 20

Watcher = Callable[[Federation], None]


class Experiment:
    """Every method is set up at once, so that one which cannot run is refused before any other starts.

    `setting_name` gives the name under which the page and the folder's record list a setting.
    """

    def __init__(self, task: Task, out: Path | None, setting_name: Callable[[str], str]) -> None:
        self._task, self._folder = task, None if out is None else RunFolder(out, setting_name)
        self._shown_settings = task.settings.named(setting_name)
        self._setups = [set_up_method(method, task) for method in task.settings.methods]

    def claimed(self) -> AbstractContextManager[None]:
        """Hold this while running: it keeps other runs out of the folder."""
        return self._folder.claimed(self._task, self._setups) if self._folder else nullcontext()

    def run(self, watch: Watcher) -> Iterator[dict[str, Any]]:
        """Yield each method's summary. `watch` sees a method before its first round and after each."""
        runs = []
        for setup in self._setups:
            with _torch_set_for(self._task):
                federation = train_method(self._task, setup, self._folder, watch)
                runs.append(method_run(federation))
            if self._folder:
                _save_model(self._folder, federation)
            if self._folder and setup is self._setups[-1]:
                # Drawing needs matplotlib, which is slow to import.
                from hushgrad.training.page.render import write_page

                data = self._task.data
                write_page(self._folder.page, Page(data.name, runs, self._shown_settings, data.notes))
            yield summary(federation, runs[-1])


def train_method(task: Task, setup: MethodSetup, folder: RunFolder | None, watch: Watcher) -> Federation:
    federation = Federation(task, setup, folder.load(setup.codec.name) if folder else None)
    watch(federation)
    while not federation.finished:
        try:
            federation.play_round()
        except UpdateError as error:
            failure = f"{setup.codec.name} diverged in round {federation.tally.rounds + 1} ({error})"
            raise UpdateError(f"{failure}; check the model, or lower `step_scale`") from error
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


def _save_model(folder: RunFolder, federation: Federation) -> None:
    task, method, epsilon = federation.task, federation.setup.codec.name, federation.history[-1].epsilon
    about = {"model": str(task.settings.model), "method": method}
    save_model(folder.model(method), federation.weights, recipe=task.data.recipe, epsilon=epsilon, **about)
