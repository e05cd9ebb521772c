"""What a finished method has to show: as JSON, and for the HTML report."""

from dataclasses import asdict
from typing import Any

from hushgrad.training.federation import Federation
from hushgrad.training.report.contents import MethodRun
from hushgrad.training.scores import site_scores


def method_run(federation: Federation) -> MethodRun:
    task, plan = federation.task, federation.plan
    return MethodRun(
        method=plan.method,
        clients=plan.schedule.clients,
        float32_bytes=4 * task.layout.size * federation.tally.updates,
        history=federation.history,
        delta=task.settings.delta if plan.private else 0.0,
        sites=site_scores(task, federation.weights),
    )


def summary(federation: Federation, run: MethodRun) -> dict[str, Any]:
    """One line of `train --json`."""
    task, plan, tally, last = federation.task, federation.plan, federation.tally, run.history[-1]
    return {
        "method": run.method,
        "accuracy": last.accuracy,
        "auc": last.auc,
        "clients": run.clients,
        "rounds": last.round,
        "upload_bytes": last.upload_bytes,
        "download_bytes": last.download_bytes,
        "float32_bytes": run.float32_bytes,
        "epsilon": last.epsilon,
        "delta": run.delta if plan.private else None,
        "epsilon_per_report": plan.schedule.epsilon,
        "codec": plan.codec.settings,
        "model": task.settings.model,
        "values": task.layout.size,
        "updates": tally.updates,
        "seconds": tally.seconds,
        "updates_per_second": tally.updates / tally.seconds,
        "sites": [asdict(site) for site in run.sites],
        "notes": list(task.data.notes),
    }
