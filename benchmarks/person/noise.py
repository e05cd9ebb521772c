"""`SecureDP`'s noise beside the least that a second accountant, `dp-accounting`, allows.

python -m benchmarks.person.noise

That package pins an old attrs, so install it in an environment of its own.
"""

import math

from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
from dp_accounting.pld import PLDAccountant
from scipy.optimize import brentq

import hushgrad as hg

MEMBERS = 10
# Epsilon, delta, rounds and sampling.
RUNS = [
    (1, 1e-6, 100, 1),
    (3, 1e-6, 1, 1),
    (0.1, 1e-8, 30, 1),
    (8, 1e-5, 1000, 1),
    (3, 1e-6, 600, 1 / 60),
    (1, 1e-6, 100, 0.1),
    (8, 1e-5, 30, 0.3),
    (2, 1e-6, 1, 0.01),
    (1, 1e-2, 5, 0.5),
    (0.3, 1e-9, 200, 0.05),
    (1, 1e-6, 5000, 0.002),
    (0.1, 1e-6, 10_000, 0.01),
]


def least_multiplier(codec):
    def excess(multiplier):
        event = GaussianDpEvent(multiplier)
        accountant = PLDAccountant(value_discretization_interval=1e-4 * codec.epsilon)
        accountant.compose(
            PoissonSampledDpEvent(codec.sampling, event) if codec.sampling < 1 else event, codec.rounds
        )
        return accountant.get_epsilon(codec.delta) - codec.epsilon

    return brentq(excess, 0.9 * codec.noise_multiplier, 1.02 * codec.noise_multiplier, rtol=1e-5)


def main():
    print("| Epsilon | Delta | Rounds | Sampling | Least multiplier | Ours | Sum's noise over the least |")
    print("|---" * 7 + "|")
    for epsilon, delta, rounds, sampling in RUNS:
        codec = hg.SecureDP(epsilon=epsilon, delta=delta, rounds=rounds, clip=1, sampling=sampling)
        least = least_multiplier(codec)
        ratio = codec.noise_deviation(MEMBERS) / (least * math.sqrt(MEMBERS / (MEMBERS - 1)))
        cells = f"{least:.5f} | {codec.noise_multiplier:.5f} | {ratio:.3f}"
        print(f"| {epsilon} | {delta} | {rounds} | {sampling:.3g} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
