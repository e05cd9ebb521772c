"""How far one more person moves the clipped sum of a PyTorch model's gradients, at weights that cancel.

Half of the features are the negatives of the others, and both halves have the same huge weights. What is left
of a unit's sum is then rounding, which shows any dependence on a row's place or on the number of rows.
The bound is 1 clip. As in the proof, the people who stay keep the places that they drew.

    python -m benchmarks.person.rounding [THREADS]...
"""

import sys
from unittest import mock

import numpy as np
import torch
from torch import nn

import hushgrad as hg
from hushgrad.codecs.secure.clipped_sum import clipped_sum
from hushgrad.model.gradients import backprop
from hushgrad.model.weights.layout import Layout

HUGE = 1e12


class Opaque(nn.Sequential):
    """Its own `forward` makes it take the way through vmap."""

    def forward(self, rows):
        return super().forward(rows)


def cancelling(layer):
    half = HUGE * torch.randn_like(layer.weight[:, : layer.weight.shape[1] // 2])
    layer.weight.data = torch.cat([half, half], 1)
    return layer


class Twice(nn.Module):
    """Gives a later layer something to cancel, which magnifies the rounding of all before it."""

    def forward(self, rows):
        return torch.cat([rows, -rows], 1)


class Product(nn.Linear):
    """A dense layer that is written out, and so is not known for one."""

    def forward(self, rows):
        return rows @ self.weight.T + self.bias


def deep(width, activation):
    return [nn.Linear(width, 7), activation(), Twice(), cancelling(nn.Linear(14, 3))]


def twins(width):
    """Only known layers. Threads that share the wide layer cut it in the middle of a row."""
    first, last = nn.Linear(14, 2 * width), cancelling(nn.Linear(2 * width, 3))
    for weight in first.parameters():
        weight.data[width:] = weight.data[:width]
    last.weight.data[:, width:] *= -1
    return [first, nn.Sigmoid(), last]


def convolutional():
    first = [cancelling(nn.Conv2d(2, 6, 3)), nn.GroupNorm(2, 6), nn.Tanh()]
    return [*first, nn.Flatten(), Twice(), cancelling(nn.Linear(300, 3))]


# Each model's layers, and the shape of half a row.
MODELS = {
    "linear": (lambda: [cancelling(nn.Linear(14, 2))], (7,)),
    "wide linear": (lambda: [cancelling(nn.Linear(202, 3))], (101,)),
    "MLP": (lambda: [cancelling(nn.Linear(30, 200)), nn.ReLU(), nn.Linear(200, 2)], (15,)),
    "sigmoid, then cancelling": (lambda: deep(14, nn.Sigmoid), (7,)),
    "GELU, then cancelling": (lambda: deep(14, nn.GELU), (7,)),
    "wide sigmoid": (lambda: twins(1001), (7,)),
    "own matrix product": (lambda: [cancelling(Product(14, 2))], (7,)),
    "convolutional": (convolutional, (1, 7, 7)),
}


def largest_move(name, container, sizes, batch_size=None):
    """In clips, over sites of each size, when their first person leaves."""
    torch.manual_seed(0)
    layers, shape = MODELS[name]
    model, moves = container(*layers()), []
    for size in sizes:
        half, labels = torch.randn(size, *shape), torch.randint(2, (size,))
        rows, loss = torch.cat([half, -half], 1), nn.CrossEntropyLoss()
        updates = (
            hg.person_gradients(model, loss, rows[n:], labels[n:], batch_size=batch_size) for n in (0, 1)
        )
        draws = backprop.random_places(size, 2**31)
        with mock.patch.object(backprop, "random_places", lambda n, places, all_=draws: all_[-n:] % places):
            with_, without = (clipped_sum(update, Layout.of(model), 1e-3, 1).total for update in updates)
        moves.append(np.linalg.norm(with_ - without))
    return max(moves)


if __name__ == "__main__":
    print("| Threads | `batch_size` | Model | Known layers | Through vmap |\n|---|---|---|---|---|")
    for threads in map(int, sys.argv[1:] or [1]):
        torch.set_num_threads(threads)
        for batch_size in None, 16:
            sizes = (2, 3, 5, 17, 65, 130, 513, 817) if batch_size is None else (2, 17, 130)
            for name in MODELS:
                moves = (largest_move(name, kind, sizes, batch_size) for kind in (nn.Sequential, Opaque))
                print(
                    f"| {threads} | {batch_size or 'Default'} | {name} |",
                    *(f"{move:.2f} |" for move in moves),
                )
