"""What users would pick instead of our compressors.

Each peer takes a mapping of names to float32 arrays and returns a `Point`. EDEN is its authors' package
(`pip install --no-deps srrcomp`); the others are written here from their published descriptions.
"""

from typing import NamedTuple

import numpy as np
import srrcomp
import torch
from scipy.optimize import brentq
from scipy.special import entr


class Point(NamedTuple):
    bits: float  # a value
    error: float  # squared error over the update's squared norm


def flatten(update):
    return np.concatenate([value.ravel() for value in update.values()])


def energy(values):
    return float(np.square(values, dtype=np.float64).sum())


def relative_error(update, decoded):
    return sum(energy(update[name] - decoded[name]) for name in update) / sum(map(energy, update.values()))


class Eden:
    """EDEN (Vargaftik et al. 2022) on a flat float32 array, for timing each direction."""

    def __init__(self, bits=1):
        self.bits = bits
        self.coder = srrcomp.Eden(gpuacctype="torch")

    def encode(self, values):
        return self.coder.compress(torch.from_numpy(values), self.bits, 42)

    def decode(self, message):
        return self.coder.decompress(message).numpy()

    @staticmethod
    def bytes_of(message):
        return sum(part["packed_bins"].nbytes + 4 for part in message)


def eden(update, bits):
    values, coder = flatten(update), Eden(bits)
    values /= values.std()  # EDEN adds 1e-9 to a denominator, which would skew a very small update
    message = coder.encode(values)
    error = energy(values - coder.decode(message)) / energy(values)
    return Point(8 * coder.bytes_of(message) / values.size, error)


def top_k_count(size, bits):
    """How many float16 values fit the budget, with their positions at the ideal entropy."""
    return int(size * brentq(lambda p: 16 * p + (entr(p) + entr(1 - p)) / np.log(2) - bits, 0, 1))


def top_k(update, bits):
    """The largest values of the whole model."""
    values = flatten(update)
    dropped = values.size - top_k_count(values.size, bits)
    return Point(bits, energy(np.partition(np.abs(values), dropped - 1)[:dropped]) / energy(values))


def power_sgd_factors(matrix, rank, iterations=3):
    """PowerSGD (Vogels et al. 2019). The extra iterations stand in for its warm start."""
    right = np.random.default_rng(0).standard_normal((matrix.shape[1], rank), dtype=np.float32)
    for _ in range(iterations):
        left = np.linalg.qr(matrix @ right).Q
        right = matrix.T @ left
    return left, right


def power_sgd_tensor(value, rank):
    """What the receiver gets and how many numbers were sent. Vectors and thin matrices travel whole."""
    if value.ndim < 2 or rank * (len(value) + value[0].size) >= value.size:
        return value, value.size
    left, right = power_sgd_factors(value.reshape(len(value), -1), rank)
    return (left @ right.T).reshape(value.shape), left.size + right.size


def power_sgd(update, rank):
    """One rank for every matrix, each number counted as float16."""
    results = {name: power_sgd_tensor(value, rank) for name, value in update.items()}
    sent = sum(count for _, count in results.values())
    error = relative_error(update, {name: decoded for name, (decoded, _) in results.items()})
    return Point(16 * sent / sum(value.size for value in update.values()), error)


def baseline_at_step(magnitudes, step):
    """Bits and squared error of one tensor, from its sorted magnitudes and their running sum."""
    ordered, running, total_energy = magnitudes
    levels = np.arange(int(ordered[-1] / step + 0.4) + 1)
    edges = np.append(np.searchsorted(ordered, ((levels - 0.4) * step).astype(np.float32)), ordered.size)
    counts = np.diff(edges)
    bits = ordered.size * entr(counts / ordered.size).sum() / np.log(2) + counts[1:].sum()
    dot, norm = levels @ np.diff(running[edges]), levels**2.0 @ counts
    return bits, total_energy - (dot**2 / norm if norm else 0)


def baseline_steps(update, budgets):
    """One rounding step for the whole model (after Mitchell et al. 2022), a projected scale per tensor.

    Each tensor is counted at the ideal entropy of its own integers, with nothing for tables or scales.
    Returns the step and the `Point` for each budget.
    """
    ordered = [np.sort(np.abs(value), axis=None) for value in update.values() if value.size]
    tensors = [(m, np.append(0, np.cumsum(m, dtype=np.float64)), energy(m)) for m in ordered]
    size, total_energy = sum(m.size for m in ordered), sum(tensor[2] for tensor in tensors)
    largest = np.log(float(max(m[-1] for m in ordered)))

    def point(log_step):
        bits, error = np.sum([baseline_at_step(tensor, np.exp(log_step)) for tensor in tensors], axis=0)
        return Point(bits / size, error / total_energy)

    def meeting(bits):
        low = largest + 1
        while point(low).bits < bits and low > largest - 16:
            low -= 1
        if point(low).bits < bits:  # so sparse that no step spends the budget
            return low
        return brentq(lambda log_step: point(log_step).bits - bits, low, low + 1, xtol=1e-4)

    return [(np.exp(log_step), point(log_step)) for log_step in map(meeting, budgets)]


def baseline(update, budgets):
    return [point for _, point in baseline_steps(update, budgets)]
