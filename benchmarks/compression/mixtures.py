"""Multilevel on seeded mixtures of spiky, low-rank, few-valued and tiny tensors, beside their largest values.

python -m benchmarks.compression.mixtures [--count 10000]
"""

import argparse

from tests.support.mixtures import mixture, outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    results = [outcome(*mixture(seed), masked=seed % 2) for seed in range(parser.parse_args().count)]
    wasteful = [each for each in results if each.wasteful]
    worst = max(each.error - each.top_k_error for each in results)
    print(f"{len(results)} mixtures, half of them under the orthogonal mask")
    print(f"Over their budget: {sum(each.used > each.budget for each in results)}")
    print(f"Past 1.2 times top-k's error plus 0.01: {sum(each.starved for each in results)}")
    print(f"The most by which the error passes top-k's: {worst:.2g}")
    print(f"Under 90% of the budget with an error above 1e-6: {len(wasteful)}")
    print(f"Of those, with a budget above 200 bytes: {sum(each.budget > 200 for each in wasteful)}")


if __name__ == "__main__":
    main()
