"""`Private`'s error against the least that local privacy allows, and its bias.

python -m benchmarks.private_error
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import norm

import hushgrad as hg
from hushgrad.codecs.base import Payload
from hushgrad.transport.envelope import OVERHEAD

EPSILONS = (1, 4, 8, 16, 64, 400, 2000)
SIZES = (100, 1024, 7850, 61_706, 2**20, 10_000_000)
BIAS_CASES = [*((epsilon, 8000) for epsilon in EPSILONS), (8, 100), (16, 2**20), (64, 10_000_000)]
STANDARD_ERROR = 0.004
# At a large epsilon the error comes from the rare report of the low set. One must not decide a mean.
MIN_REPORTS = 400


def limit(epsilon: float) -> float:
    """PrivUnit's error per value for a long unit vector (Asi, Feldman and Talwar 2022)."""

    def log_gain(t: float) -> float:
        tails = np.logaddexp(norm.logsf(t), norm.logcdf(t) - epsilon)
        return norm.logpdf(t) + math.log(-math.expm1(-epsilon)) - tails

    return math.exp(2 * minimize_scalar(lambda t: -log_gain(t), bounds=(0, math.sqrt(2 * epsilon))).fun)


def gaussian(size: int) -> np.ndarray:
    values = np.random.default_rng(size).standard_normal(size, np.float32)
    return values / np.linalg.norm(values)


def inputs(size: int) -> Iterator[tuple[str, np.ndarray]]:
    """Updates of norm 1 that a careless mixing would bias, and one of norm 1/2."""
    yield "Gaussian", gaussian(size)
    stride = 512 if size > 1024 else 16
    shapes = {
        "one-hot": [size // 3],
        "two-value": [1, 1 + stride],
        "strided": slice(0, None, stride),
        "constant": slice(None),
    }
    for name, places in shapes.items():
        update = np.zeros(size, np.float32)
        update[places] = 1
        yield name, update / np.float32(math.sqrt(np.count_nonzero(update)))
    yield "short", gaussian(size) / 2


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
    total = codec.new_sum(round_)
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
