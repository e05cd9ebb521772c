"""How far one more person moves the clipped sum of a PyTorch model's gradients, at weights that cancel.

Half of the features are the negatives of the others, and both halves have the same huge weights. What is left
of a unit's sum is then rounding, which shows any dependence on a row's place or on the number of rows.
Among texts, the one who leaves has the longest, to which the others were padded.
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


def cancelling(layer):
    half = HUGE * torch.randn_like(layer.weight[:, : layer.weight.shape[1] // 2])
    layer.weight.data = torch.cat([half, half], 1)
    return layer


class Twice(nn.Module):
    """Gives a later layer something to cancel, which magnifies the rounding of all before it."""

    def forward(self, rows):
        return torch.cat([rows, -rows], 1)


class Product(nn.Linear):
    """A dense layer that is written out, and so has no rule."""

    def forward(self, rows):
        return rows @ self.weight.T + self.bias


class Reader(nn.Module):
    """Adds up the tokens that its mask shows. The order of that sum follows the padded width."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(14, 1), nn.Sequential(Twice(), cancelling(nn.Linear(14, 3)))
        self.spread = nn.Linear(1, 7)

    def forward(self, inputs_embeds, attention_mask):
        return self.last(
            self.spread((self.first(inputs_embeds)[..., 0] * attention_mask).sum(1, keepdim=True))
        )


def deep(width, activation):
    return [nn.Linear(width, 7), activation(), Twice(), cancelling(nn.Linear(14, 3))]


def twins(width):
    """Threads that share the wide layer cut it in the middle of a row."""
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


def site(name, size):
    """The model, and its inputs with and without the first person."""
    if name == "padded texts":
        tokens, mask = torch.randn(size, 70, 14), torch.ones(size, 70)
        mask[1:, 21:] = 0
        with_ = {"inputs_embeds": tokens, "attention_mask": mask}
        return Reader(), [with_, {key: column[1:, :21] for key, column in with_.items()}]
    layers, shape = MODELS[name]
    half = torch.randn(size, *shape)
    rows = torch.cat([half, -half], 1)
    return nn.Sequential(*layers()), [rows, rows[1:]]


def largest_move(name, sizes, batch_size=None):
    """In clips, over sites of each size, when their first person leaves."""
    torch.manual_seed(0)
    moves = []
    for size in sizes:
        (model, inputs), labels = site(name, size), torch.randint(2, (size,))
        updates = (
            hg.person_gradients(model, nn.CrossEntropyLoss(), inputs[n], labels[n:], batch_size=batch_size)
            for n in (0, 1)
        )
        draws = backprop.random_places(size, 2**31)
        with mock.patch.object(backprop, "random_places", lambda n, places, all_=draws: all_[-n:] % places):
            with_, without = (clipped_sum(update, Layout.of(model), 1e-3, 1).total for update in updates)
        moves.append(np.linalg.norm(with_ - without))
    return max(moves)


NAMES = [*MODELS, "padded texts"]

if __name__ == "__main__":
    print("| Threads | Model | Default `batch_size` | 16 | 1 |\n|---|---|---|---|---|")
    for threads in map(int, sys.argv[1:] or [1]):
        torch.set_num_threads(threads)
        for name in NAMES:
            moves = [largest_move(name, (2, 3, 5, 17, 65, 130, 513, 817))]
            moves += [largest_move(name, (2, 17, 130), batch_size) for batch_size in (16, 1)]
            print(f"| {threads} | {name} |", *(f"{move:.2f} |" for move in moves))
