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
    from hushgrad.cli.screen import passing_bars

    bars = passing_bars()
    with ExitStack() as shown:

        def start(stage: str, steps: int) -> Callable[[int], object]:
            if steps >= _LONG_JOB and not bars.disable:
                shown.enter_context(bars)
            return partial(bars.advance, bars.add_task(stage, total=steps))

        yield start
