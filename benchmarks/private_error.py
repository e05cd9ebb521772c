"""`Private`'s error against the least that local privacy allows, and its bias.

python -m benchmarks.private_error
"""

import math

import numpy as np

import hushgrad as hg
from hushgrad.transport.envelope import OVERHEAD
from hushgrad.transport.payload import Payload
from tests.support.private_inputs import gaussian, inputs, limit

EPSILONS = (1, 4, 8, 16, 64, 400, 2000)
SIZES = (100, 1024, 7850, 61_706, 2**20, 10_000_000)
BIAS_CASES = [*((epsilon, 8000) for epsilon in EPSILONS), (8, 100), (16, 2**20), (64, 10_000_000)]
STANDARD_ERROR = 0.004
# At a large epsilon the error comes from the rare report of the low set. One must not decide a mean.
MIN_REPORTS = 400


def error(codec: hg.Private, update: np.ndarray, reports: int) -> float:
    """The mean squared error of single reports, each in a round of its own."""
    total = 0.0
    for _ in range(reports):
        round_ = hg.Round.open(codec, like=update)
        total += np.square(codec.decode(codec.encode(update, round_), round_) - update).sum(dtype=float)
    return total / reports


def along(codec: hg.Private, update: np.ndarray, reports: int) -> float:
    """The mean of one round's reports along the update, over the update's length. 1 is unbiased."""
    round_ = hg.Round.open(codec, like=update)
    total = codec.new_sum(round_.frame)
    for _ in range(reports):
        total.add(Payload.from_bytes(codec.encode(update, round_)), 1 / reports, None)
    return float(total.total() @ update / np.square(update).sum(dtype=float))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_errors() -> None:
    print_row("epsilon", "Limit", "Message bytes", "Stated", *(f"{size:,}" for size in SIZES))
    for epsilon in EPSILONS:
        codec, least = hg.Private(epsilon=epsilon, clip=1.0), limit(epsilon)
        most_reports = 4000 if epsilon <= 64 else 300
        errors = [error(codec, gaussian(size), min(max(10**6 // size, 3), most_reports)) for size in SIZES]
        print_row(
            epsilon,
            f"{least:.4g}",
            hg.Round.open(codec, like=gaussian(1)).max_payload + OVERHEAD,
            f"{codec.expected_error(10**9) / 10**9 / least:.3f}",
            *(f"{each / size / least:.3f}" for each, size in zip(errors, SIZES, strict=True)),
        )


def print_biases() -> None:
    print_row("epsilon", "Values", *(name for name, _ in inputs(100)))
    for epsilon, size in BIAS_CASES:
        codec = hg.Private(epsilon=epsilon, clip=1.0)
        reports = limit(epsilon) / STANDARD_ERROR**2
        means = [
            along(codec, each, max(math.ceil(reports / (each @ each)), MIN_REPORTS))
            for _, each in inputs(size)
        ]
        print_row(epsilon, f"{size:,}", *(f"{mean:.3f}" for mean in means))


if __name__ == "__main__":
    print("Error over the limit, by the number of values")
    print_errors()
    print(f"\nMean along the input (standard error about {STANDARD_ERROR})")
    print_biases()
