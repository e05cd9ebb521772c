"""What a linear model will send, and what the noise will cost it, before any row is read."""

from hushgrad.analyses.linear.noisy.budget import MOST_ROUNDS, STATISTICS, releases
from hushgrad.analyses.linear.noisy.preconditioned import LARGEST_ERROR
from hushgrad.analyses.linear.noisy.whitening import Whitening
from hushgrad.analyses.linear.penalised import block_length
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.data.people import TEST_SHARE
from hushgrad.tools.plan import Sums, rough

# Under this share of the people, the forecast says what would help.
_COSTLY = 0.5


def sums_of(size: int, rounds: int | None) -> Sums:
    """For a model of `size` weights, of a number or two classes. Other models' sums differ a little."""
    planned = releases(min(rounds or MOST_ROUNDS, MOST_ROUNDS))
    sizes = {"scores": size, "curvature": size * Whitening(size).rank, "stretch": 5, "intercepts": 2}
    scores = [each.spend for each in planned if each.kind == "scores"]
    return Sums(
        exact=[1 + size + size * (block_length(size) + 1) // 2] * (rounds or MOST_ROUNDS),
        noisy=[sizes[each.kind] for each in planned],
        gradients=len(scores),
        share=sum(scores) / (STATISTICS + sum(each.spend for each in planned)),
    )


def worth(task: Task, columns: int, people: float, rate: float, noise: float) -> float:
    """How many people give weights as precise without noise as so many training `people` do with it.

    Args:
        task: The model's.
        columns: How many it has. Each is taken to be a number, and unlike the others.
        people: Those who are trained on.
        rate: The share of them who have the outcome. A number ignores it.
        noise: That of all the scores together, for a norm of 1.
    """
    information = people * (1 if isinstance(task, Number) else rate * (1 - rate))
    return people / (1 + (noise * LARGEST_ERROR[type(task)]) ** 2 * (columns + 1) / information)


def forecast(task: Task, columns: int, people: int, noise: float) -> list[str]:
    trained = max(people * (1 - TEST_SHARE), 1)
    usual, rare = (worth(task, columns, trained, rate, noise) for rate in (0.3, 0.05))
    text = (
        f"With {people:,} people, about {rough(trained)} are trained on. The weights will be about as "
        f"precise as those from {rough(max(usual, 1))} people without an epsilon"
    )
    if not isinstance(task, Number):
        text += f" if 30% have the outcome, and from {rough(max(rare, 1))} if 5% do"
    remedy = "Fewer `features`, more people or a larger epsilon would help."
    return [f"{text}. Those of rare categories are less precise.", *[remedy] * (usual < _COSTLY * trained)]
