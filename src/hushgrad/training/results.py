"""What a finished method has to show: as JSON, and for the HTML page."""

from dataclasses import asdict
from typing import Any

from hushgrad.training.federation import Federation
from hushgrad.training.page.contents import MethodRun
from hushgrad.training.scores import site_scores


def method_run(federation: Federation) -> MethodRun:
    task, setup = federation.task, federation.setup
    return MethodRun(
        method=setup.codec.name,
        clients=setup.schedule.clients,
        float32_bytes=4 * task.layout.size * federation.tally.updates,
        history=federation.history,
        delta=task.settings.delta if setup.codec.private else 0.0,
        sites=site_scores(task, federation.weights),
    )


def summary(federation: Federation, run: MethodRun) -> dict[str, Any]:
    """A method's results, ready for JSON."""
    task, setup, tally, last = federation.task, federation.setup, federation.tally, asdict(run.history[-1])
    return {
        "method": run.method,
        "clients": run.clients,
        "rounds": last.pop("round"),
        **last,
        "float32_bytes": run.float32_bytes,
        "delta": run.delta if setup.codec.private else None,
        "epsilon_per_report": setup.schedule.epsilon,
        "codec": setup.codec.settings,
        "model": task.settings.model,
        "values": task.layout.size,
        "updates": tally.updates,
        "seconds": tally.seconds,
        "updates_per_second": tally.updates / tally.seconds,
        "sites": [asdict(site) for site in run.sites],
        "notes": list(task.data.notes),
    }
