"""Release 0.2's intervals of time, for the studies and runs that it began."""

from dataclasses import replace
from typing import Self

from hushgrad.analyses.prediction.tasks.task import Task, scale_in, shares_in
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.data.preprocess.statistics import Statistics


class _TimeThen(Time):
    def fitted(self, statistics: Statistics) -> Self:
        times = scale_in(statistics, self.label)
        last = max(times.centre, 0) + 2.0 * times.scale
        ends = [last * (index + 1) / 10 for index in range(10)]
        return replace(self, ends=ends, shares=shares_in(statistics, self.follow_up.event))


def task_then(task: Task) -> Task:
    return _TimeThen(task.label, task.follow_up) if isinstance(task, Time) else task
