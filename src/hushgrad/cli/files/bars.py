"""Progress bars for a model so large that its commands take a while."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from hushgrad.tools.exchange.progress import Progress

# Fewer values take about a second.
_LONG_JOB = 1 << 26


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Bars on standard error, where that is a terminal. They go when the block ends."""
    from rich import console, progress

    screen = console.Console(stderr=True)
    bars = progress.Progress(console=screen, transient=True, redirect_stdout=False)
    with ExitStack() as shown:

        def start(stage: str, steps: int) -> Callable[[int], object]:
            if steps >= _LONG_JOB and screen.is_terminal:
                shown.enter_context(bars)
            return partial(bars.advance, bars.add_task(stage, total=steps))

        yield start
