"""The steps that whiten pictures' embeddings: their mean, and then one covariance matrix for each stage."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Answers, Context, Question, Step, Total
from hushgrad.analyses.column_statistics.steps import ColumnFindings
from hushgrad.analyses.query import Concatenation, Query, spans_of
from hushgrad.base.buffers import F32, F64, I64
from hushgrad.data.preprocess.whitening import Stage, Whitening
from hushgrad.data.rows import Rows
from hushgrad.data.schema.pictures import Pictures
from hushgrad.model.gradients.per_person import Outer, PerPerson
from hushgrad.model.weights.layout import Layout

# Shares of the statistics' budget. The label and the mean have the rest, and in their sum the mean counts so
# many times as much. Chosen on the training pictures of MNIST, Fashion-MNIST and CIFAR-10.
_SHARES: dict[Stage, float] = {"channels": 0.18, "directions": 0.55}
_MEAN_SPEND = 3
_LEAVES: dict[Stage, str] = {
    "channels": "Sums of products of the pictures' features, by kind of feature",
    "directions": "Sums of products of every two of the pictures' features",
}
_AT_ONCE = 1024


@dataclass(frozen=True)
class MeanEmbedding(Query):
    """The embedding of a person's first picture, whose norm is 1."""

    width: int
    norm = 1.0

    @property
    def size(self) -> int:
        return self.width

    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        firsts = rows.firsts
        for first, last, _ in spans_of(rows, people):
            yield _embeddings(rows)[firsts[first:last]].astype(np.float64)


class Covariance(Question):
    """`Whitening.products` of a person's first picture, whose norm is at most 1."""

    norm = 1.0

    def __init__(self, whitening: Whitening, size: int) -> None:
        self._whitening, self._size = whitening, size
        self.layout = Layout.of({"sums": np.zeros((size, size))})

    def answers(self, rows: Rows, clients: Mapping[int, I64], context: Context) -> Answers:
        for client, own in clients.items():
            embeddings = _embeddings(rows)[own[np.diff(rows.persons[own], prepend=-1) > 0]]
            if context.private:
                yield client, PerPerson(self._each_person(embeddings)), 1.0
            else:
                yield client, {"sums": self._whitening.products(embeddings, self._size)}, 1.0

    def _each_person(self, embeddings: F32) -> Iterator[dict[str, F32 | Outer]]:
        for start in range(0, len(embeddings), _AT_ONCE):
            rows = self._whitening.whitened(embeddings[start : start + _AT_ONCE])
            each = rows.reshape(len(rows), self._size, -1)
            yield {"sums": Outer(rows, rows) if each.shape[2] == 1 else each @ each.swapaxes(1, 2)}


def with_whitening(
    label_steps: Sequence[Step[ColumnFindings]], pictures: Pictures, spend: int, context: Context
) -> list[Step[ColumnFindings]]:
    """The label's steps, the last of which takes the mean along, and then one for each stage.

    They `spend` about so much together. Local noise would swamp a covariance, so there the mean is all.
    """
    blank, last = Whitening(pictures), label_steps[-1]
    stages = {} if context.local else blank.stages

    def both(findings: ColumnFindings) -> Concatenation:
        label = last.ask(findings)
        assert isinstance(label, Query)  # the last step is never skipped
        return Concatenation([label, MeanEmbedding(blank.width)], [1, _MEAN_SPEND], context.private)

    def centre(findings: ColumnFindings, total: Total) -> ColumnFindings:
        label, embeddings = (query := both(findings)).parts(total.values)
        found = last.conclude(findings, replace(total, tensors={"sums": label}))
        people = _people(found)
        return _with(found, blank.centred(embeddings / people, total.deviation / query.scales[1] / people))

    def covariance(size: int, findings: ColumnFindings) -> Covariance:
        whitening = findings.statistics.whitening if findings.statistics else None
        if whitening is None or whitening.pictures != pictures:
            raise ValueError("the whitening is not that of the study's pictures")
        return Covariance(whitening, size)

    def refine(stage: Stage, findings: ColumnFindings, total: Total) -> ColumnFindings:
        assert findings.statistics and findings.statistics.whitening  # the step before found them
        people, whitening = _people(findings), findings.statistics.whitening
        return _with(findings, whitening.refined(stage, total.values / people, total.deviation / people))

    leaves = f"{last.leaves}, and the sum of the pictures' features"
    steps = [*label_steps[:-1], replace(last, leaves=leaves, ask=both, conclude=centre)]
    steps += [
        replace(last, leaves=_LEAVES[stage], ask=partial(covariance, size), conclude=partial(refine, stage))
        for stage, size in stages.items()
    ]
    first = (1 - sum(_SHARES[stage] for stage in stages)) / len(label_steps)
    shares = [*[first] * len(label_steps), *map(_SHARES.__getitem__, stages)]
    spends = (max(round(share * spend * context.private), 1) for share in shares)
    return [replace(step, spend=each) for step, each in zip(steps, spends, strict=True)]


def _embeddings(rows: Rows) -> F32:
    assert rows.embeddings is not None  # the schema has pictures
    return rows.embeddings


def _people(findings: ColumnFindings) -> float:
    return (findings.statistics and findings.statistics.people) or 1.0


def _with(findings: ColumnFindings, whitening: Whitening) -> ColumnFindings:
    assert findings.statistics is not None  # the label's last step sets them
    return ColumnFindings(statistics=structs.replace(findings.statistics, whitening=whitening))
